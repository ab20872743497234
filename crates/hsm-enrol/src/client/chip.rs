//! The machine's TPM, whose calls block.

use std::sync::{Arc, Mutex, PoisonError};

use hsm_tpm::{Attester, EndorsementKey, KeyKind};

use super::Error;
use crate::wire::{TpmChallenge, TpmKeys, TpmProof};

/// A TPM with its keys loaded.
pub struct Chip {
    attester: Arc<Mutex<Attester>>,
    pub(super) keys: TpmKeys,
    fingerprint: String,
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, hsm_tpm::Error> + Send + 'static,
) -> Result<T, Error> {
    let done = tokio::task::spawn_blocking(work).await;
    Ok(done.map_err(|_| Error::Setting("the work on the TPM was cut off"))??)
}

impl Chip {
    /// Opens a device such as `/dev/tpmrm0`.
    pub async fn open(tpm: &str, kind: KeyKind) -> Result<Self, Error> {
        let tpm = tpm.to_owned();
        let attester = blocking(move || Attester::open(&tpm, kind)).await?;
        let keys = TpmKeys {
            endorsement_key: attester.endorsement_key().to_vec().into(),
            endorsement_certificate: attester
                .endorsement_certificate()
                .map(|it| it.to_vec().into()),
            attestation_key: attester.attestation_key().to_vec().into(),
        };
        let fingerprint = EndorsementKey::parse(attester.endorsement_key())?.fingerprint();
        Ok(Self { attester: Arc::new(attester.into()), keys, fingerprint })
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
