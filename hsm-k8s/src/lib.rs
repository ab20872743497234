//! Kubernetes resources and controllers of hsm-secrets.
//!
//! [`SecretSync`] keeps a Secret in step with the store for each [`HSMSecret`]. It follows the
//! store's watch, and never polls. The resource comes from the Go project hsm-secrets-operator,
//! whose manifests it accepts unchanged.
//!
//! A program that uses this crate must choose a Kubernetes version, by a feature of `k8s-openapi`.

mod crds;
mod resource;
mod sync;

pub use crds::{crds, install_crds};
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
    /// The definition of a resource can't be written.
    #[error("the CRD {0} can't be installed")]
    Install(String, #[source] Box<kube::Error>),
    /// The API server does not come to serve a resource.
    #[error("the CRD {0} was not established in time; see its conditions")]
    NotEstablished(String),
    /// The resources of this kind can't be listed.
    #[error(
        "{0} can't be listed; check that the cluster answers, the CRDs are installed and RBAC allows it"
    )]
    List(&'static str, #[source] Box<kube::Error>),
}
