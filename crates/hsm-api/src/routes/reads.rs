//! Reading and listing secrets.

use axum::{extract::State, http::StatusCode};
use hsm_client::wire::{
    Base64, Code, Listing, Metadata, SecretChecksum, SecretData, SecretMetadata,
};
use hsm_core::{SecretPath, Versioned, access::Verb};
use hsm_store::Found;

use super::{Shared, Who, revisions, unescaped_slash};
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
    let current = found.secret.as_ref().ok_or_else(|| not_found(Code::SecretNotFound, &path))?;
    let data = secret_data(&path, current, &found);
    tagged(Some(current.revision), ok("This is the secret", data)?)
}

pub(super) fn secret_data(path: &SecretPath, content: &Versioned, found: &Found) -> SecretData {
    fill!(SecretData {
        path: path.to_string(),
        data: Base64::all_of(&content.secret),
        metadata: Metadata::of(content),
        checksum: content.secret.checksum(),
        device_count: found.copies,
        revision: content.revision.into(),
        stale: found.stale,
    })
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
    let current = found.secret.as_ref().ok_or_else(|| not_found(if_absent, &path))?;
    let (path, stale) = (path.to_string(), found.stale);
    let message = &format!("This is the secret's {aspect}");
    let answer = match aspect.as_str() {
        "metadata" => {
            ok(message, fill!(SecretMetadata { path, metadata: Metadata::of(current), stale }))
        }
        "checksum" => {
            ok(message, fill!(SecretChecksum { path, checksum: current.secret.checksum(), stale }))
        }
        _ => ok(message, revisions::history(path, &found)),
    };
    tagged(Some(current.revision), answer?)
}
