//! A secret's metadata, and the two labels in which its version and time travel.

use std::collections::BTreeMap;

use hsm_core::Versioned;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::Error};

use super::Entries;

/// What a user says about a secret. It is shown where values are not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Metadata {
    /// What the secret is for.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub description: String,
    /// Free labels.
    #[serde(default, deserialize_with = "labels")]
    pub labels: BTreeMap<String, String>,
    /// The format of the values, such as `json`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub format: String,
    /// The kind of the values, such as `pem`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub data_type: String,
    /// When the user says that it was made.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub created_at: String,
    /// Where it came from.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub source: String,
}

fn labels<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, String>, D::Error> {
    let mut labels = BTreeMap::new();
    for (name, value) in Entries::<Option<String>>::deserialize(from)?.0 {
        let value = value.unwrap_or_default();
        if labels.insert(name.clone(), value.clone()).is_some_and(|other| other != value) {
            return Err(Error::custom(format!("has the label {name:?} twice; keep one")));
        }
    }
    Ok(labels)
}

impl Metadata {
    /// The metadata of stored content, with its version and its time among the labels.
    pub fn of(content: &Versioned) -> Self {
        let mut labels = content.labels();
        labels.insert(Versioned::TIMESTAMP_LABEL.into(), Self::time_of(content));
        Self { labels, ..content.secret.metadata().into() }
    }

    /// When content was written, in whole seconds.
    pub fn time_of(content: &Versioned) -> String {
        format!("{:.0}", Timestamp::try_from(content.written_at()).unwrap_or_default())
    }

    /// The user's own metadata; and the version and the Unix time in milliseconds, if both are there.
    pub fn split(mut self) -> (hsm_core::Metadata, Option<(u64, u64)>) {
        let version = self.labels.remove(Versioned::VERSION_LABEL).and_then(|it| it.parse().ok());
        let time = self
            .labels
            .remove(Versioned::TIMESTAMP_LABEL)
            .and_then(|text| text.parse::<Timestamp>().ok()?.as_millisecond().try_into().ok());
        let mut metadata = hsm_core::Metadata::default();
        metadata.description = self.description;
        metadata.labels = self.labels;
        metadata.format = self.format;
        metadata.data_type = self.data_type;
        metadata.created_at = self.created_at;
        metadata.source = self.source;
        (metadata, version.zip(time))
    }
}

impl From<&hsm_core::Metadata> for Metadata {
    fn from(metadata: &hsm_core::Metadata) -> Self {
        let hsm_core::Metadata {
            description, labels, format, data_type, created_at, source, ..
        } = metadata.clone();
        Self { description, labels, format, data_type, created_at, source }
    }
}
