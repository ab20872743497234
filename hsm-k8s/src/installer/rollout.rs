//! Which workloads to write now, so that an upgrade never costs the quorum. It does no I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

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
    /// The agents that the set can't do without just now, each with why.
    pub(super) needed: BTreeMap<String, String>,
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
    /// Why no further agent is replaced, although some are outdated.
    pub(super) held: Option<String>,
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
        ..Rollout::default()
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
        // A node that Kubernetes has lost sight of may still answer the operator.
        let is_in_use =
            |live: &Deployment| is_serving(live) || wanted.needed.contains_key(part.name());
        match live {
            Some(live) if part.is_met_by(&*live) && is_serving(&live) => continue,
            Some(live) if part.is_met_by(&*live) => {}
            // A pod on a dead node never ends, and a Deployment that stayed would wait for it.
            Some(live)
                if live.annotations().contains_key(APPLIED) && differs(&live, NODE_ANNOTATION) =>
            {
                rollout.agents.push(Step::Remove(live));
            }
            Some(live) if *is_there && is_in_use(&live) && !differs(&live, PATH_ANNOTATION) => {
                outdated.push((part, live));
                continue;
            }
            live => rollout.agents.push(Step::Write(part.clone(), live)),
        }
        rollout.awaited.extend(is_there.then(|| part.name().into()));
    }
    let need = |part: &Part| wanted.needed.get(part.name());
    match outdated.into_iter().min_by_key(|(part, _)| need(part).is_some()) {
        Some((part, _)) if need(part).is_some() => rollout.held = need(part).cloned(),
        Some(_) if !rollout.awaited.is_empty() => {
            rollout.held = Some("it goes on only when all workloads are ready".into());
        }
        Some((part, live)) => {
            rollout.awaited.push(part.name().into());
            rollout.agents.push(Step::Write(part.clone(), Some(live)));
        }
        None => {}
    }
    rollout
}
