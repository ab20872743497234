//! The machine's TPM, whose calls block.

use std::sync::{Arc, Mutex, PoisonError};

use hsm_tpm::{Attester, EndorsementKey, KeyKind};

use super::Error;
use crate::wire::{TpmChallenge, TpmIdentity, TpmKeys, TpmProof};

/// A TPM with its keys loaded.
pub struct Chip {
    attester: Arc<Mutex<Attester>>,
    pub(super) identity: TpmIdentity,
    fingerprint: String,
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, hsm_tpm::Error> + Send + 'static,
) -> Result<T, Error> {
    let done = tokio::task::spawn_blocking(work).await;
    Ok(done.map_err(|_| Error::Setting("the work on the TPM was cut off"))??)
}

fn identity_of(attester: &Attester) -> TpmIdentity {
    let blob = |bytes: &[u8]| bytes.to_vec().into();
    let keys = TpmKeys {
        endorsement_key: blob(attester.endorsement_key()),
        endorsement_certificate: attester.endorsement_certificate().map(blob),
        attestation_key: blob(attester.attestation_key()),
    };
    let chain = Some(attester.endorsement_chain()).filter(|it| !it.is_empty());
    TpmIdentity { keys, endorsement_chain: chain.map(blob) }
}

impl Chip {
    /// Opens a device such as `/dev/tpmrm0`.
    pub async fn open(tpm: &str, kind: KeyKind) -> Result<Self, Error> {
        let tpm = tpm.to_owned();
        let attester = blocking(move || Attester::open(&tpm, kind)).await?;
        let identity = identity_of(&attester);
        let fingerprint = EndorsementKey::parse(attester.endorsement_key())?.fingerprint();
        Ok(Self { attester: Arc::new(attester.into()), identity, fingerprint })
    }

    /// Also shows the certificates of a file, in DER or PEM: its key's own, CAs above it, or both.
    pub fn with_certificates(mut self, file: &[u8]) -> Result<Self, Error> {
        let mut attester = self.attester.lock().unwrap_or_else(PoisonError::into_inner);
        attester.add_certificates(file)?;
        self.identity = identity_of(&attester);
        drop(attester);
        Ok(self)
    }

    /// Of its endorsement key.
    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    /// The values of PCRs 0 to 15 of the SHA-256 bank, in hex.
    pub async fn pcrs(&self) -> Result<Vec<String>, Error> {
        let quote = self.with(|tpm| tpm.quote(&[0; 32], &Vec::from_iter(0..16))).await?;
        Ok(quote.pcrs.iter().map(hex::encode).collect())
    }

    pub(super) async fn answer(&self, challenge: TpmChallenge) -> Result<TpmProof, Error> {
        self.with(move |tpm| {
            let secret = tpm.activate(challenge.credential.expose(), challenge.seed.expose())?;
            let quote = tpm.quote(challenge.nonce.expose(), &challenge.pcrs)?;
            Ok(TpmProof {
                nonce: challenge.nonce,
                secret: secret.to_vec().into(),
                quote: quote.quote.into(),
                signature: quote.signature.into(),
                pcrs: quote.pcrs.iter().map(|it| it.to_vec().into()).collect(),
            })
        })
        .await
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Attester) -> Result<T, hsm_tpm::Error> + Send + 'static,
    ) -> Result<T, Error> {
        let attester = self.attester.clone();
        blocking(move || work(&mut attester.lock().unwrap_or_else(PoisonError::into_inner))).await
    }
}

#[cfg(all(test, feature = "server"))]
mod tests;
