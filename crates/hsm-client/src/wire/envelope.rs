//! The JSON around every answer, and the query of any request.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Code;

/// The answer to a request that has succeeded.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[schemars(rename = "{T}Answer")]
#[non_exhaustive]
pub struct Success<T> {
    /// Always true.
    pub success: bool,
    /// What was done, for people.
    pub message: String,
    /// What was asked for.
    pub data: T,
}

/// The answer to a request that was refused.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Failure {
    /// Always false.
    pub success: bool,
    /// Why.
    pub error: Refusal,
}

/// Why a request was refused. It names keys and causes, and never a value.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema, thiserror::Error,
)]
#[error("API error ({code}): {message}")]
#[non_exhaustive]
pub struct Refusal {
    /// The cause, for programs.
    pub code: Code,
    /// The cause and the way out, for people.
    pub message: String,
    /// More about it, for some codes.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub details: Map<String, Value>,
}

/// The parameters that a route may take after its `?`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Query {
    /// Only the paths that start with this text.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub prefix: String,
    /// Whether an answer will do that can't be proven current. By default only in a set of two, or under the policy `any`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stale: Option<bool>,
    /// The devices are gone for good.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lost: bool,
    /// The body is an import, which may be past the usual limit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub import: bool,
}

impl<T> Success<T> {
    /// An answer that holds this.
    pub fn new(message: impl Into<String>, data: T) -> Self {
        Self { success: true, message: message.into(), data }
    }
}

impl Refusal {
    /// One with no details.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), details: Map::new() }
    }
}

impl From<Refusal> for Failure {
    fn from(error: Refusal) -> Self {
        Self { success: false, error }
    }
}
