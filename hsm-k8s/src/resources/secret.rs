//! The `HSMSecret` resource. Its doc comments are what `kubectl explain` shows.

use k8s_openapi::{
    api::core::v1::ObjectReference,
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which Secret to keep in step with the stored secret of this resource's name.
#[derive(Clone, Debug, PartialEq, Eq, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "hsm.j5t.io",
    version = "v1alpha1",
    kind = "HSMSecret",
    plural = "hsmsecrets",
    shortname = "hsmsec",
    doc = "Delivers the secret of the same name from the devices to a Kubernetes Secret.",
    namespaced,
    status = "HSMSecretStatus",
    printcolumn = r#"{"name":"Secret Name","type":"string","jsonPath":".spec.secretName"}"#,
    printcolumn = r#"{"name":"Sync Status","type":"string","jsonPath":".status.syncStatus"}"#,
    printcolumn = r#"{"name":"Last Sync","type":"date","jsonPath":".status.lastSyncTime"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct HSMSecretSpec {
    /// The operator that handles this resource. Without it, any does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_ref: Option<ParentRef>,
    /// The Secret to write, in this namespace. By default it has this resource's name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub secret_name: String,
    /// The type that the Secret is created with.
    pub secret_type: String,
    /// If false, a stored change reaches the Secret only once this resource or the Secret is edited.
    pub auto_sync: bool,
    /// Seconds between attempts after a failure; at most 30. Changes are delivered at once.
    pub sync_interval: i32,
}

/// Names an operator.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ParentRef {
    /// The operator's name.
    pub name: String,
    /// The operator's namespace. Without it, the name alone decides.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// Accepted, and not compared.
    #[serde(default = "apps")]
    pub group: String,
    /// Accepted, and not compared.
    #[serde(default = "deployment")]
    pub kind: String,
}

/// How the Secret stands with the devices.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HSMSecretStatus {
    /// InSync, OutOfSync, Pending or Error.
    pub sync_status: Option<String>,
    /// When the Secret last came into step with the devices.
    pub last_sync_time: Option<Time>,
    /// Why it is not InSync.
    pub last_error: Option<String>,
    /// A keyed checksum of the stored keys and values. It allows no guessing.
    pub hsm_checksum: Option<String>,
    /// The same for the keys that were written to the Secret.
    pub secret_checksum: Option<String>,
    /// The Secret, once this resource owns it.
    pub secret_ref: Option<ObjectReference>,
    /// With autoSync off: a hash of the generation and the annotations that were last synced for.
    pub synced_for: Option<String>,
    /// Ready, and any that others add.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl Default for HSMSecretSpec {
    fn default() -> Self {
        Self {
            parent_ref: None,
            secret_name: String::new(),
            secret_type: "Opaque".into(),
            auto_sync: true,
            sync_interval: 30,
        }
    }
}

fn apps() -> String {
    "apps".into()
}

fn deployment() -> String {
    "Deployment".into()
}
