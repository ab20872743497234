//! Which workloads to write now, so that an upgrade never costs the quorum. It does no I/O.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use kube::ResourceExt;
use serde_json::json;

use super::{
    parts::{APPLIED, Part},
    pods::{self, COMPONENT_LABEL, DEVICE_LABEL, NODE_ANNOTATION, PATH_ANNOTATION},
};

/// What the HSMDevices ask for.
#[derive(Default)]
pub(super) struct Wanted {
    pub(super) discovery: Vec<Part>,
    /// Each with whether its device is there.
    pub(super) agents: Vec<(Part, bool)>,
    /// The HSMDevices whose workloads stay as they are.
    pub(super) undecided: BTreeSet<String>,
}

#[derive(Debug)]
pub(super) enum Step<K> {
    Write(Part, Option<Arc<K>>),
    Remove(Arc<K>),
}

#[derive(Debug, Default)]
pub(super) struct Rollout {
    pub(super) discovery: Vec<Step<DaemonSet>>,
    pub(super) agents: Vec<Step<Deployment>>,
    /// The workloads that are not yet as wanted and ready.
    pub(super) awaited: Vec<String>,
}

pub(super) fn is_rolled_out(set: &DaemonSet) -> bool {
    set.status.as_ref().is_some_and(|it| {
        it.observed_generation == set.metadata.generation
            && it.number_ready == it.desired_number_scheduled
            && it.updated_number_scheduled.unwrap_or(0) == it.desired_number_scheduled
    })
}

fn is_serving(agent: &Deployment) -> bool {
    agent.status.as_ref().is_some_and(|it| {
        it.observed_generation == agent.metadata.generation
            && [it.replicas, it.updated_replicas, it.ready_replicas] == [Some(1); 3]
    })
}

pub(super) fn node_of(agent: &Deployment) -> Option<&String> {
    agent.spec.as_ref()?.template.metadata.as_ref()?.annotations.as_ref()?.get(NODE_ANNOTATION)
}

fn find<K: ResourceExt>(live: &[Arc<K>], part: &Part) -> Option<Arc<K>> {
    live.iter().find(|it| it.name_any() == part.name()).cloned()
}

fn unwanted<'a, K: ResourceExt>(
    live: &[Arc<K>],
    component: &str,
    parts: impl Iterator<Item = &'a Part>,
    wanted: &Wanted,
) -> Vec<Step<K>> {
    let names: BTreeSet<_> = parts.map(Part::name).collect();
    let is_unwanted = |it: &&Arc<K>| {
        it.labels().get(COMPONENT_LABEL).is_some_and(|it| it == component)
            && it.labels().get(DEVICE_LABEL).is_some_and(|it| !wanted.undecided.contains(it))
            && !names.contains(&*it.name_any())
            && it.meta().deletion_timestamp.is_none()
    };
    live.iter().filter(is_unwanted).cloned().map(Step::Remove).collect()
}

pub(super) fn plan(
    wanted: &Wanted,
    daemon_sets: &[Arc<DaemonSet>],
    deployments: &[Arc<Deployment>],
) -> Rollout {
    let mut rollout = Rollout {
        discovery: unwanted(daemon_sets, pods::DISCOVERY, wanted.discovery.iter(), wanted),
        agents: unwanted(deployments, pods::AGENT, wanted.agents.iter().map(|it| &it.0), wanted),
        awaited: Vec::new(),
    };
    for part in &wanted.discovery {
        match find(daemon_sets, part) {
            Some(live) if part.is_met_by(&*live) && is_rolled_out(&live) => continue,
            Some(live) if part.is_met_by(&*live) => {}
            live => rollout.discovery.push(Step::Write(part.clone(), live)),
        }
        rollout.awaited.push(part.name().into());
    }
    let mut outdated = Vec::new();
    for (part, is_there) in &wanted.agents {
        let live = find(deployments, part);
        let differs = |live: &Deployment, annotation| {
            let at = |it: &serde_json::Value| {
                it["spec"]["template"]["metadata"]["annotations"][annotation].clone()
            };
            at(&part.0) != at(&json!(live))
        };
        match live {
            Some(live) if part.is_met_by(&*live) && is_serving(&live) => continue,
            Some(live) if part.is_met_by(&*live) => {}
            // A pod on a dead node never ends, and a Deployment that stayed would wait for it.
            Some(live)
                if live.annotations().contains_key(APPLIED) && differs(&live, NODE_ANNOTATION) =>
            {
                rollout.agents.push(Step::Remove(live));
            }
            Some(live) if *is_there && is_serving(&live) && !differs(&live, PATH_ANNOTATION) => {
                outdated.push((part, live));
                continue;
            }
            live => rollout.agents.push(Step::Write(part.clone(), live)),
        }
        rollout.awaited.extend(is_there.then(|| part.name().into()));
    }
    if let Some((part, live)) = outdated.into_iter().next().filter(|_| rollout.awaited.is_empty()) {
        rollout.awaited.push(part.name().into());
        rollout.agents.push(Step::Write(part.clone(), Some(live)));
    }
    rollout
}
