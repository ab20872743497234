//! Taking changes back, and erasing for good.

use axum::extract::State;
use hsm_client::wire::{Destroy, Destroyed, Rollback, RollbackKey, Undelete};
use hsm_core::Revision;
use hsm_store::Edit;

use super::{Shared, Who, writes::device_results};
use crate::{
    AUDIT,
    body::{Body, malformed},
    envelope::{Answer, Failure, fill, success},
    extract::{Named, Precondition},
};

pub(super) fn parse_revision(text: &str) -> Result<Revision, Failure> {
    text.parse().map_err(malformed)
}

/// The edit that the last segment of a route asks for, if it is one of these.
pub(super) fn edit_of(action: &str, body: &Body) -> Result<Option<Edit>, Failure> {
    Ok(Some(match action {
        "rollback" => Edit::Rollback(parse_revision(body.parse::<Rollback>()?.revision.as_str())?),
        "rollback-key" => {
            let RollbackKey { revision, key, .. } = body.parse()?;
            Edit::RollbackKey(parse_revision(revision.as_str())?, key)
        }
        "undelete" => {
            let Undelete { revision, .. } = body.parse_or_default()?;
            Edit::Undelete(revision.map(|it| parse_revision(it.as_str())).transpose()?)
        }
        _ => return Ok(None),
    }))
}

pub(super) async fn destroy(
    State(api): State<Shared>,
    caller: Who,
    Named(path, _): Named,
    Precondition(condition): Precondition,
    body: Body,
) -> Answer {
    let Destroy { everything, deleted, revision, .. } = body.parse_or_default()?;
    let edit = match (everything, deleted, revision) {
        (true, false, None) => Edit::Destroy,
        (false, true, None) => Edit::DestroyDeleted,
        (false, false, Some(revision)) => Edit::DestroyRevision(parse_revision(revision.as_str())?),
        _ => {
            let choices =
                r#"send one of {"everything":true}, {"deleted":true} and {"revision":"..."}"#;
            return Err(malformed(choices));
        }
    };
    tracing::info!(target: AUDIT, caller = caller.name(), %path, ?edit, "destroy");
    let changed = api.store.write(&path, edit, condition).await?.changed;
    let (status, results) = device_results(&api, &path).await;
    let destroyed = fill!(Destroyed { path: results.path, changed, warnings: results.warnings });
    Ok(success(status, "It is erased", destroyed))
}
