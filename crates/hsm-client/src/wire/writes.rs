//! Changing secrets.

use std::collections::BTreeMap;

use hsm_core::{Secret, SecretValue, Versioned};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Base64, Entries, Metadata, Revision, Text};

/// A whole secret. It needs `data` or `binaryData`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Put {
    /// Keys whose values are text. Null is the empty value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Entries<Option<Text>>>,
    /// Keys with any values.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub binary_data: Option<Entries<Option<Base64>>>,
    /// Its metadata.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Metadata>,
    /// Keep the version and the time that the labels `sync.version` and `sync.timestamp` give. It takes an administrator.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub import: bool,
}

/// Keys to set and to remove. The others stay.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Patch {
    /// Keys whose values are text. Null removes one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Entries<Option<Text>>>,
    /// Keys with any values. Null removes one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub binary_data: Option<Entries<Option<Base64>>>,
    /// Replaces all of the metadata.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Metadata>,
}

/// Asks for an earlier content to be written again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Rollback {
    /// From the secret's history.
    pub revision: Revision,
}

/// Asks for a secret to be moved.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Rename {
    /// A path that holds no secret.
    pub to: String,
    /// It may hold one, which goes to the trash. That takes the right to delete it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replace: bool,
}

/// An acknowledged write.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Written {
    /// The path that was written.
    pub path: String,
    /// How many keys it holds now.
    pub keys: usize,
    /// Names what it holds now.
    pub revision: Revision,
    /// Whether that differs from what it held.
    pub changed: bool,
    /// A sentence if what it held is not kept, though the set's settings would keep it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// An acknowledged delete, and the members that have yet to catch up with it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Deleted {
    /// The secret's path.
    pub path: String,
    /// The key, if only that was deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// How many members there are.
    pub devices: usize,
    /// Each member, by its name.
    pub device_results: BTreeMap<String, DeviceResult>,
    /// Until when the secret can be brought back, if it is in the trash now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<String>,
    /// A sentence for each that is behind, and one if the secret did not fit the trash.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// How one device has fared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct DeviceResult {
    /// Whether it has done it, or is doing it.
    pub success: bool,
    /// Why not; or empty.
    pub error: String,
}

impl Patch {
    /// Gives a key this value.
    #[must_use]
    pub fn set(mut self, key: impl Into<String>, value: impl Into<SecretValue>) -> Self {
        let value = value.into();
        // Escaped control characters would take more room than base64.
        let is_compact = |text: &&str| {
            let escaped = text.bytes().filter(|byte| *byte < 32 || b"\"\\".contains(byte));
            text.len() < 4096 || escaped.count() < text.len() / 16
        };
        match str::from_utf8(value.expose()).ok().filter(is_compact) {
            Some(text) => self.data.get_or_insert_default().0.push((key.into(), Some(text.into()))),
            None => {
                self.binary_data.get_or_insert_default().0.push((key.into(), Some(Base64(value))))
            }
        }
        self
    }

    /// Removes a key.
    #[must_use]
    pub fn remove(mut self, key: impl Into<String>) -> Self {
        self.data.get_or_insert_default().0.push((key.into(), None));
        self
    }

    /// Sets each key of a secret, and leaves the metadata.
    pub fn keys_of(secret: &Secret) -> Self {
        secret.iter().fold(Self::default(), |patch, (key, value)| patch.set(key, value.clone()))
    }
}

impl Put {
    /// Content that was once stored, with its version and its time.
    pub fn import(content: &Versioned) -> Self {
        // As text, one byte could take six, and the largest record would not fit a request.
        let values = Base64::all_of(&content.secret).into_iter().map(|(key, it)| (key, Some(it)));
        let mut metadata = Metadata::of(content);
        let exact_time = Timestamp::try_from(content.written_at()).unwrap_or_default();
        metadata.labels.insert(Versioned::TIMESTAMP_LABEL.into(), exact_time.to_string());
        let binary_data = Some(Entries(values.collect()));
        Self { data: None, binary_data, metadata: Some(metadata), import: true }
    }
}

impl From<&Secret> for Put {
    fn from(secret: &Secret) -> Self {
        let Patch { data, binary_data, .. } = Patch::keys_of(secret);
        Self { data, binary_data, metadata: Some(secret.metadata().into()), import: false }
    }
}

impl DeviceResult {
    /// A success, unless there is an error.
    pub fn new(error: Option<String>) -> Self {
        Self { success: error.is_none(), error: error.unwrap_or_default() }
    }
}
