//! Reading and listing secrets.

use std::collections::BTreeMap;

use axum::{extract::State, http::StatusCode};
use base64::{display::Base64Display, engine::general_purpose::STANDARD};
use hsm_core::{Metadata, Secret, SecretPath, SecretValue, Versioned, access::Verb};
use jiff::Timestamp;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{Shared, Who, unescaped_slash};
use crate::{
    envelope::{Answer, Failure, ok, tagged},
    extract::{Named, Options},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SecretData<'a> {
    path: &'a str,
    #[serde(serialize_with = "in_base64")]
    data: &'a Secret,
    metadata: Described<'a>,
    checksum: String,
    device_count: usize,
    revision: String,
    stale: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Described<'a> {
    labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "str::is_empty")]
    description: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    format: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    data_type: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    created_at: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    source: &'a str,
}

impl<'a> Described<'a> {
    pub(super) fn unlabelled(metadata: &'a Metadata) -> Self {
        let Metadata { description, format, data_type, created_at, source, .. } = metadata;
        Self { labels: BTreeMap::new(), description, format, data_type, created_at, source }
    }
}

/// Encodes straight into the answer, leaving no copy of a value behind.
pub(super) fn in_base64<S: Serializer>(secret: &&Secret, serializer: S) -> Result<S::Ok, S::Error> {
    struct Encoded<'a>(&'a SecretValue);
    impl Serialize for Encoded<'_> {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_str(&Base64Display::new(self.0.expose(), &STANDARD))
        }
    }
    serializer.collect_map(secret.iter().map(|(key, value)| (key, Encoded(value))))
}

pub(super) fn not_found(code: &'static str, path: &SecretPath) -> Failure {
    Failure::new(StatusCode::NOT_FOUND, code, format!("there is no secret at {path}"))
}

pub(super) async fn list(State(api): State<Shared>, caller: Who, options: Options) -> Answer {
    let listing = api.store.list_with(&options.prefix, options.staleness()).await?;
    let paths = listing.paths.iter().filter(|path| caller.may(Verb::List, path));
    let paths: Vec<_> = paths.map(SecretPath::as_str).collect();
    let mut data = json!({ "count": paths.len(), "secrets": paths, "stale": listing.stale });
    if listing.unfit > 0 {
        data["unfit"] = listing.unfit.into();
    }
    if !options.prefix.is_empty() {
        data["prefix"] = options.prefix.into();
    }
    ok("These are the secrets", data)
}

pub(super) async fn secret(
    State(api): State<Shared>,
    Named(path, _): Named,
    options: Options,
) -> Answer {
    let found = api.store.get_with(&path, options.staleness()).await?;
    let current = found.secret.ok_or_else(|| not_found("secret_not_found", &path))?;
    let data = SecretData {
        path: path.as_str(),
        data: &current.secret,
        metadata: metadata(&current),
        checksum: current.secret.checksum(),
        device_count: found.copies,
        revision: current.revision.to_string(),
        stale: found.stale,
    };
    tagged(Some(current.revision), ok("This is the secret", data)?)
}

pub(super) async fn aspect(
    State(api): State<Shared>,
    Named(path, aspect): Named,
    options: Options,
) -> Answer {
    let (code, describe): (_, fn(&Versioned) -> Value) = match aspect.as_str() {
        "metadata" => ("metadata_not_found", |current| json!(metadata(current))),
        "checksum" => ("checksum_not_found", |current| current.secret.checksum().into()),
        "history" => ("secret_not_found", history),
        _ => return Err(unescaped_slash()),
    };
    let found = api.store.get_with(&path, options.staleness()).await?;
    let current = found.secret.ok_or_else(|| not_found(code, &path))?;
    let data = json!({ "path": path.as_str(), &aspect: describe(&current), "stale": found.stale });
    tagged(Some(current.revision), ok(&format!("This is the secret's {aspect}"), data)?)
}

fn written_at(versioned: &Versioned) -> String {
    format!("{:.0}", Timestamp::try_from(versioned.written_at()).unwrap_or_default())
}

fn metadata(current: &Versioned) -> Described<'_> {
    let mut labels = current.labels();
    labels.insert(Versioned::TIMESTAMP_LABEL.into(), written_at(current));
    Described { labels, ..Described::unlabelled(current.secret.metadata()) }
}

fn history(current: &Versioned) -> Value {
    let describe = |kept: &Versioned| {
        json!({
            "revision": kept.revision.to_string(),
            "version": kept.version,
            "writtenAt": written_at(kept),
            "keys": kept.secret.iter().map(|(key, _)| key).collect::<Vec<_>>(),
        })
    };
    std::iter::once(current).chain(&current.history).map(describe).collect()
}
