//! Changing secrets.

use std::collections::BTreeMap;

use axum::{extract::State, http::StatusCode};
use hsm_core::{
    InvalidSecret, Secret, SecretPath, SecretValue,
    limits::{KEYS, NAME_BYTES},
};
use hsm_store::{Condition, CopyState, Edit, Error, Patch, Written};
use serde_json::{Map, Value, json};

use super::{Shared, unescaped_slash};
use crate::{
    body::{Body, Object, malformed, text_of},
    envelope::{Answer, Failure, success, tagged},
    extract::{Named, Precondition, parse_path},
};

/// The keys of `data`, each with its value or null.
fn pairs(data: &Object) -> Result<BTreeMap<String, Option<SecretValue>>, Failure> {
    let mut pairs = BTreeMap::new();
    for (key, value) in data.entries() {
        if key.len() > NAME_BYTES {
            return Err(InvalidSecret::KeyTooLong(key.len()).into());
        }
        let value = text_of(key, value)?.map(SecretValue::from);
        if pairs.insert(key.to_owned(), value.clone()).is_some_and(|other| other != value) {
            return Err(InvalidSecret::DuplicateKey(key.into()).into());
        }
        // A patch may remove as many keys as it sets.
        if pairs.len() > 2 * KEYS {
            return Err(InvalidSecret::TooManyKeys.into());
        }
    }
    Ok(pairs)
}

fn report_written(status: StatusCode, path: &SecretPath, written: &Written) -> Answer {
    let current = written.secret.as_deref();
    tracing::debug!(%path, changed = written.changed, "a secret was written");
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
    Named(path, _): Named,
    Precondition(condition): Precondition,
    body: Body,
) -> Answer {
    let secret = {
        let body = body.object()?;
        let data = body.object("data")?;
        let data = data
            .ok_or_else(|| malformed(r#"the body has no data; send {"data":{"KEY":"VALUE"}}"#))?;
        let pairs = pairs(&data)?.into_iter().map(|(key, value)| (key, value.unwrap_or("".into())));
        Secret::new(pairs)?.with_metadata(body.metadata()?.unwrap_or_default())?
    };
    let written = api.store.write(&path, Edit::Put(secret), condition).await?;
    report_written(StatusCode::CREATED, &path, &written)
}

pub(super) async fn patch(
    State(api): State<Shared>,
    Named(path, _): Named,
    Precondition(condition): Precondition,
    body: Body,
) -> Answer {
    let body = body.object()?;
    let mut patch = Patch::default();
    for (key, value) in body.object("data")?.as_ref().map(pairs).transpose()?.unwrap_or_default() {
        patch = match value {
            Some(value) => patch.set(key, value),
            None => patch.remove(key),
        };
    }
    if let Some(metadata) = body.metadata()? {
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
    tracing::debug!(%path, "a secret was deleted");
    let (status, data) = device_results(&api, &path).await;
    Ok(success(status, "The secret is deleted", data))
}

pub(super) async fn delete_key(
    State(api): State<Shared>,
    Named(path, key): Named,
    Precondition(condition): Precondition,
) -> Answer {
    if let Ok(nested) = format!("{path}/{key}").parse::<SecretPath>()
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
