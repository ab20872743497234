//! Reading, listing and watching secrets.

use std::collections::BTreeMap;

use hsm_core::SecretPath;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Base64, Metadata, Revision};

/// A secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SecretData {
    /// Its path.
    pub path: String,
    /// Its keys and values.
    pub data: BTreeMap<String, Base64>,
    /// Its metadata, with the labels `sync.version` and `sync.timestamp`.
    pub metadata: Metadata,
    /// `sha256:` and the hash of each key and value in turn.
    pub checksum: String,
    /// The members in reach that are known to hold this copy.
    pub device_count: usize,
    /// Names this content.
    pub revision: Revision,
    /// Whether a newer write or a delete may be out of sight.
    #[serde(default)]
    pub stale: bool,
}

/// A secret's metadata.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct SecretMetadata {
    /// Its path.
    pub path: String,
    /// Its metadata, with the labels `sync.version` and `sync.timestamp`.
    pub metadata: Metadata,
    /// Whether a newer write or a delete may be out of sight.
    #[serde(default)]
    pub stale: bool,
}

/// A secret's checksum.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct SecretChecksum {
    /// Its path.
    pub path: String,
    /// `sha256:` and the hash of each key and value in turn.
    pub checksum: String,
    /// Whether a newer write or a delete may be out of sight.
    #[serde(default)]
    pub stale: bool,
}

/// The revisions that are kept of a secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct History {
    /// Its path.
    pub path: String,
    /// The current one, and then earlier ones, newest first.
    pub history: Vec<HistoryEntry>,
    /// Whether the secret is deleted, so that none of them is current.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
    /// Whether a newer write or a delete may be out of sight.
    #[serde(default)]
    pub stale: bool,
}

/// One revision, without its values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HistoryEntry {
    /// Names it.
    pub revision: Revision,
    /// Counts the writes to the path, from 1.
    pub version: u64,
    /// When it was written, as in RFC 3339.
    pub written_at: String,
    /// Its keys.
    pub keys: Vec<String>,
    /// Those of them that no Kubernetes Secret can have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unfit_keys: Vec<String>,
    /// A number for the value of each key. Within one answer, equal values have the same.
    #[serde(default)]
    pub value_ids: BTreeMap<String, usize>,
    /// Its metadata.
    #[serde(default)]
    pub metadata: Metadata,
    /// When the secret was deleted with this content, if it is in the trash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deleted_at: Option<String>,
    /// When it is then erased, with all that are earlier.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<String>,
}

/// The paths that hold a secret, and that the caller may list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Listing {
    /// In byte order.
    #[serde(with = "super::values::paths")]
    #[schemars(with = "Vec<String>")]
    pub secrets: Vec<SecretPath>,
    /// How many they are.
    pub count: usize,
    /// What they all start with, if that was asked for.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub prefix: String,
    /// Whether paths may be missing, or listed although deleted.
    #[serde(default)]
    pub stale: bool,
    /// How many of the Go operator's secrets are left out, for their name or their size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfit: Option<usize>,
}

/// What a watch reports. It holds no value.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Event {
    /// A secret was created or changed.
    Written {
        /// Its path.
        #[serde(with = "super::values::path")]
        #[schemars(with = "String")]
        path: SecretPath,
    },
    /// A secret was deleted.
    Deleted {
        /// Its path.
        #[serde(with = "super::values::path")]
        #[schemars(with = "String")]
        path: SecretPath,
    },
    /// Any path may have changed, so read again what matters. Each watch begins with it.
    #[serde(other)]
    Resync,
}

impl Base64 {
    /// Each key of a secret, with its value.
    pub fn all_of(secret: &hsm_core::Secret) -> BTreeMap<String, Self> {
        secret.iter().map(|(key, value)| (key.into(), Self(value.clone()))).collect()
    }
}
