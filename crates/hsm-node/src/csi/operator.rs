//! The operator's routes for volumes, over verified TLS.

use std::{collections::BTreeMap, error::Error, path::PathBuf, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use hsm_core::{Revision, SecretPath};
use http_body_util::{BodyExt, Limited};
use hyper::{
    Request, StatusCode,
    client::conn::http1::{SendRequest, handshake},
    header::{AUTHORIZATION, HOST},
    http::request::Builder,
};
use hyper_util::rt::TokioIo;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde::Deserialize;
use serde_json::Value;
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;
use zeroize::Zeroizing;

use super::layout::Values;

const SERVER_NAME: &str = "hsm-manager-server";
const CONNECT_DEADLINE: Duration = Duration::from_secs(3);
const READ_DEADLINE: Duration = Duration::from_secs(30);

/// The operator answers after 25 seconds if nothing has changed.
const WAIT_DEADLINE: Duration = Duration::from_secs(45);
const LONGEST_ANSWER: usize = 4 << 20;

type Cause = Box<dyn Error + Send + Sync>;

pub(super) struct Operator {
    api: Vec<(String, u16)>,
    ca_file: PathBuf,
}

/// Why there is no answer. It holds no value and no token.
#[derive(Debug, thiserror::Error)]
pub(super) enum Setback {
    /// It stays so until somebody changes something.
    #[error("{0}")]
    Refused(String),
    #[error("the secrets can't be read now: {0}")]
    Outage(String),
}

pub(super) struct Reading {
    pub(super) values: Values,
    /// `None` in the Go operator's layout.
    pub(super) revision: Option<Revision>,
    pub(super) stale: bool,
    /// Shown to the operator, it says whether this reading is outdated.
    pub(super) ticket: String,
}

fn garbled<E>(_: E) -> Setback {
    Setback::Outage("the operator's answer is not understood; run one version of both".into())
}

impl Operator {
    pub(super) fn new(api: Vec<(String, u16)>, ca_file: PathBuf) -> Self {
        Self { api, ca_file }
    }

    pub(super) async fn read(&self, path: &SecretPath, token: &str) -> Result<Reading, Setback> {
        #[derive(Deserialize)]
        struct Answer<'a> {
            #[serde(borrow)]
            data: BTreeMap<String, &'a str>,
            revision: Option<&'a str>,
            stale: bool,
            ticket: String,
        }
        let route = format!("/volumes/v1/secrets/{}", path.as_str().replace('/', "%2F"));
        let bearer = Zeroizing::new(format!("Bearer {token}"));
        let request = Request::get(route).header(AUTHORIZATION, bearer.as_str());
        let body = self.call(request, String::new(), READ_DEADLINE).await?;
        let Answer { data, revision, stale, ticket } =
            serde_json::from_slice(&body).map_err(garbled)?;
        let values =
            data.into_iter().map(|(key, it)| STANDARD.decode(it).map(|it| (key, it.into())));
        let values = values.collect::<Result<_, _>>().map_err(garbled)?;
        let revision = revision.map(str::parse).transpose().map_err(garbled)?;
        Ok(Reading { values, revision, stale, ticket })
    }

    /// Waits a while for a change, and gives the tickets whose secrets should be read again.
    pub(super) async fn outdated(&self, tickets: Vec<String>) -> Result<Vec<String>, Setback> {
        let body = Value::from(tickets).to_string();
        let body = self.call(Request::post("/volumes/v1/changes"), body, WAIT_DEADLINE).await?;
        serde_json::from_slice(&body).map_err(garbled)
    }

    async fn call(
        &self,
        request: Builder,
        body: String,
        deadline: Duration,
    ) -> Result<Zeroizing<Vec<u8>>, Setback> {
        let exchange = async {
            let request = request.header(HOST, SERVER_NAME).body(body)?;
            let (head, body) = self.connect().await?.send_request(request).await?.into_parts();
            let body = Limited::new(body, LONGEST_ANSWER).collect().await?.to_bytes();
            Ok::<_, Cause>((head.status, Zeroizing::new(Vec::from(body))))
        };
        let answer = timeout(deadline, exchange).await.map_err(Cause::from).flatten();
        let (status, body) = answer
            .map_err(|error| Setback::Outage(format!("the operator does not answer ({error})")))?;
        if status.is_success() {
            return Ok(body);
        }
        let failure: Value = serde_json::from_slice(&body).unwrap_or_default();
        let message = failure["error"]["message"].as_str().unwrap_or(status.as_str()).into();
        match status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS {
            true => Err(Setback::Refused(message)),
            false => Err(Setback::Outage(message)),
        }
    }

    async fn connect(&self) -> Result<SendRequest<String>, Cause> {
        let (tls, mut causes) = (self.tls()?, Vec::new());
        for (host, port) in &self.api {
            let connect = async {
                let socket = TcpStream::connect((host.as_str(), *port)).await?;
                socket.set_nodelay(true)?;
                let socket = tls.connect(SERVER_NAME.try_into()?, socket).await?;
                Ok::<_, Cause>(handshake(TokioIo::new(socket)).await?)
            };
            match timeout(CONNECT_DEADLINE, connect).await.map_err(Cause::from).flatten() {
                Ok((sender, connection)) => {
                    // It ends when the sender and the answer's body are dropped.
                    tokio::spawn(connection);
                    return Ok(sender);
                }
                Err(error) => causes.push(format!("{host}: {error}")),
            }
        }
        Err(causes.join("; ").into())
    }

    fn tls(&self) -> Result<TlsConnector, Cause> {
        let authorities = CertificateDer::pem_file_iter(&self.ca_file)
            .map_err(|error| format!("{:?} can't be read: {error}", self.ca_file))?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.flatten());
        let config = ClientConfig::builder_with_provider(hsm_trust::provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Arc::new(config).into())
    }
}
