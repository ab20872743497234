//! The operator's routes for volumes, over verified TLS.

use std::{path::PathBuf, time::Duration};

use async_trait::async_trait;
use hsm_client::{
    Client, Error,
    http::{Connector, Stream, Tcp, trusting},
};
use hsm_core::{Revision, SecretPath};
use rustls::pki_types::{CertificateDer, ServerName, pem::PemObject};
use tokio::time::timeout;

use super::layout::Values;

const SERVER_NAME: &str = "hsm-manager-server";
const CONNECT_DEADLINE: Duration = Duration::from_secs(3);
const READ_DEADLINE: Duration = Duration::from_secs(30);

/// The operator answers after 25 seconds if nothing has changed.
const WAIT_DEADLINE: Duration = Duration::from_secs(45);

pub(super) struct Operator(Client);

/// The API's addresses, which are tried in order.
struct Addresses {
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

fn garbled() -> Setback {
    Setback::Outage("the operator's answer is not understood; run one version of both".into())
}

/// The cause that is furthest down says the most.
fn root_cause(error: &Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
    causes.last().unwrap_or(error).to_string()
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused { status, refusal, .. } if status.is_client_error() && status != 429 => {
                Self::Refused(refusal.message)
            }
            Error::Refused { refusal, .. } => Self::Outage(refusal.message),
            Error::Garbled(_) => garbled(),
            _ => Self::Outage(format!("the operator does not answer ({})", root_cause(&error))),
        }
    }
}

impl Operator {
    pub(super) fn new(api: Vec<(String, u16)>, ca_file: PathBuf) -> Self {
        let client = Client::builder(&format!("https://{SERVER_NAME}"));
        Self(client.connector(Addresses { api, ca_file }).build().expect("the URL is fixed"))
    }

    pub(super) async fn read(&self, path: &SecretPath, token: &str) -> Result<Reading, Setback> {
        let answer = in_time(READ_DEADLINE, self.0.with_token(token).read_for_volume(path)).await?;
        let values = answer.data.into_iter().map(|(key, value)| (key, value.0)).collect();
        let revision = answer.revision.map(|it| it.as_str().parse()).transpose();
        let revision = revision.map_err(|_| garbled())?;
        Ok(Reading { values, revision, stale: answer.stale, ticket: answer.ticket })
    }

    /// Waits a while for a change, and gives the tickets whose secrets should be read again.
    pub(super) async fn outdated(&self, tickets: Vec<String>) -> Result<Vec<String>, Setback> {
        in_time(WAIT_DEADLINE, self.0.outdated_tickets(&tickets)).await
    }
}

async fn in_time<T>(
    deadline: Duration,
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, Setback> {
    Ok(timeout(deadline, call).await.map_err(|late| Error::Lost(late.into()))??)
}

#[async_trait]
impl Connector for Addresses {
    async fn connect(&self) -> Result<Box<dyn Stream>, Error> {
        let unreachable = |cause: String| Error::Unreachable(SERVER_NAME.into(), cause.into());
        let authorities = CertificateDer::pem_file_iter(&self.ca_file)
            .map_err(|error| unreachable(format!("{:?} can't be read: {error}", self.ca_file)))?;
        let tls = trusting(authorities.flatten(), &[&rustls::version::TLS13])?;
        let name = ServerName::try_from(SERVER_NAME).expect("a DNS name");
        let mut causes = Vec::new();
        for (host, port) in &self.api {
            let tcp = Tcp::new(host, *port, CONNECT_DEADLINE).with_tls(tls.clone(), name.clone());
            match tcp.connect().await {
                Ok(stream) => return Ok(stream),
                Err(error) => causes.push(format!("{host}: {}", root_cause(&error))),
            }
        }
        Err(unreachable(causes.join("; ")))
    }
}
