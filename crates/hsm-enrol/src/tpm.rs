//! Credential activation, and then a quote over a fresh nonce.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use hsm_core::random_bytes;
use hsm_tpm::{AttestationKey, EndorsementKey};
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tokio::time::Instant;
use zeroize::Zeroizing;

use crate::{
    Admission, Applicant, Authorizer, Claim, KeyRule, Pcrs, Refusal, Registry,
    authorizer::parse,
    registry::awaits_approval,
    wire::{Blob, TpmChallenge, TpmIdentity, TpmProof},
};

/// Every machine quotes the same, so a challenge tells nothing of its record. The rest can be reset.
const PCRS: std::ops::Range<u8> = 0..16;

/// A slow chip takes many seconds over an RSA key.
const LIFE: Duration = Duration::from_secs(60);
const OPEN_CHALLENGES: usize = 1024;
const FOR_ONE_ADDRESS: usize = 32;

/// Admits a machine whose TPM is the one on record, and that shows approved measurements.
///
/// Challenges are held in memory, so another replica refuses one that is not its own.
pub struct TpmAuthorizer {
    registry: Arc<dyn Registry>,
    /// By their nonces.
    open: Mutex<HashMap<Vec<u8>, Challenge>>,
}

struct Challenge {
    claim: Claim,
    endorsement: EndorsementKey,
    certificate: Option<Blob>,
    chain: Option<Blob>,
    attestation: AttestationKey,
    secret: Zeroizing<[u8; 32]>,
    issued: Instant,
}

fn denied(cause: impl ToString) -> Refusal {
    Refusal::Denied(cause.to_string())
}

impl TpmAuthorizer {
    /// For the machines of this registry.
    pub fn new(registry: Arc<dyn Registry>) -> Self {
        Self { registry, open: Mutex::default() }
    }

    fn open(&self) -> MutexGuard<'_, HashMap<Vec<u8>, Challenge>> {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|_, challenge| challenge.issued.elapsed() < LIFE);
        open
    }

    /// Uses the challenge up, whatever comes of it.
    fn verify(&self, claim: &Claim, proof: &TpmProof) -> Result<(Challenge, Pcrs), Refusal> {
        let challenge = self.open().remove(proof.nonce.expose());
        let challenge =
            challenge.ok_or_else(|| denied("the challenge is unknown, used or too old"))?;
        if challenge.claim.name != claim.name {
            return Err(denied("the challenge was for another name"));
        }
        if !bool::from(challenge.secret.ct_eq(proof.secret.expose())) {
            return Err(denied("the attestation key is not in the TPM of the endorsement key"));
        }
        let values: Option<Pcrs> = PCRS
            .zip(&proof.pcrs)
            .map(|(at, it)| Some((at, it.expose().try_into().ok()?)))
            .collect();
        let values = values.filter(|_| proof.pcrs.len() == PCRS.len());
        let values =
            values.ok_or_else(|| denied("the PCR selection is not the one that was asked for"))?;
        let (quote, signature) = (proof.quote.expose(), proof.signature.expose());
        challenge
            .attestation
            .verify_quote(quote, signature, proof.nonce.expose(), &values)
            .map_err(denied)?;
        Ok((challenge, values))
    }
}

impl Challenge {
    fn check_key(&self, rule: Option<&KeyRule>) -> Result<(), Refusal> {
        let (name, fingerprint) = (&self.claim.name, self.endorsement.fingerprint());
        let cause = match (rule, &self.certificate) {
            (Some(KeyRule::Fingerprint(listed)), _)
                if listed.eq_ignore_ascii_case(&fingerprint) =>
            {
                return Ok(());
            }
            (Some(KeyRule::Certified { maker, serial }), Some(certificate)) => {
                let plain = |hex: &str| hex.replace(':', "").trim_start_matches('0').to_lowercase();
                let chain = self.chain.as_ref().map(Blob::expose).unwrap_or_default();
                match self.endorsement.check_certificate_with_chain(
                    certificate.expose(),
                    chain,
                    maker,
                ) {
                    Ok(found) if plain(&found) == plain(serial) => return Ok(()),
                    Ok(found) => format!("its certificate has the serial number {found}"),
                    Err(error) => error.to_string(),
                }
            }
            (Some(KeyRule::Certified { .. }), None) => {
                "it has no endorsement key certificate, and was given no --ek-certificate-file"
                    .into()
            }
            _ => "its key is not the listed one".into(),
        };
        Err(denied(format!(
            "this TPM is not that of the machine {name}: {cause}; if it should be, list its fingerprint {fingerprint}"
        )))
    }
}

#[async_trait]
impl Authorizer for TpmAuthorizer {
    async fn challenge(&self, claim: &Claim, evidence: &Value) -> Result<Value, Refusal> {
        let TpmIdentity { keys, endorsement_chain: chain } = parse(evidence)?;
        let endorsement = EndorsementKey::parse(keys.endorsement_key.expose()).map_err(denied)?;
        let attestation = AttestationKey::parse(keys.attestation_key.expose()).map_err(denied)?;
        let (nonce, secret) = (random_bytes::<32>().to_vec(), Zeroizing::new(random_bytes::<32>()));
        let made = endorsement.make_credential(&attestation, &secret).map_err(denied)?;
        let mut open = self.open();
        let address = |claim: &Claim| claim.peer.map(|peer| peer.ip());
        let from_there = open.values().filter(|it| address(&it.claim) == address(claim)).count();
        if open.len() >= OPEN_CHALLENGES || from_there >= FOR_ONE_ADDRESS {
            return Err(Refusal::Unavailable("too many challenges are open".into()));
        }
        let (claim, certificate) = (claim.clone(), keys.endorsement_certificate);
        open.insert(
            nonce.clone(),
            Challenge {
                claim,
                endorsement,
                certificate,
                chain,
                attestation,
                secret,
                issued: Instant::now(),
            },
        );
        Ok(json!(TpmChallenge {
            nonce: nonce.into(),
            credential: made.credential.into(),
            seed: made.seed.into(),
            pcrs: PCRS.collect()
        }))
    }

    async fn authorize(&self, claim: &Claim, evidence: &Value) -> Result<Admission, Refusal> {
        let (name, (challenge, pcrs)) = (&claim.name, self.verify(claim, &parse(evidence)?)?);
        let Some(machine) = self.registry.machine(name).await? else {
            let address = claim.peer.map(|peer| peer.ip().to_string()).unwrap_or_default();
            let fingerprint = challenge.endorsement.fingerprint();
            self.registry
                .apply(&Applicant { name: name.clone(), fingerprint, pcrs, address })
                .await?;
            return Err(awaits_approval(name));
        };
        challenge.check_key(machine.key.as_ref())?;
        // A set counts as a whole: values of different sets are never mixed.
        let is_shown = |set: &Pcrs| {
            !set.is_empty() && set.iter().all(|(at, value)| pcrs.get(at) == Some(value))
        };
        let is_approved = machine.measurements.iter().any(is_shown);
        if !is_approved && !machine.revoked {
            self.registry.note_measurements(name, &pcrs).await;
        }
        machine.check_standing(name)?;
        if !is_approved {
            return Err(denied(format!(
                "its PCRs match none of the measurements of {name}; if it should have booted like this, approve it with --shown"
            )));
        }
        Ok(Admission { paths: machine.paths, record: Some(machine.record), ..Admission::new(name) })
    }
}
