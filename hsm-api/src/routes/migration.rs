//! Migrating from the Go operator's layout.

use std::time::Duration;

use axum::extract::State;
use hsm_core::SecretPath;
use serde_json::json;

use super::Shared;
use crate::envelope::{Answer, ok};

/// Short, so that a client can show progress.
const EFFORT: Duration = Duration::from_secs(2);

pub(super) async fn plan(State(api): State<Shared>) -> Answer {
    let plan = api.store.migration_plan().await?;
    let notes = plan.notes.iter().map(|(name, note)| json!({ "name": name, "note": note }));
    let data = json!({
        "needed": plan.needed,
        "secrets": plan.paths.iter().map(SecretPath::as_str).collect::<Vec<_>>(),
        "notes": notes.collect::<Vec<_>>(),
        "blockers": plan.blockers,
    });
    ok("This is what a migration would do", data)
}

pub(super) async fn advance(State(api): State<Shared>) -> Answer {
    let remaining = api.store.migrate(EFFORT).await?;
    let message =
        if remaining.is_some() { "Send this again to go on" } else { "Nothing is left to migrate" };
    ok(message, json!({ "done": remaining.is_none(), "remaining": remaining.unwrap_or(0) }))
}
