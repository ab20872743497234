//! What an `HSMSecret` may ask to have generated.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Keys to make at the resource's path, if they are not there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Generate {
    /// The keys.
    #[schemars(length(min = 1, max = 16))]
    pub keys: Vec<GeneratedKey>,
    /// Makes them anew after this long, such as 720h. At least 1h.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub rotate_every: String,
}

/// One value to make.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct GeneratedKey {
    /// Its key.
    pub key: String,
}
