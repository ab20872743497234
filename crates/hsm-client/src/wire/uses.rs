//! What to know before a change, and rotating what a cluster generates.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Revision;

/// What a condition needs to know of a path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Current {
    /// The revision that it is proven to hold; null if it holds no secret.
    pub revision: Option<Revision>,
}

/// The resources and pods that name a path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Uses {
    /// Each of them. Callers of this API are not known.
    pub uses: Vec<Use>,
    /// False for an operator that runs without a cluster, and so knows of none.
    pub has_cluster: bool,
}

/// One user of a path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Use {
    /// Its kind, such as `HSMSecret` or `Pod`.
    pub kind: String,
    /// Its namespace, if it has one.
    pub namespace: Option<String>,
    /// Its name.
    pub name: String,
    /// What it does with the secret.
    pub purpose: String,
    /// Why that fails, if it does.
    pub trouble: Option<String>,
    /// What happens if the secret changes.
    pub on_change: String,
    /// What happens if the secret is deleted or moved.
    pub on_delete: String,
    /// The keys that it generates there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub generates: Vec<String>,
}

/// Asks for generated keys to be made anew.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Rotate {
    /// By default all that are generated.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<String>,
}
