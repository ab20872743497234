//! Logging in.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Text;

/// Asks for a token of this API.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Login {
    /// A token that Kubernetes accepts.
    pub k8s_token: Text,
}

/// A token of this API.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Session {
    /// It goes into the header `Authorization`, after `Bearer`.
    pub token: Text,
    /// When it ends, as in RFC 3339.
    pub expires_at: String,
    /// Always `Bearer`.
    pub token_type: String,
}

/// The end of a login.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LoggedOut {
    /// False for the operator's static token, which stays valid.
    pub revoked: bool,
}

/// Who is calling, and what they may do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Caller {
    /// As the audit log shows it.
    pub name: String,
    /// All of its rights.
    pub rights: Vec<Right>,
}

/// A verb on some paths.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Right {
    /// One of read, list, write, delete, administer and approve.
    pub verb: String,
    /// A pattern of whole segments: `*` stands for any one, and a final `**` for one or more.
    pub paths: String,
}

/// The name and version of the API.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct About {
    /// Its name.
    pub service: String,
    /// The version of its routes.
    pub version: String,
    /// Always `mirror`.
    pub mode: String,
    /// The product and its version.
    pub description: String,
}
