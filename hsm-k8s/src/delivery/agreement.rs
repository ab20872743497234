//! A user's agreement that what came from another set may be lost.

use hsm_core::SetId;
use kube::{Resource, ResourceExt};

/// On a resource. It names the set, so that one left in Git does not hold for the next disaster.
pub(crate) const ACCEPT_SET: &str = "hsm.j5t.io/accept-set";

pub(crate) fn accepts(resource: &impl Resource, set: SetId) -> bool {
    resource.annotations().get(ACCEPT_SET).is_some_and(|id| id.trim().parse() == Ok(set))
}

/// `resource` is what kubectl needs to find it.
pub(crate) fn how_to_accept(resource: &str, set: SetId) -> String {
    format!("`kubectl annotate --overwrite {resource} {ACCEPT_SET}={set}`")
}
