//! Deciding who a machine is, and giving it what it may have.

use std::net::SocketAddr;

use async_trait::async_trait;
use hsm_core::{SecretPath, access::PathPattern};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    Refusal,
    wire::{Bootstrap, Values},
};

/// Who a caller says that it is. Nothing of it is proven yet.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claim {
    /// A valid name for a Node.
    pub name: String,
    /// The other end of the connection, if the server tells it.
    pub peer: Option<SocketAddr>,
}

/// A machine that has proven its claim.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Admission {
    /// The name of its Node.
    pub name: String,
    /// The secrets that it may fetch.
    pub paths: Vec<PathPattern>,
    /// The state of its record that was judged. Grants refuse if that has changed since.
    pub record: Option<String>,
    /// Names a proof that counts once. Grants note it, and refuse it from then on.
    pub once: Option<String>,
}

/// One method by which machines prove what they are.
#[async_trait]
pub trait Authorizer: Send + Sync {
    /// The first step, for a method that has two.
    async fn challenge(&self, claim: &Claim, evidence: &Value) -> Result<Value, Refusal> {
        let _ = (claim, evidence);
        Err(Refusal::Denied("this method has no challenge".into()))
    }

    /// Decides. It is dropped at the request's deadline.
    async fn authorize(&self, claim: &Claim, evidence: &Value) -> Result<Admission, Refusal>;
}

/// What an admitted machine gets. Each future is dropped at the request's deadline.
#[async_trait]
pub trait Grants: Send + Sync {
    /// A token to join with. If this fails or is dropped, it must leave none behind.
    async fn join(&self, admission: &Admission) -> Result<Bootstrap, Refusal>;

    /// A secret, whose path is among the admission's.
    async fn secret(&self, admission: &Admission, path: &SecretPath) -> Result<Values, Refusal>;
}

impl Claim {
    /// A claim from nowhere, for tests of an authorizer.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), peer: None }
    }
}

impl Admission {
    /// A machine that may join, and fetch nothing.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), paths: Vec::new(), record: None, once: None }
    }
}

/// serde's own errors would quote the evidence.
pub(crate) fn parse<T: DeserializeOwned>(evidence: &Value) -> Result<T, Refusal> {
    T::deserialize(evidence).map_err(|_| Refusal::Denied("the evidence is malformed".into()))
}
