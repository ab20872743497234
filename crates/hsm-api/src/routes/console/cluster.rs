//! The machines.

use axum::extract::State;
use hsm_core::overview::Machine;
use serde_json::{Value, json};

use crate::{
    body::Body,
    envelope::{Answer, ok},
    extract::Segments,
    routes::{Shared, uses::overview},
};

pub(super) async fn machines(State(api): State<Shared>) -> Answer {
    let describe = |Machine { name, version, stage, identity, address, paths, pcrs, .. }| {
        json!({
            "name": name, "version": version, "stage": format!("{stage:?}").to_lowercase(),
            "identity": identity, "address": address, "paths": paths, "pcrs": pcrs,
        })
    };
    let machines = overview(&api)?.machines().await?;
    ok("These are the machines", Value::from_iter(machines.into_iter().map(describe)))
}

pub(super) async fn approve(
    State(api): State<Shared>,
    Segments(name): Segments,
    body: Body,
) -> Answer {
    /// The version of the machine's record that was shown.
    #[derive(serde::Deserialize)]
    struct Approval {
        version: String,
    }
    let Approval { version } = body.parse()?;
    overview(&api)?.approve(&name.concat(), &version).await?;
    ok("The machine is approved", Value::Null)
}
