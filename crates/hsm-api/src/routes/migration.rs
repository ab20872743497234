//! Migrating from the Go operator's layout.

use std::{collections::BTreeMap, time::Duration};

use axum::extract::State;
use hsm_core::SecretPath;
use serde_json::json;

use super::Shared;
use crate::{
    body::{Body, text_of},
    envelope::{Answer, Failure, ok},
};

/// Short, so that a client can show progress.
const EFFORT: Duration = Duration::from_secs(2);

pub(super) async fn plan(State(api): State<Shared>) -> Answer {
    let plan = api.store.migration_plan().await?;
    let notes = plan.notes.iter().map(|(name, note)| json!({ "name": name, "note": note }));
    let devices = plan.devices.iter().map(
        |device| json!({ "name": device.name, "serial": device.serial, "secrets": device.secrets }),
    );
    let data = json!({
        "needed": plan.needed,
        "secrets": plan.paths.iter().map(SecretPath::as_str).collect::<Vec<_>>(),
        "notes": notes.collect::<Vec<_>>(),
        "blockers": plan.blockers,
        "devices": devices.collect::<Vec<_>>(),
        "warnings": plan.warnings,
    });
    ok("This is what a migration would do", data)
}

/// The serial number of each device that the caller has confirmed, by its name.
fn confirmed(body: &Body) -> Result<Option<BTreeMap<String, String>>, Failure> {
    if body.is_empty() {
        return Ok(None);
    }
    let Some(devices) = body.object()?.object("devices")? else { return Ok(None) };
    let serials = devices
        .entries()
        .map(|(name, serial)| Ok((name.into(), text_of(name, serial)?.unwrap_or_default())));
    serials.collect::<Result<_, _>>().map(Some)
}

pub(super) async fn advance(State(api): State<Shared>, body: Body) -> Answer {
    let remaining = match confirmed(&body)? {
        Some(devices) => api.store.migrate_confirmed(EFFORT, &devices).await?,
        None => api.store.migrate(EFFORT).await?,
    };
    let message =
        if remaining.is_some() { "Send this again to go on" } else { "Nothing is left to migrate" };
    ok(message, json!({ "done": remaining.is_none(), "remaining": remaining.unwrap_or(0) }))
}
