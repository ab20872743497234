//! What the discovery pods report.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use futures::{FutureExt, StreamExt, future::select_all};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{NodeReports, observed, pods};
use crate::PoolDevice;

type Heard = Option<Result<Vec<PoolDevice>, String>>;

/// What one discovery pod says.
#[derive(Clone, Debug)]
pub(super) struct NodeReport {
    pub(super) pod: String,
    pub(super) node: String,
    /// `None` until it has answered or failed.
    pub(super) sticks: Heard,
}

/// By the pod's name and address.
#[derive(Default)]
pub(super) struct Nodes {
    streams: std::sync::Mutex<BTreeMap<(String, SocketAddr), NodeReports>>,
    heard: BTreeMap<(String, SocketAddr), Heard>,
}

fn is_discovery(pod: &Pod) -> bool {
    pod.labels().get(pods::COMPONENT_LABEL).is_some_and(|it| it == pods::DISCOVERY)
        && !observed::has_ended(pod)
}

fn key(pod: &Pod) -> Option<(String, SocketAddr)> {
    Some((pod.name_any(), observed::address(pod, pods::DISCOVERY_PORT)?))
}

impl Nodes {
    /// Listens to the discovery pods among these, and to no others.
    pub(super) fn follow(&mut self, pods: &[Arc<Pod>], ask: impl Fn(SocketAddr) -> NodeReports) {
        let wanted: Vec<_> =
            pods.iter().filter(|pod| is_discovery(pod)).filter_map(|pod| key(pod)).collect();
        let streams = self.streams.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner);
        streams.retain(|key, _| wanted.contains(key));
        self.heard.retain(|key, _| wanted.contains(key));
        for key in wanted {
            let stream = streams
                .entry(key.clone())
                .or_insert_with(|| ask(key.1).chain(futures::stream::pending()).boxed());
            while let Some(report) = stream.next().now_or_never() {
                self.heard.insert(key.clone(), report);
            }
        }
    }

    /// Waits until a pod says something new.
    pub(super) async fn changed(&mut self) {
        let streams = self.streams.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner);
        while !streams.is_empty() {
            let next = streams
                .iter_mut()
                .map(|(key, stream)| stream.next().map(move |it| (key.clone(), it)));
            let ((key, report), ..) = select_all(next).await;
            if self.heard.insert(key, report.clone()) != Some(report) {
                return;
            }
        }
        std::future::pending().await
    }

    /// One for each discovery pod of an HSMDevice, in the order of their nodes.
    pub(super) fn reports(&self, device: &str, pods: &[Arc<Pod>]) -> Vec<NodeReport> {
        let is_its = |pod: &&Arc<Pod>| {
            is_discovery(pod) && pod.labels().get(pods::DEVICE_LABEL).is_some_and(|it| it == device)
        };
        let report = |pod: &Arc<Pod>| {
            let sticks = match key(pod) {
                Some(key) => self.heard.get(&key).cloned().flatten(),
                None => Some(Err(observed::hindrance(pod))),
            };
            Some(NodeReport {
                pod: pod.name_any(),
                node: pod.spec.as_ref()?.node_name.clone()?,
                sticks,
            })
        };
        let mut reports: Vec<_> = pods.iter().filter(is_its).filter_map(report).collect();
        reports.sort_by(|a, b| (&a.node, &a.pod).cmp(&(&b.node, &b.pod)));
        reports
    }
}
