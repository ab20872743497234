//! The `HSMCluster` resource.

use k8s_openapi::{
    api::core::v1::{LocalObjectReference, ResourceRequirements, SELinuxOptions, Toleration},
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::rules::DURATION_PATTERN;

/// The installation: what runs on the nodes, the webhook and the certificates.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "hsm.j5t.io",
    version = "v1alpha1",
    kind = "HSMCluster",
    plural = "hsmclusters",
    doc = "Describes the installation, and owns its parts. Only the oldest one counts.",
    status = "HSMClusterStatus",
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.conditions[?(@.type==\"Installed\")].reason"}"#,
    printcolumn = r#"{"name":"Quorum","type":"string","jsonPath":".status.conditions[?(@.type==\"Quorum\")].reason"}"#,
    printcolumn = r#"{"name":"Members","type":"integer","jsonPath":".status.members"}"#,
    printcolumn = r#"{"name":"Present","type":"integer","jsonPath":".status.presentMembers"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct HSMClusterSpec {
    /// The namespace of the operator that installs it. Without it, any operator does.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// Whether a blank device joins the set unasked, and so gets every secret.
    pub auto_join: bool,
    /// Whether agents, and so the PIN, go only to nodes whose HSMMachine has enrolled and is not revoked.
    pub enrolled_nodes_only: bool,
    /// For the pods that the operator makes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub image_pull_secrets: Vec<LocalObjectReference>,
    /// The agents' pods.
    pub agent: PodSettings,
    /// The pods that look for sticks.
    pub discovery: DiscoverySettings,
    /// The CSI plugin, which gives pods secrets as files.
    pub csi: CsiSettings,
    /// The PodDisruptionBudget of the agents.
    pub disruption_budget: BudgetSettings,
    /// Where things are on a node.
    pub host_paths: HostPaths,
    /// The webhook that refuses a bad resource.
    pub webhook: WebhookSettings,
    /// The certificates between the parts.
    pub certificates: Certificates,
}

/// How a kind of pod is run.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct PodSettings {
    /// Always, IfNotPresent or Never.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^(Always|IfNotPresent|Never)$"))]
    pub image_pull_policy: Option<String>,
    /// The container's requests and limits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<ResourceRequirements>,
    /// Beside the one for the taint hsm-node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// An account of the operator's namespace, for admission that goes by it. Its token is not mounted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account_name: Option<String>,
    /// The pod's SELinux label. Most policies let only the type spc_t use a node's folders.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub se_linux_options: Option<SELinuxOptions>,
}

/// How the pods that look for sticks are run.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct DiscoverySettings {
    /// As for the agents.
    #[serde(flatten)]
    pub pod: PodSettings,
    /// How often they look, besides when a stick is plugged or pulled.
    #[schemars(pattern(DURATION_PATTERN))]
    pub rescan_interval: String,
}

/// Whether and how the CSI plugin is run.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct CsiSettings {
    /// It puts a privileged pod on each node. With no tolerations given, that tolerates every taint.
    pub enabled: bool,
    /// As for the agents.
    #[serde(flatten)]
    pub pod: PodSettings,
}

/// Directories on each node.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct HostPaths {
    /// The kubelet's root, for the CSI plugin.
    #[schemars(pattern("^/."))]
    pub kubelet: String,
    /// Where the kubelet looks for device plugins. Whatever its root, that is /var/lib/kubelet/device-plugins.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^/."))]
    pub device_plugins: Option<String>,
    /// Ours: software tokens, and the record of refused PINs. It is never removed.
    #[schemars(pattern("^/."))]
    pub state: String,
    /// sysfs.
    #[schemars(pattern("^/."))]
    pub sys: String,
    /// The device nodes.
    #[schemars(pattern("^/."))]
    pub dev: String,
}

/// Whether a drain waits when it would cost the quorum.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct BudgetSettings {
    /// Without it, any agent may be evicted at any time.
    pub enabled: bool,
}

/// The validating webhook.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct WebhookSettings {
    /// Without it, a bad resource is stored, and its status gives the reason.
    pub enabled: bool,
}

/// Where the certificates come from, and how long they last.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Certificates {
    /// Operator: it has a CA of its own. External: cert-manager, say, fills the four leaf Secrets.
    pub source: CertificateSource,
    /// The Secret of the operator's own CA.
    pub ca_secret_name: String,
    /// The agents' certificate, for the name hsm-agent.
    pub agent_secret_name: String,
    /// The operator's certificate towards agents and nodes, for the name hsm-manager.
    pub client_secret_name: String,
    /// The discovery pods' certificate, for the name hsm-node.
    pub node_secret_name: String,
    /// The certificate of the API and the webhook, for hsm-manager-server and their Services.
    pub server_secret_name: String,
    /// How long a leaf lasts.
    #[schemars(pattern(DURATION_PATTERN))]
    pub leaf_validity: String,
    /// How long before its end a leaf is renewed.
    #[schemars(pattern(DURATION_PATTERN))]
    pub renew_before: String,
    /// How long a CA lasts.
    #[schemars(pattern(DURATION_PATTERN))]
    pub ca_validity: String,
    /// How long each step of a rotation waits for all pods to see it.
    #[schemars(pattern(DURATION_PATTERN))]
    pub overlap: String,
    /// Any new text here rotates the CA.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub rotation: String,
}

/// Who issues the certificates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
#[allow(missing_docs, reason = "a comment on a variant would change the schema")]
pub enum CertificateSource {
    Operator,
    External,
}

/// How the installation and its set stand.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HSMClusterStatus {
    /// The id of the set of devices.
    pub set_id: Option<String>,
    /// The devices that vote.
    pub members: Option<i32>,
    /// Those of them that answer.
    pub present_members: Option<i32>,
    /// How many must store a write.
    pub write_quorum: Option<i32>,
    /// When the operator's own CA ends.
    pub ca_expiry: Option<Time>,
    /// Installed, CertificatesReady, Devices, Quorum, Authorization, and any that others add.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl Certificates {
    /// The Secrets of the agents', the client's, the nodes' and the server's certificates, and of the CA.
    pub fn secret_names(&self) -> [&str; 5] {
        [
            &self.agent_secret_name,
            &self.client_secret_name,
            &self.node_secret_name,
            &self.server_secret_name,
            &self.ca_secret_name,
        ]
    }
}

impl Default for DiscoverySettings {
    fn default() -> Self {
        Self { pod: PodSettings::default(), rescan_interval: "30s".into() }
    }
}

impl Default for HostPaths {
    fn default() -> Self {
        Self {
            kubelet: "/var/lib/kubelet".into(),
            device_plugins: None,
            state: "/var/lib/hsm-secrets".into(),
            sys: "/sys".into(),
            dev: "/dev".into(),
        }
    }
}

impl Default for BudgetSettings {
    fn default() -> Self {
        Self { enabled: true }
    }
}

impl Default for WebhookSettings {
    fn default() -> Self {
        Self { enabled: true }
    }
}

impl Default for Certificates {
    fn default() -> Self {
        Self {
            source: CertificateSource::Operator,
            ca_secret_name: "hsm-mtls-ca".into(),
            agent_secret_name: "hsm-agent-server-tls".into(),
            client_secret_name: "hsm-manager-client-tls".into(),
            node_secret_name: "hsm-node-server-tls".into(),
            server_secret_name: "hsm-manager-server-tls".into(),
            leaf_validity: "2160h".into(),
            renew_before: "720h".into(),
            ca_validity: "87600h".into(),
            overlap: "1h".into(),
            rotation: String::new(),
        }
    }
}
