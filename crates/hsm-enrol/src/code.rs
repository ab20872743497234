//! A one-time code, for machines with no TPM.

use std::{sync::Arc, time::SystemTime};

use async_trait::async_trait;
use ring::digest::{SHA256, digest};
use serde_json::Value;
use subtle::ConstantTimeEq;

use crate::{Admission, Authorizer, Claim, Refusal, Registry, authorizer::parse, wire::CodeProof};

/// A shorter one could be guessed from its hash, which many may read.
const SHORTEST: usize = 20;

/// Lets a machine join once, with the code whose hash its record holds. It gets no secrets.
pub struct CodeAuthorizer(Arc<dyn Registry>);

impl CodeAuthorizer {
    /// For the machines of this registry.
    pub fn new(registry: Arc<dyn Registry>) -> Self {
        Self(registry)
    }
}

#[async_trait]
impl Authorizer for CodeAuthorizer {
    async fn authorize(&self, claim: &Claim, evidence: &Value) -> Result<Admission, Refusal> {
        let CodeProof { code } = parse(evidence)?;
        let offered = hex::encode(digest(&SHA256, code.expose()));
        // The same for an unknown name, so that strangers learn nothing.
        let wrong = || {
            Refusal::Denied("the code is not this machine's; check the name and the code".into())
        };
        let machine = self.0.machine(&claim.name).await?.ok_or_else(wrong)?;
        let is_it = |(hash, _): &&(String, _)| hash.as_bytes().ct_eq(offered.as_bytes()).into();
        let (hash, expires) = machine
            .code
            .as_ref()
            .filter(is_it)
            .filter(|_| code.expose().len() >= SHORTEST)
            .ok_or_else(wrong)?;
        machine.check_standing(&claim.name)?;
        if *expires <= SystemTime::now() {
            return Err(Refusal::Denied("the code has expired; ask for a new one".into()));
        }
        Ok(Admission {
            record: Some(machine.record.clone()),
            once: Some(hash.clone()),
            ..Admission::new(&claim.name)
        })
    }
}
