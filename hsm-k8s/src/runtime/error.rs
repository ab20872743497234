//! Why a reconcile has not got where it should.

use std::error::Error;

use hsm_resources::rules::Invalid;

use crate::access::guarded_store::Denied;

/// It keeps its cause until a status or a log shows it, and never holds a value.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ReconcileError {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Denied(#[from] Denied),
    /// Nothing has failed, but something else must happen first.
    #[error("{0}")]
    Blocked(String),
    #[error("{step}")]
    Failed {
        step: String,
        #[source]
        cause: Cause,
    },
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error("{}", describe(.0))]
    Kubernetes(Box<kube::Error>),
    #[error(transparent)]
    Secret(#[from] Refusal),
    #[error(transparent)]
    Store(#[from] hsm_store::Error),
    #[error(transparent)]
    Other(#[from] Box<dyn Error + Send + Sync>),
}

/// A call about a Secret has failed. Kubernetes' own words are dropped, as they may quote a value.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Refusal(String);

impl ReconcileError {
    pub(crate) fn blocked(why: impl Into<String>) -> Self {
        Self::Blocked(why.into())
    }

    pub(crate) fn failed(step: impl Into<String>, cause: impl Into<Cause>) -> Self {
        Self::Failed { step: step.into(), cause: cause.into() }
    }

    /// The same, for the errors of other libraries.
    pub(crate) fn other(
        step: impl Into<String>,
        cause: impl Into<Box<dyn Error + Send + Sync>>,
    ) -> Self {
        Self::failed(step, cause.into())
    }

    /// What the store has said, if that is the cause.
    pub(crate) fn of_the_store(&self) -> Option<&hsm_store::Error> {
        match self {
            Self::Failed { cause: Cause::Store(error), .. } => Some(error),
            _ => None,
        }
    }

    /// The step and each of its causes, as a status shows them.
    pub(crate) fn report(&self) -> String {
        Vec::from_iter(causes(self).map(ToString::to_string)).join(": ")
    }
}

impl From<kube::Error> for Cause {
    fn from(error: kube::Error) -> Self {
        Self::Kubernetes(error.into())
    }
}

impl From<kube::Error> for Refusal {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = error else {
            return Self("the API server does not answer".into());
        };
        let causes = status.details.iter().flat_map(|details| &details.causes);
        let causes: String =
            causes.map(|cause| format!(", {} at {}", cause.reason, cause.field)).collect();
        Self(format!("{} {}{causes}", status.code, status.reason))
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

/// A failed call in a few words. Not for a write of a Secret, whose refusal may quote a value.
pub(crate) fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        _ => format!("the API server does not answer: {}", causes(error).last().unwrap_or(error)),
    }
}
