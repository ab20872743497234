//! The `HSMRegistry` resource: everything about a registry that only an administrator may say.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AzureCloudConfig, AzureEnvironment, NamespaceSelector, rules::DURATION_PATTERN};

/// One registry, how to log in to it, and who may.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, CustomResource, Deserialize, Serialize, JsonSchema,
)]
#[kube(
    group = "hsm.j5t.io",
    version = "v1alpha1",
    kind = "HSMRegistry",
    plural = "hsmregistries",
    doc = "A registry that HSMPullBindings may name, with its hosts, audiences and identities.",
    printcolumn = r#"{"name":"Server","type":"string","jsonPath":".spec.server"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HSMRegistrySpec {
    /// Its host, with any port.
    pub server: String,
    /// Who may use it. Grants only add.
    #[serde(default)]
    pub grants: Vec<RegistryGrant>,
    /// A credential is renewed after this much of its life. By default 50.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 10, max = 90))]
    pub renew_at_percent: Option<i32>,
    /// Further authorities to trust for its cloud's services, as PEM.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub ca_bundle: String,
    /// The audience of the ServiceAccounts' tokens. By default the cloud's usual one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub audience: String,
    /// It is an Azure Container Registry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub azure: Option<AzureSettings>,
    /// It is Amazon ECR.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aws: Option<AwsSettings>,
    /// It is Google Artifact Registry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub google: Option<GoogleSettings>,
    /// The operator is its token service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub self_hosted: Option<SelfHostedSettings>,
}

/// What some namespaces may ask for. One grant must cover the whole of a binding.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct RegistryGrant {
    /// The namespaces.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// Further ones, by their labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<NamespaceSelector>,
    /// Client ids of workload identities, role ARNs, or Google service accounts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub identities: Vec<String>,
    /// Client ids or resource ids of Azure's managed identities.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub managed_identities: Vec<String>,
    /// For Azure and self-hosted registries: patterns like those of an HSMAccessPolicy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(pattern(super::policy::PATH_PATTERN)))]
    pub repositories: Vec<String>,
    /// For a self-hosted registry: they may push too.
    pub push: bool,
}

/// How to log in to Azure.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct AzureSettings {
    /// The cloud.
    pub environment: AzureEnvironment,
    /// In place of that cloud's addresses. AirgappedCloud needs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cloud_config: Option<AzureCloudConfig>,
    /// The node's metadata service. Until it is given, managed identities are off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub managed_identity_url: Option<String>,
    /// In place of https://SERVER.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registry_url: Option<String>,
}

/// How to log in to AWS.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AwsSettings {
    /// The registry's region.
    #[schemars(pattern("^[a-z0-9-]+$"))]
    pub region: String,
    /// In place of the region's STS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sts_url: Option<String>,
    /// In place of the region's ECR API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ecr_url: Option<String>,
}

/// How to log in to Google Cloud.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct GoogleSettings {
    /// projects/NUMBER/locations/global/workloadIdentityPools/POOL/providers/NAME.
    pub provider: String,
    /// In place of Google's STS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sts_url: Option<String>,
    /// In place of its IAM Credentials API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iam_url: Option<String>,
}

/// The passwords for a registry of your own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct SelfHostedSettings {
    /// The registry's auth.token.service. By default the server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
    /// How long a password lasts: from 10s to 24h, and by default 1h.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(DURATION_PATTERN))]
    pub lifetime: Option<String>,
}
