//! The PodDisruptionBudget that makes a drain wait when it would cost the quorum.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{Api, Resource};
use serde_json::json;

use super::{
    Installer,
    health::Health,
    parts::{self, Part},
    pods::{AGENT_LABEL, PRODUCT},
};
use crate::{HSMCluster, PoolDevice, runtime::error::ReconcileError};

pub(super) const NAME: &str = "hsm-agents";

/// Which members' agents are guarded, and how many of those must stay.
///
/// Any one node of a whole set can be drained, also if that costs the quorum, as its drain could
/// otherwise never end. For the same reason, the rest of the only node that lacks a device may go.
pub(super) fn plan<'a>(
    members: usize,
    write_quorum: usize,
    known: &[&'a PoolDevice],
) -> (Vec<&'a str>, usize) {
    let shares_node = |a: &PoolDevice, b: &PoolDevice| {
        a.name == b.name || !a.node_name.is_empty() && a.node_name == b.node_name
    };
    let (mut guarded, mut least) = (known.to_vec(), write_quorum);
    match Vec::from_iter(known.iter().filter(|it| !it.present))[..] {
        _ if known.len() < members => {}
        [] => {
            let beside = |one: &&PoolDevice| known.iter().filter(|it| shares_node(it, one)).count();
            least = least.min(members.saturating_sub(known.iter().map(beside).max().unwrap_or(0)));
        }
        [first, ref others @ ..] if others.iter().all(|it| shares_node(it, first)) => {
            guarded.retain(|it| !shares_node(it, first));
        }
        _ => {}
    }
    (guarded.iter().map(|it| it.name.as_str()).collect(), least.min(guarded.len()))
}

impl Installer {
    pub(super) async fn keep_budget(
        &self,
        cluster: &HSMCluster,
        health: &Health,
    ) -> Result<(), ReconcileError> {
        let Some(budgets) = &self.caches.budgets else { return Ok(()) };
        let api =
            Api::<PodDisruptionBudget>::namespaced(self.client.clone(), &self.options.namespace);
        let (live, devices) = (budgets.state().pop(), self.caches.pool_devices());
        let members = Vec::from_iter(devices.iter().filter(|it| it.standing == "member"));
        let (names, least) = plan(health.set.members, health.set.write_quorum, &members);
        if least == 0 || !cluster.spec.disruption_budget.enabled {
            return match live {
                Some(live) => parts::remove(&api, &*live).await,
                None => Ok(()),
            };
        }
        let budget = Part::new(json!({
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {
                "name": NAME,
                "namespace": self.options.namespace,
                "labels": { "app.kubernetes.io/part-of": PRODUCT },
                "ownerReferences": Vec::from_iter(cluster.controller_owner_ref(&())),
            },
            "spec": {
                "minAvailable": least,
                "selector": { "matchExpressions": [{ "key": AGENT_LABEL, "operator": "In", "values": names }] },
            },
        }));
        match live.as_deref() {
            Some(live) if budget.is_met_by(live) => Ok(()),
            live => budget.write(&api, live).await,
        }
    }
}
