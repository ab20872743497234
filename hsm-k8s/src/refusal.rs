//! A failed write of a Secret.

/// A call to Kubernetes has failed. Its own words are dropped, as they may quote a value.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Refusal(String);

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
