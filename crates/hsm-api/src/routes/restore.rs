//! Marking the set while a client restores a backup.

use axum::extract::State;
use hsm_core::{SecretPath, limits::RECORD_BYTES};
use serde_json::json;

use super::Shared;
use crate::{
    body::{Body, Object, malformed},
    envelope::{Answer, Failure, ok},
};

/// The id goes into the set's record, which should stay one object of any device.
const ID_BYTES: usize = 64;

fn sizes(body: &Object) -> Result<Vec<(SecretPath, u64)>, Failure> {
    let sizes = body.object("sizes")?;
    let size = |(path, bytes): (&str, &serde_json::value::RawValue)| {
        let bytes = bytes.get().parse().ok().filter(|it| *it <= 2 * RECORD_BYTES as u64)?;
        Some((SecretPath::from_stored(path).ok()?, bytes))
    };
    let sizes: Option<_> = sizes.iter().flat_map(Object::entries).map(size).collect();
    sizes.ok_or_else(|| malformed("sizes must give each path the bytes of its record"))
}

pub(super) async fn begin(State(api): State<Shared>, body: Body) -> Answer {
    let body = body.object()?;
    let is_id = |id: &String| {
        (1..=ID_BYTES).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
    };
    let id = body.text("id")?.filter(is_id).ok_or_else(|| {
        malformed(format!("the id of a restore has 1 to {ID_BYTES} letters and digits"))
    })?;
    let dry_run = body.flag("dryRun")?;
    let new_set = api.store.check_restore(sizes(&body)?).await?;
    if dry_run {
        let mark = api.store.last_report().await?.set.and_then(|set| set.restoring.clone());
        return ok("The restore can begin", json!({ "id": mark.unwrap_or(id), "newSet": new_set }));
    }
    let id = api.store.begin_restore(&id).await?;
    tracing::info!(id, new_set, "the set is marked as restoring");
    ok("The set is marked as restoring", json!({ "id": id, "newSet": new_set }))
}

pub(super) async fn end(State(api): State<Shared>) -> Answer {
    api.store.end_restore().await?;
    tracing::info!("the set is no longer marked as restoring");
    ok("The set is not marked as restoring", json!({ "restoring": false }))
}
