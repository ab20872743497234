//! The file that a kubelet starts with.

use std::str::FromStr;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;
use zeroize::Zeroizing;

use super::{Error, connection::https};
use crate::wire::Bootstrap;

/// The `https` URL at which the machine reaches Kubernetes.
#[derive(Clone, Debug)]
pub struct ApiServer(String);

impl FromStr for ApiServer {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self, Error> {
        let checked = https(url).map(|_| Self(url.into()));
        checked.ok_or(Error::Setting("the API server must look like https://HOST:PORT"))
    }
}

impl ApiServer {
    /// A bootstrap kubeconfig, in YAML.
    pub fn kubeconfig(&self, bootstrap: &Bootstrap) -> Result<Zeroizing<String>, Error> {
        let is_plain = |text: &&str| {
            !text.is_empty() && text.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'.')
        };
        let token = str::from_utf8(bootstrap.token.expose()).ok().filter(is_plain);
        let token = token.ok_or_else(|| Error::Answer("holds no bootstrap token".into()))?;
        let (server, authority) =
            (json!(self.0), STANDARD.encode(&bootstrap.certificate_authority));
        let head = format!(
            "apiVersion: v1
kind: Config
current-context: bootstrap
clusters:
- name: bootstrap
  cluster:
    server: {server}
    certificate-authority-data: \"{authority}\"
contexts:
- name: bootstrap
  context:
    cluster: bootstrap
    user: bootstrap
users:
- name: bootstrap
  user:
    token: \""
        );
        Ok(Zeroizing::new([&head, token, "\"\n"].concat()))
    }
}
