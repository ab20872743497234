//! Enrolment in Kubernetes: the machines' records, their bootstrap tokens, and their certificates.

mod approver;
mod joining;
mod records;
mod request;
mod token;

use hsm_store::Store;
use kube::{Api, Client, api::Patch};
use serde_json::{Value, json};

pub use self::approver::NodeApprover;
use crate::{
    HSMMachine,
    runtime::{error::describe, status::merging},
};

/// The `Registry` and the `Grants` of `hsm-enrol`, on [`HSMMachine`]s. It keeps no cache, so every
/// replica may have one, and a revocation counts at once.
#[derive(Clone)]
pub struct Machines {
    client: Client,
    store: Store,
    namespace: String,
    certificate_authority: String,
}

impl Machines {
    /// For the operator in this namespace. Machines are given the API server's authorities, as PEM.
    pub fn new(
        client: Client,
        store: Store,
        namespace: impl Into<String>,
        certificate_authority: impl Into<String>,
    ) -> Self {
        Self {
            client,
            store,
            namespace: namespace.into(),
            certificate_authority: certificate_authority.into(),
        }
    }
}

/// Names one state of one machine's spec.
fn record_of(machine: &HSMMachine) -> String {
    format!(
        "{}/{}",
        machine.metadata.uid.as_deref().unwrap_or_default(),
        machine.metadata.generation.unwrap_or(0)
    )
}

/// With a version, it fails if the machine has changed since.
async fn note(
    client: &Client,
    name: &str,
    version: Option<&str>,
    status: Value,
) -> kube::Result<HSMMachine> {
    let mut patch = json!({ "status": status });
    if let Some(version) = version {
        patch["metadata"]["resourceVersion"] = version.into();
    }
    Api::all(client.clone()).patch_status(name, &merging(), &Patch::Merge(patch)).await
}

/// The cause is about the cluster, and is not for whoever asks.
fn unavailable(error: kube::Error) -> hsm_enrol::Refusal {
    tracing::warn!(error = describe(&error), "an enrolment can't be decided");
    hsm_enrol::Refusal::Unavailable("the operator can't ask Kubernetes; its log says why".into())
}
