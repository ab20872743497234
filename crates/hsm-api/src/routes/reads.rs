//! Reading and listing secrets.

use axum::{extract::State, http::StatusCode};
use hsm_client::wire::{
    Base64, Code, History, HistoryEntry, Listing, Metadata, SecretChecksum, SecretData,
    SecretMetadata,
};
use hsm_core::{SecretPath, Versioned, access::Verb, is_secret_key};

use super::{Shared, Who, unescaped_slash};
use crate::{
    envelope::{Answer, Failure, fill, ok, tagged},
    extract::{Named, Options},
};

pub(super) fn not_found(code: Code, path: &SecretPath) -> Failure {
    Failure::new(StatusCode::NOT_FOUND, code, format!("there is no secret at {path}"))
}

pub(super) async fn list(State(api): State<Shared>, caller: Who, options: Options) -> Answer {
    let mut found = api.store.list_with(&options.0.prefix, options.staleness()).await?;
    found.paths.retain(|path| caller.may(Verb::List, path));
    let listing = fill!(Listing {
        count: found.paths.len(),
        secrets: found.paths,
        prefix: options.0.prefix,
        stale: found.stale,
        unfit: (found.unfit > 0).then_some(found.unfit),
    });
    ok("These are the secrets", listing)
}

pub(super) async fn secret(
    State(api): State<Shared>,
    Named(path, _): Named,
    options: Options,
) -> Answer {
    let found = api.store.get_with(&path, options.staleness()).await?;
    let current = found.secret.ok_or_else(|| not_found(Code::SecretNotFound, &path))?;
    let data = fill!(SecretData {
        path: path.to_string(),
        data: Base64::all_of(&current.secret),
        metadata: Metadata::of(&current),
        checksum: current.secret.checksum(),
        device_count: found.copies,
        revision: current.revision.into(),
        stale: found.stale,
    });
    tagged(Some(current.revision), ok("This is the secret", data)?)
}

pub(super) async fn aspect(
    State(api): State<Shared>,
    Named(path, aspect): Named,
    options: Options,
) -> Answer {
    let if_absent = match aspect.as_str() {
        "metadata" => Code::MetadataNotFound,
        "checksum" => Code::ChecksumNotFound,
        "history" => Code::SecretNotFound,
        _ => return Err(unescaped_slash()),
    };
    let found = api.store.get_with(&path, options.staleness()).await?;
    let current = found.secret.ok_or_else(|| not_found(if_absent, &path))?;
    let (path, stale) = (path.to_string(), found.stale);
    let message = &format!("This is the secret's {aspect}");
    let answer = match aspect.as_str() {
        "metadata" => {
            ok(message, fill!(SecretMetadata { path, metadata: Metadata::of(&current), stale }))
        }
        "checksum" => {
            ok(message, fill!(SecretChecksum { path, checksum: current.secret.checksum(), stale }))
        }
        _ => ok(message, fill!(History { path, history: history(&current), stale })),
    };
    tagged(Some(current.revision), answer?)
}

fn history(current: &Versioned) -> Vec<HistoryEntry> {
    let describe = |kept: &Versioned| {
        let keys = || kept.secret.iter().map(|(key, _)| key.to_owned());
        fill!(HistoryEntry {
            revision: kept.revision.into(),
            version: kept.version,
            written_at: Metadata::time_of(kept),
            keys: keys().collect(),
            unfit_keys: keys().filter(|key| !is_secret_key(key)).collect(),
        })
    };
    std::iter::once(current).chain(&current.history).map(describe).collect()
}
