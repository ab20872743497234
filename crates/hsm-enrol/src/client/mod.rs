//! The machine's side: it verifies the server, proves itself, and tries again while that may help.

mod chip;
mod connection;
mod kubeconfig;

use std::time::Duration;

use hsm_core::SecretPath;
pub use hsm_tpm::KeyKind;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use self::connection::Server;
pub use self::{chip::Chip, kubeconfig::ApiServer};
use crate::{
    Refusal,
    wire::{Blob, Bootstrap, CodeProof, Request, Values},
};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Why the machine has got nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server's word.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The time is up. This is how the last try ended.
    #[error("gave up at the timeout; {0}")]
    TimedOut(Refusal),
    /// The server's certificate is not accepted.
    #[error("the server is not trusted: {0}; check the CA file, the server's name and the clock")]
    Untrusted(String),
    /// The server does not speak the protocol.
    #[error("the server's answer {0}; check that the address is the enrolment endpoint's")]
    Answer(String),
    /// The client can't work as it is set up.
    #[error("{0}")]
    Setting(&'static str),
    /// The TPM has failed.
    #[error(transparent)]
    Tpm(#[from] hsm_tpm::Error),
}

/// Asks one endpoint, in one machine's name. It uses no proxy, and follows no redirect.
#[must_use]
pub struct Client {
    server: Server,
    name: String,
    timeout: Duration,
    waits: bool,
}

impl Client {
    /// The server must have a certificate from these PEM authorities, for `server_name` or else its host.
    pub fn new(
        url: &str,
        authorities: &[u8],
        server_name: Option<&str>,
        name: &str,
    ) -> Result<Self, Error> {
        if !hsm_core::is_dns_name(name) {
            return Err(Error::Setting(
                "the name is no Node's; use lower-case letters, digits, '-' and '.'",
            ));
        }
        let server = Server::new(url, authorities, server_name)?;
        Ok(Self { server, name: name.into(), timeout: Duration::from_secs(300), waits: false })
    }

    /// How long all tries may take together, in place of five minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Whether to try again while the machine is pending.
    pub fn wait_for_approval(self, waits: bool) -> Self {
        Self { waits, ..self }
    }

    /// Gets a token to join with.
    pub async fn join(&self, chip: &Chip) -> Result<Bootstrap, Error> {
        self.persist(|| self.attest(chip, "tpm/join", None)).await
    }

    /// The same, for a one-time code.
    pub async fn join_with_code(&self, code: Blob) -> Result<Bootstrap, Error> {
        let request = &self.request(CodeProof { code }, None);
        self.persist(
            || async move { self.server.connect().await?.post("code/join", request).await },
        )
        .await
    }

    /// Gets a secret that is granted to the machine.
    pub async fn fetch(&self, chip: &Chip, path: &SecretPath) -> Result<Values, Error> {
        self.persist(|| self.attest(chip, "tpm/secret", Some(path))).await
    }

    fn request<T>(&self, evidence: T, path: Option<&SecretPath>) -> Request<T> {
        Request { name: self.name.clone(), evidence, path: path.map(|it| it.as_str().into()) }
    }

    /// Only the replica that gave a challenge knows it, so both steps share a connection.
    async fn attest<T: DeserializeOwned>(
        &self,
        chip: &Chip,
        route: &str,
        path: Option<&SecretPath>,
    ) -> Result<T, Error> {
        let mut connection = self.server.connect().await?;
        let challenge =
            connection.post("tpm/challenge", &self.request(&chip.identity, None)).await?;
        let proof = connection.during(chip.answer(challenge)).await?;
        connection.post(route, &self.request(proof, path)).await.map_err(|error| match error {
            Error::Refused(Refusal::Pending(reason)) => {
                let fingerprint = chip.fingerprint();
                Refusal::Pending(format!("{reason}; its fingerprint is {fingerprint}")).into()
            }
            other => other,
        })
    }

    async fn persist<T, F: Future<Output = Result<T, Error>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, Error> {
        persist(self.timeout, self.waits, attempt).await
    }
}

async fn persist<T, F: Future<Output = Result<T, Error>>>(
    patience: Duration,
    waits: bool,
    attempt: impl Fn() -> F,
) -> Result<T, Error> {
    let (mut last, mut pause) = (None, FIRST_PAUSE);
    let tries = async {
        loop {
            let refusal = match attempt().await {
                Err(Error::Refused(it @ Refusal::Unavailable(_))) => it,
                Err(Error::Refused(it @ Refusal::Pending(_))) if waits => it,
                ended => return ended,
            };
            if last.as_ref() != Some(&refusal) {
                tracing::warn!("{refusal}; trying again");
            }
            last = Some(refusal);
            // Machines that boot together should not come back together.
            let [luck] = hsm_core::random_bytes();
            sleep(pause / 2 + pause * luck.into() / 512).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    };
    timeout(patience, tries).await.unwrap_or_else(|_| {
        Err(Error::TimedOut(last.unwrap_or(Refusal::Unavailable("no answer came".into()))))
    })
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_what_may_pass_is_tried_again_and_only_until_the_timeout() {
        for (refusal, waits, is_retried) in [
            (Refusal::Denied("x".into()), true, false),
            (Refusal::Pending("x".into()), false, false),
            (Refusal::Pending("x".into()), true, true),
            (Refusal::Unavailable("x".into()), false, true),
        ] {
            let tries = Cell::new(0);
            let attempt = || async {
                tries.set(tries.get() + 1);
                Err::<(), _>(refusal.clone().into())
            };
            match persist(Duration::from_secs(300), waits, attempt).await {
                Err(Error::TimedOut(last)) if is_retried => {
                    assert!(last == refusal && (30..70).contains(&tries.get()));
                }
                Err(Error::Refused(_)) if !is_retried => assert_eq!(tries.get(), 1),
                other => panic!("{refusal}: {other:?}"),
            }
        }
    }
}
