//! Changing secrets.

use std::collections::BTreeMap;

use axum::{extract::State, http::StatusCode};
use base64::{Engine, engine::general_purpose::STANDARD};
use hsm_core::{
    InvalidSecret, Metadata, Secret, SecretPath, SecretValue, Versioned,
    access::{Caller, Verb},
    limits::NAME_BYTES,
};
use hsm_store::{Condition, CopyState, Edit, Error, Patch, Written};
use serde_json::{Map, Value, json};

use super::{Shared, Who, forbidden, require, unescaped_slash};
use crate::{
    AUDIT,
    body::{Body, Object, PutBody, malformed, text_of},
    envelope::{Answer, Failure, success, tagged},
    extract::{Named, Precondition, parse_path},
};

/// The keys of `data` and `binaryData`, each with its value or null.
fn pairs(body: &Object) -> Result<BTreeMap<String, Option<SecretValue>>, Failure> {
    let mut pairs = BTreeMap::new();
    for (field, is_base64) in [("data", false), ("binaryData", true)] {
        for (key, value) in body.object(field)?.iter().flat_map(Object::entries) {
            let value = match text_of(key, value)?.map(SecretValue::from) {
                Some(text) if is_base64 => {
                    Some(STANDARD.decode(text.expose()).map(SecretValue::from).map_err(|_| {
                        malformed(format!(
                            "the value of {key:.253} in binaryData is not padded, standard base64"
                        ))
                    })?)
                }
                value => value,
            };
            if pairs.insert(key.to_owned(), value.clone()).is_some_and(|other| other != value) {
                return Err(
                    InvalidSecret::DuplicateKey(key.chars().take(NAME_BYTES).collect()).into()
                );
            }
        }
    }
    Ok(pairs)
}

/// Takes out the two labels that the server sets, and gives them as a version and a time.
fn take_server_labels(metadata: &mut Metadata) -> Option<(u64, u64)> {
    let version = metadata.labels.remove(Versioned::VERSION_LABEL);
    let time: jiff::Timestamp = metadata.labels.remove(Versioned::TIMESTAMP_LABEL)?.parse().ok()?;
    Some((version?.parse().ok()?, time.as_millisecond().try_into().ok()?))
}

/// An import brings back what was once stored, so it is held only to the limit of a record.
fn parse_put(caller: &Caller, path: &SecretPath, body: &Object) -> Result<Edit, Failure> {
    if body.field("data")?.is_none() && body.field("binaryData")?.is_none() {
        return Err(malformed(r#"the body has no data; send {"data":{"KEY":"VALUE"}}"#));
    }
    let pairs = pairs(body)?.into_iter().map(|(key, value)| (key, value.unwrap_or("".into())));
    let mut metadata = body.metadata()?.unwrap_or_default();
    let origin = take_server_labels(&mut metadata);
    if !body.flag("import")? {
        parse_path(path.as_str())?;
        return Ok(Edit::Put(Secret::new(pairs)?.with_metadata(metadata)?));
    }
    if !caller.may_ever(Verb::Administer) {
        return Err(forbidden(caller, "administer, as an import needs"));
    }
    let (version, written_at_ms) = origin
        .ok_or_else(|| malformed("an import needs the labels sync.version and sync.timestamp"))?;
    Ok(Edit::Import(
        Versioned::imported(
            Secret::from_stored(pairs.collect(), metadata)?,
            version,
            written_at_ms,
        )
        .into(),
    ))
}

fn report_written(status: StatusCode, path: &SecretPath, written: &Written) -> Answer {
    let current = written.secret.as_deref();
    let data = json!({
        "path": path.as_str(),
        "keys": current.map(|it| it.secret.iter().len()),
        "revision": current.map(|it| it.revision.to_string()),
        "changed": written.changed,
    });
    tagged(current.map(|it| it.revision), success(status, "The secret is written", data))
}

pub(super) async fn put(
    State(api): State<Shared>,
    caller: Who,
    Named(path, _): Named,
    Precondition(condition): Precondition,
    body: PutBody,
) -> Answer {
    let edit = parse_put(&caller, &path, &body.object()?)?;
    let written = api.store.write(&path, edit, condition).await?;
    report_written(StatusCode::CREATED, &path, &written)
}

pub(super) async fn patch(
    State(api): State<Shared>,
    Named(path, _): Named,
    Precondition(condition): Precondition,
    body: Body,
) -> Answer {
    let body = body.object()?;
    parse_path(path.as_str())?;
    let mut patch = Patch::default();
    for (key, value) in pairs(&body)? {
        patch = match value {
            Some(value) => patch.set(key, value),
            None => patch.remove(key),
        };
    }
    if let Some(mut metadata) = body.metadata()? {
        take_server_labels(&mut metadata);
        patch = patch.metadata(metadata);
    }
    if patch == Patch::default() {
        return Err(malformed(
            r#"the patch is empty; send {"data":{"SET":"VALUE","REMOVE":null}}"#,
        ));
    }
    let written = api.store.write(&path, Edit::Patch(patch), condition).await?;
    report_written(StatusCode::OK, &path, &written)
}

pub(super) async fn action(
    State(api): State<Shared>,
    caller: Who,
    Named(path, action): Named,
    Precondition(condition): Precondition,
    body: Body,
) -> Answer {
    let argument = |name| {
        let text = body.object()?.text(name)?;
        text.ok_or_else(|| {
            malformed(format!("the body has no {name:?}; send {{{name:?}:\"...\"}}"))
        })
    };
    match action.as_str() {
        "rollback" => {
            let revision = argument("revision")?.parse().map_err(malformed)?;
            let written = api.store.write(&path, Edit::Rollback(revision), condition).await?;
            report_written(StatusCode::OK, &path, &written)
        }
        "rename" if condition != Condition::Always => Err(Failure::bad_request(
            "invalid_condition",
            "a rename takes no condition; leave it out",
        )),
        "rename" => {
            let to = parse_path(&argument("to")?)?;
            for (verb, path) in [(Verb::Read, &path), (Verb::Delete, &path), (Verb::Write, &to)] {
                require(&caller, verb, path)?;
            }
            tracing::info!(target: AUDIT, caller = caller.name(), from = %path, %to, "rename");
            let written = api.store.rename(&path, &to).await.map_err(|error| match error {
                Error::ConditionFailed { .. } => {
                    let message = format!(
                        "{to} holds a secret already; delete it first, or choose another path"
                    );
                    Failure::new(StatusCode::CONFLICT, "already_exists", message)
                }
                error => error.into(),
            })?;
            report_written(StatusCode::OK, &to, &written)
        }
        _ => Err(unescaped_slash()),
    }
}

pub(super) async fn delete(
    State(api): State<Shared>,
    Named(path, _): Named,
    Precondition(condition): Precondition,
) -> Answer {
    api.store.write(&path, Edit::Delete, condition).await?;
    let (status, data) = device_results(&api, &path).await;
    Ok(success(status, "The secret is deleted", data))
}

pub(super) async fn delete_key(
    State(api): State<Shared>,
    caller: Who,
    Named(path, key): Named,
    Precondition(condition): Precondition,
) -> Answer {
    if let Ok(nested) = format!("{path}/{key}").parse::<SecretPath>()
        && caller.may(Verb::Delete, &nested)
        && api.store.get(&nested).await?.secret.is_some()
    {
        let message = format!(
            "{nested} is also a secret; to delete that, write each '/' as %2F, and to delete the \
             key, PATCH it to null"
        );
        return Err(Failure::new(StatusCode::CONFLICT, "ambiguous_path", message));
    }
    let written = api.store.write(&path, Edit::DeleteKey(key.clone()), condition).await?;
    let (status, mut data) = device_results(&api, &path).await;
    data["key"] = key.into();
    tagged(written.secret.map(|it| it.revision), success(status, "The key is deleted", data))
}

/// The change is acknowledged by now. This says which members have yet to catch up with it.
async fn device_results(api: &Shared, path: &SecretPath) -> (StatusCode, Value) {
    let (mut results, mut warnings) = (Map::new(), Vec::new());
    for (device, state) in api.store.copies(path).await.unwrap_or_default() {
        let error = match state {
            CopyState::Current => "",
            CopyState::Away => "it does not answer, and catches up when it returns",
            _ => "it has not caught up yet",
        };
        warnings.extend((!error.is_empty()).then(|| format!("device {device}: {error}")));
        results.insert(device, json!({ "success": error.is_empty(), "error": error }));
    }
    let mut data =
        json!({ "path": path.as_str(), "devices": results.len(), "deviceResults": results });
    if warnings.is_empty() {
        return (StatusCode::OK, data);
    }
    data["warnings"] = warnings.into();
    (StatusCode::PARTIAL_CONTENT, data)
}
