//! Marking the set while a client restores a backup.

use axum::extract::State;
use hsm_client::wire::{BeginRestore, Entries, RestoreBegun, RestoreEnded};
use hsm_core::{SecretPath, limits::RECORD_BYTES};
use hsm_store::SetChange;

use super::{Shared, set::patterns};
use crate::{
    body::{Body, malformed},
    envelope::{Answer, Failure, fill, ok},
};

/// The id goes into the set's record, which should stay one object of any device.
const ID_BYTES: usize = 64;

fn sizes(given: Option<Entries<u64>>) -> Result<Vec<(SecretPath, u64)>, Failure> {
    let size = |(path, bytes): (String, u64)| {
        SecretPath::from_stored(&path).ok().zip((bytes <= 2 * RECORD_BYTES as u64).then_some(bytes))
    };
    let sizes: Option<_> = given.unwrap_or_default().0.into_iter().map(size).collect();
    sizes.ok_or_else(|| malformed("sizes must give each path the bytes of its record"))
}

pub(super) async fn begin(State(api): State<Shared>, body: Body) -> Answer {
    let BeginRestore { id, sizes: given, annex, dry_run, .. } = body.parse()?;
    if !(1..=ID_BYTES).contains(&id.len()) || !id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err(malformed(format!(
            "the id of a restore has 1 to {ID_BYTES} letters and digits"
        )));
    }
    let mut annex = patterns(&annex)?;
    let new_set = api.store.check_restore(sizes(given)?, annex.clone()).await?;
    if dry_run {
        let mark = api.store.last_report().await?.set.and_then(|set| set.restoring.clone());
        return ok(
            "The restore can begin",
            fill!(RestoreBegun { id: mark.unwrap_or(id), new_set }),
        );
    }
    let id = api.store.begin_restore(&id).await?;
    tracing::info!(id, new_set, "the set is marked as restoring");
    if !annex.is_empty() {
        annex.extend(api.store.report().await?.set.iter().flat_map(|set| set.annex.clone()));
        api.store.configure(SetChange::Annex(annex)).await?;
    }
    ok("The set is marked as restoring", fill!(RestoreBegun { id, new_set }))
}

pub(super) async fn end(State(api): State<Shared>) -> Answer {
    api.store.end_restore().await?;
    tracing::info!("the set is no longer marked as restoring");
    ok("The set is not marked as restoring", RestoreEnded::default())
}
