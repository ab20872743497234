//! The enrolment endpoint, on the cluster's `HSMMachine`s.

use std::sync::Arc;

use axum::Router;
use hsm_enrol::{CodeAuthorizer, Endpoint, TpmAuthorizer};
use hsm_k8s::Machines;
use hsm_store::Store;

use super::metrics::Metrics;
use crate::cluster::Cluster;

pub(crate) fn routes(
    cluster: &Cluster,
    store: &Store,
    namespace: &str,
    metrics: &Metrics,
) -> Router {
    let machines = Arc::new(Machines::new(
        cluster.client.clone(),
        store.clone(),
        namespace,
        &cluster.authority,
    ));
    Endpoint::new(machines.clone())
        .method("tpm", Arc::new(TpmAuthorizer::new(machines.clone())))
        .method("code", Arc::new(CodeAuthorizer::new(machines)))
        .meter(Arc::new(metrics.clone()))
        .into_router()
}
