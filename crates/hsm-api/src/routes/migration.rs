//! Migrating from the Go operator's layout.

use std::time::Duration;

use axum::extract::State;
use hsm_client::wire::{Migrate, MigrationDevice, MigrationNote, MigrationPlan, MigrationProgress};

use super::Shared;
use crate::{
    body::Body,
    envelope::{Answer, fill, ok},
};

/// Short, so that a client can show progress.
const EFFORT: Duration = Duration::from_secs(2);

pub(super) async fn plan(State(api): State<Shared>) -> Answer {
    let plan = api.store.migration_plan().await?;
    let notes = plan.notes.into_iter().map(|(name, note)| fill!(MigrationNote { name, note }));
    let devices = plan.devices.into_iter().map(|device| {
        fill!(MigrationDevice { name: device.name, serial: device.serial, secrets: device.secrets })
    });
    let plan = fill!(MigrationPlan {
        needed: plan.needed,
        secrets: plan.paths,
        notes: notes.collect(),
        blockers: plan.blockers,
        devices: devices.collect(),
        warnings: plan.warnings,
    });
    ok("This is what a migration would do", plan)
}

pub(super) async fn advance(State(api): State<Shared>, body: Body) -> Answer {
    // Scripts may send anything here, as the route once took no body.
    let request = if body.is_an_object() { body.parse()? } else { Migrate::default() };
    let remaining = match request.devices {
        Some(devices) => {
            let serials = devices.0.into_iter().map(|(name, it)| (name, it.unwrap_or_default()));
            api.store.migrate_confirmed(EFFORT, &serials.collect()).await?
        }
        None => api.store.migrate(EFFORT).await?,
    };
    let message =
        if remaining.is_some() { "Send this again to go on" } else { "Nothing is left to migrate" };
    ok(
        message,
        fill!(MigrationProgress { done: remaining.is_none(), remaining: remaining.unwrap_or(0) }),
    )
}
