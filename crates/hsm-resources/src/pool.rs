//! The `HSMPool` resource.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Mirroring;

/// How the devices of one HSMDevice are kept.
#[derive(Clone, Debug, PartialEq, Eq, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "hsm.j5t.io",
    version = "v1alpha1",
    kind = "HSMPool",
    plural = "hsmpools",
    shortname = "hsmpool",
    doc = "The devices that were found for one HSMDevice. The operator makes it.",
    namespaced,
    status = "HSMPoolStatus",
    printcolumn = r#"{"name":"Total","type":"integer","jsonPath":".status.totalDevices"}"#,
    printcolumn = r#"{"name":"Available","type":"integer","jsonPath":".status.availableDevices"}"#,
    printcolumn = r#"{"name":"Reporting","type":"string","jsonPath":".status.reportingPods[*].podName"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Last Aggregation","type":"date","jsonPath":".status.lastAggregationTime"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct HSMPoolSpec {
    /// How long a stick that is unplugged keeps its agent.
    pub grace_period: String,
    /// Accepted and ignored: all devices always mirror one another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirroring: Option<Mirroring>,
}

/// What was found, and how it stands with the set.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct HSMPoolStatus {
    /// Pending, Ready, Partial (some nodes don't report, or a device lacks its node or PIN) or Error.
    pub phase: String,
    /// The devices that have an agent.
    pub total_devices: i32,
    /// Those of them that are not known to be unplugged.
    pub available_devices: i32,
    /// The discovery pods that should report.
    pub expected_pods: i32,
    /// The members of the whole set, in this pool or another.
    pub members: Option<i32>,
    /// Those of them that answer.
    pub present_members: Option<i32>,
    /// How many must store a write.
    pub write_quorum: Option<i32>,
    /// When a stick last came, went or moved.
    pub last_aggregation_time: Option<Time>,
    /// Each device.
    pub aggregated_devices: Vec<PoolDevice>,
    /// Each discovery pod.
    pub reporting_pods: Vec<ReportingPod>,
    /// DeviceAggregation, and any that others add.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// A stick or a token.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct PoolDevice {
    /// Its name in the API and in `kubectl hsm`.
    pub name: String,
    /// The node that it is on.
    pub node_name: String,
    /// A stick's USB port.
    pub port: String,
    /// A stick's device node.
    pub device_path: String,
    /// A stick's USB serial number.
    pub serial_number: String,
    /// The extended resource that gives a pod this device.
    pub resource_name: String,
    /// What USB says of it.
    pub device_info: BTreeMap<String, String>,
    /// False once it is known to be unplugged.
    pub available: bool,
    /// When it last came, went or moved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_seen: Option<Time>,
    /// Whether its agent answers, with the token open.
    pub present: bool,
    /// What it is to the set: member, joining, blank and so on.
    pub standing: String,
    /// The records in which it is behind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag: Option<i64>,
    /// The objects that are free, if it has a limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub free_objects: Option<i64>,
    /// That limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_objects: Option<i64>,
    /// Why it does not answer, or why its last change failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// A discovery pod.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ReportingPod {
    /// Its name.
    pub pod_name: String,
    /// Its node.
    pub node_name: String,
    /// The sticks that it has found.
    pub devices_found: i32,
    /// When its report last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_report_time: Option<Time>,
    /// completed, pending or failed.
    pub discovery_status: String,
    /// Whether it reports now.
    pub fresh: bool,
    /// Why it does not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Default for HSMPoolSpec {
    fn default() -> Self {
        Self { grace_period: "5m".into(), mirroring: None }
    }
}
