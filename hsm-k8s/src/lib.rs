//! Kubernetes resources and controllers of hsm-secrets.
//!
//! [`SecretSync`] keeps a Secret in step with the store for each [`HSMSecret`]. It follows the
//! store's watch, and never polls. The resource comes from the Go project hsm-secrets-operator,
//! whose manifests it accepts unchanged. [`ClusterGate`] decides who may use the API.
//!
//! A program that uses this crate must choose a Kubernetes version, by a feature of `k8s-openapi`.

mod crds;
mod gate;
mod policy;
mod resource;
mod sync;

pub use crds::{crds, install_crds};
pub use gate::{ClusterGate, session_key};
pub use policy::{HSMAccessPolicy, HSMAccessPolicySpec, PolicyVerb, Subject, SubjectKind};
pub use resource::{HSMSecret, HSMSecretSpec, HSMSecretStatus, ParentRef};
pub use sync::{SecretSync, SyncOptions};

/// The name that `parentRef` gives the operator after the usual Helm release.
pub const DEFAULT_OPERATOR_NAME: &str = "hsm-secrets-operator-controller-manager";

/// Our name in `managedFields`.
const FIELD_MANAGER: &str = "hsm-secrets";

/// Why a controller can't start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The definition of a resource can't be written, for the reason given.
    #[error("the CRD {0} can't be installed: {1}")]
    Install(String, String),
    /// The API server does not come to serve a resource.
    #[error("the CRD {0} was not established in time; see its conditions")]
    NotEstablished(String),
    /// The Secret with the key of the API's tokens can't be used, for the reason given.
    #[error("the Secret {0} can't be used: {1}")]
    SessionKey(String, String),
    /// The cluster lacks our resources.
    #[error("the CRDs are not installed; run `hsm-operator crds | kubectl apply -f -`")]
    NoCrds,
    /// The resources of this kind can't be listed, for the reason given.
    #[error("{0} can't be listed: {1}")]
    List(&'static str, String),
}

/// A failed call in a few words. Not for a write of a Secret, whose refusal may quote a value.
fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        _ => {
            let causes =
                std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
            format!("the API server does not answer: {}", causes.last().unwrap_or(error))
        }
    }
}
