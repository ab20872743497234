//! Taking changes back, and erasing for good.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Revision;

/// The deleted secrets that can be brought back, of the paths that the caller may list and read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Trash {
    /// By their paths, and the last delete of each first.
    pub secrets: Vec<TrashEntry>,
    /// Whether some may be missing, or be gone.
    #[serde(default)]
    pub stale: bool,
}

/// A deleted secret, without its values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TrashEntry {
    /// Its path.
    pub path: String,
    /// The revision that was deleted.
    pub revision: Revision,
    /// The version of that.
    pub version: u64,
    /// Its keys.
    pub keys: Vec<String>,
    /// When it was deleted, as in RFC 3339.
    pub deleted_at: String,
    /// When it is erased, unless its room is needed before.
    pub expires_at: String,
    /// Whether the path holds another secret now.
    pub replaced: bool,
}

/// Asks for a deleted secret to be brought back. What the path holds meanwhile becomes history.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Undelete {
    /// From the trash. By default the one that was deleted last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
}

/// Asks for one key to get an earlier value again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RollbackKey {
    /// From the secret's history.
    pub revision: Revision,
    /// A key of that revision.
    pub key: String,
}

/// What to erase for good. Give exactly one field.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Destroy {
    /// The secret, its history and its trash.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub everything: bool,
    /// What the path has in the trash, and not what was written since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
    /// One revision, which must not be the current one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
}

/// An acknowledged erasure.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Destroyed {
    /// The path.
    pub path: String,
    /// Whether there was anything to erase.
    pub changed: bool,
    /// A sentence for each member that still has it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl Destroy {
    /// The secret, its history and its trash.
    pub fn everything() -> Self {
        Self { everything: true, ..Self::default() }
    }

    /// What the path has in the trash.
    pub fn deleted() -> Self {
        Self { deleted: true, ..Self::default() }
    }

    /// One revision.
    pub fn revision(revision: Revision) -> Self {
        Self { revision: Some(revision), ..Self::default() }
    }
}
