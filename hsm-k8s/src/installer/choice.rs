//! Which `HSMCluster` counts.

use std::sync::Arc;

use kube::ResourceExt;

use crate::HSMCluster;

pub(super) const INSTALLED: &str = "Installed";
pub(super) const NOT_UNIQUE: &str = "NotUnique";

/// The oldest. Times have whole seconds, so within one the one that was acted on comes first.
pub(super) fn the_one(clusters: Vec<Arc<HSMCluster>>) -> Option<Arc<HSMCluster>> {
    clusters.into_iter().min_by_key(|cluster| {
        let mut conditions = cluster.status.iter().flat_map(|status| &status.conditions);
        let is_incumbent = conditions.any(|it| it.type_ == INSTALLED && it.reason != NOT_UNIQUE);
        (cluster.creation_timestamp(), !is_incumbent, cluster.name_any())
    })
}
