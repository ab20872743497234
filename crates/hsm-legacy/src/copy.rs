//! What one device holds under one name.

use std::collections::BTreeMap;

use hsm_core::{LegacyObject, Metadata, SecretValue, Versioned};
use jiff::Timestamp;
use serde::Deserialize;

#[derive(Clone, Default)]
pub(crate) struct DeviceCopy {
    /// Empty if it is deleted.
    pub(crate) data: BTreeMap<String, SecretValue>,
    pub(crate) deleted: bool,
    pub(crate) has_metadata: bool,
    /// Whether the Go mirror made it.
    pub(crate) mirrored: bool,
    pub(crate) metadata: Metadata,
    pub(crate) version: u64,
    pub(crate) written_at_ms: u64,
    pub(crate) notes: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredMetadata {
    description: String,
    labels: BTreeMap<String, String>,
    format: String,
    data_type: String,
    created_at: String,
    source: String,
}

impl StoredMetadata {
    fn parse(value: &SecretValue) -> Option<Self> {
        serde_json::from_slice(value.expose())
            .ok()
            .filter(|_| value.expose().trim_ascii_start().starts_with(b"{"))
    }

    fn version(&self) -> u64 {
        self.labels.get(Versioned::VERSION_LABEL).and_then(|text| text.parse().ok()).unwrap_or(0)
    }
}

impl DeviceCopy {
    /// `None` if the device has no trace of the name.
    pub(crate) fn parse(objects: &[&LegacyObject]) -> Option<Self> {
        let (mut copy, mut metadata, mut keys) = (Self::default(), Vec::new(), Vec::new());
        for object in objects {
            match (object.split_label().1, &object.value) {
                (Some(rest), _) if rest.ends_with("/_metadata") => {}
                (_, None) => copy
                    .notes
                    .push(format!("the object {:?} can't be read, and is left out", object.label)),
                (Some("_metadata"), Some(value)) => match StoredMetadata::parse(value) {
                    Some(parsed) => metadata.push(parsed),
                    // A user's own key of that name. It is no metadata, but may be the only copy.
                    None => keys.push((Some("_metadata.kept"), value)),
                },
                (rest, Some(value)) => keys.push((rest, value)),
            }
        }
        // The bare object first, and the rest by value, so that every device picks the same.
        keys.sort_by_key(|(rest, value)| (*rest, value.expose()));
        for (rest, value) in keys {
            copy.add_key(rest.filter(|rest| !rest.is_empty()).unwrap_or("data"), value);
        }
        if let Some(newest) = metadata.into_iter().max_by_key(StoredMetadata::version) {
            copy.add_metadata(newest);
        }
        (!objects.is_empty()).then_some(copy)
    }

    fn add_key(&mut self, key: &str, value: &SecretValue) {
        let mut free = key.to_owned();
        while self.data.get(&free).is_some_and(|other| other != value) {
            free.push_str(".other");
        }
        if free != key {
            self.notes.push(format!("the key {key:?} has two values, and nothing tells which is newer; one is kept as {free:?}"));
        }
        if key.starts_with(['-', '_']) && key.contains('/') {
            self.notes
                .push(format!("the key {key:?} may be the last copy of a key of another secret"));
        }
        self.data.insert(free, value.clone());
    }

    fn add_metadata(&mut self, mut stored: StoredMetadata) {
        self.has_metadata = true;
        self.version = stored.version();
        self.mirrored = stored.labels.contains_key("sync.source");
        self.deleted = stored.labels.remove("sync.deleted").is_some_and(|value| value == "true");
        stored.labels.remove(Versioned::VERSION_LABEL);
        let time = stored
            .labels
            .remove(Versioned::TIMESTAMP_LABEL)
            .and_then(|text| text.parse::<Timestamp>().ok());
        self.written_at_ms =
            time.and_then(|time| time.as_millisecond().try_into().ok()).unwrap_or(0);
        if self.deleted {
            self.data.clear();
        }
        self.metadata.description = stored.description;
        self.metadata.labels = stored.labels;
        self.metadata.format = stored.format;
        self.metadata.data_type = stored.data_type;
        self.metadata.created_at = stored.created_at;
        self.metadata.source = stored.source;
    }

    pub(crate) fn describe(&self) -> String {
        let time = Timestamp::from_millisecond(self.written_at_ms.try_into().unwrap_or(0))
            .unwrap_or_default();
        match (self.deleted, self.has_metadata) {
            (true, _) => format!("a deletion of {time}"),
            (_, true) => {
                format!("version {} of {time} with {} keys", self.version, self.data.len())
            }
            _ => format!("a copy with no metadata and {} keys", self.data.len()),
        }
    }
}
