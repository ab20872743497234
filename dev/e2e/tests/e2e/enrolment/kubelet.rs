//! What a kubelet does with its bootstrap kubeconfig.

use std::fs;

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use hsm_testkit::{Cluster, eventually};
use rcgen::{CertificateParams, DnType, KeyPair};
use serde_json::{Value, json};

use super::site::Site;

const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

pub(super) struct Kubelet {
    client: Cluster,
    key: KeyPair,
}

impl Kubelet {
    /// With the kubeconfig that `hsm-agent enrol` has written.
    pub(super) fn of(site: &Site, name: &str) -> Result<Self> {
        let client = Cluster::new(site.file(&format!("{name}.conf")), site.file(""));
        site.keep_secret(&client.kubectl(&[
            "config",
            "view",
            "--raw",
            "-o=jsonpath={.users[0].user.token}",
        ])?);
        Ok(Self { client, key: KeyPair::generate()? })
    }

    fn create(&self, path: &str, object: &Value) -> Result<Value> {
        let made = self
            .client
            .kubectl_with_input(&["create", "--raw", path, "-f-"], &object.to_string())?;
        Ok(serde_json::from_str(&made)?)
    }

    /// Asks for a certificate in a Node's name, and gives the request's name.
    pub(super) fn ask(&self, node: &str) -> Result<String> {
        let mut subject = CertificateParams::default();
        subject.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
        subject.distinguished_name.push(DnType::OrganizationName, "system:nodes");
        let spec = json!({
            "request": STANDARD.encode(subject.serialize_request(&self.key)?.pem()?),
            "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
            "usages": ["digital signature", "client auth"],
        });
        let request = json!({ "metadata": { "generateName": "node-csr-" }, "spec": spec });
        let made = eventually("the token is accepted", || self.create(REQUESTS, &request))?;
        Ok(made["metadata"]["name"].as_str().context("no name")?.into())
    }

    fn await_status(&self, request: &str, pointer: &str) -> Result<Value> {
        eventually(&format!("the request has {pointer}"), || {
            let found = self.client.kubectl(&["get", "--raw", &format!("{REQUESTS}/{request}")])?;
            let found: Value = serde_json::from_str(&found)?;
            found["status"].pointer(pointer).cloned().with_context(|| found["status"].to_string())
        })
    }

    /// Asks, and gives the decision with its message.
    pub(super) fn decision(&self, node: &str) -> Result<String> {
        let condition = self.await_status(&self.ask(node)?, "/conditions/0")?;
        Ok(["type", "message"].map(|key| condition[key].as_str().unwrap_or_default()).join(": "))
    }

    /// Gets a certificate, and registers the Node with that alone.
    pub(super) fn register(self, site: &Site, node: &str) -> Result<()> {
        let certificate = self.await_status(&self.ask(node)?, "/certificate")?;
        let config = self.client.kubectl(&["config", "view", "--raw", "-o=json"])?;
        let mut config: Value = serde_json::from_str(&config)?;
        let key = STANDARD.encode(self.key.serialize_pem());
        config["users"][0]["user"] =
            json!({ "client-certificate-data": certificate, "client-key-data": key });
        let file = site.file(&format!("{node}-kubelet.conf"));
        fs::write(&file, config.to_string())?;
        let certified = Self { client: Cluster::new(file, site.file("")), ..self };
        certified.create("/api/v1/nodes", &json!({ "metadata": { "name": node } })).map(drop)
    }
}
