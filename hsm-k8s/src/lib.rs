#![doc = include_str!("../README.md")]

mod admission;
mod agreement;
mod backups;
mod cache;
mod crds;
#[cfg(feature = "enrolment")]
mod enrolment;
mod events;
mod gate;
mod installer;
mod known;
mod lease;
mod looks;
mod names;
mod overview;
mod own_secrets;
mod policies;
mod pull;
mod push;
mod queue;
mod recipes;
mod refusal;
mod resources;
mod restart;
mod secret_watches;
mod share;
mod state;
mod status;
mod sync;

pub use admission::{ADMISSION_PATH, review_admission};
pub use backups::{BackupSchedule, BackupSchedules};
pub use crds::{crds, install_crds};
#[cfg(feature = "enrolment")]
pub use enrolment::{Machines, NodeApprover};
pub use gate::{ClusterGate, session_key};
pub use installer::{Agents, Identities, InstallOptions, Installer, NodeReports, SERVER_NAME};
pub use lease::{Election, Holder};
pub use overview::ClusterOverview;
pub use pull::PullSecrets;
pub use push::SecretPush;
pub use resources::*;
pub use restart::Restarts;
pub use share::SecretSharing;
pub use state::ClusterState;
pub use sync::{SecretSync, SyncCounts, SyncOptions};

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
    /// Something that the operator keeps in the cluster can't be used, for the reason given.
    #[error("{0} can't be used: {1}")]
    State(&'static str, String),
    /// The cluster lacks our resources.
    #[error("the CRDs are not installed; run `hsm-operator crds | kubectl apply -f -`")]
    NoCrds,
    /// The resources of this kind can't be listed, for the reason given.
    #[error("{0} can't be listed: {1}")]
    List(&'static str, String),
    /// RBAC does not let the operator list this kind, as the text says.
    #[error("{0} can't be listed: {1}")]
    Forbidden(&'static str, String),
}

impl Error {
    /// Whether only an administrator can mend it, so that a feature that is optional does without.
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::NoCrds | Self::Forbidden(..))
    }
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
