//! What the CSI plugin gets. It is no part of the public API.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Base64, Revision};

/// A secret, for a pod's files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Reading {
    /// Its keys and values.
    pub data: BTreeMap<String, Base64>,
    /// `None` in the Go operator's layout, whose revisions have no order.
    pub revision: Option<Revision>,
    /// Whether a newer write or a delete may be out of sight.
    pub stale: bool,
    /// Shown to the operator, it says whether this reading is outdated.
    pub ticket: String,
}
