//! The resources that use a secret, and the machines.

use axum::{extract::State, http::StatusCode};
use hsm_client::wire::Code;
use hsm_core::overview::{Machine, Overview, OverviewError, Use};
use serde_json::{Value, json};

use crate::{
    body::Body,
    envelope::{Answer, Failure, ok},
    extract::{Named, Segments},
    routes::Shared,
};

fn overview(api: &Shared) -> Result<&dyn Overview, Failure> {
    let message = "this operator has no cluster to ask; start it with a kubeconfig";
    api.overview
        .as_deref()
        .ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, Code::NoCluster, message))
}

impl From<OverviewError> for Failure {
    fn from(error: OverviewError) -> Self {
        let (status, code) = match error {
            OverviewError::Changed => (StatusCode::PRECONDITION_FAILED, Code::PreconditionFailed),
            OverviewError::Refused(_) => (StatusCode::CONFLICT, Code::ApprovalRefused),
            _ => (StatusCode::SERVICE_UNAVAILABLE, Code::Unavailable),
        };
        Self::new(status, code, error)
    }
}

pub(super) async fn uses(State(api): State<Shared>, Named(path, _): Named) -> Answer {
    let describe = |Use { kind, namespace, name, purpose, trouble, .. }| json!({ "kind": kind, "namespace": namespace, "name": name, "purpose": purpose, "trouble": trouble });
    let uses = overview(&api)?.uses(&path).await?;
    ok("These name the secret", Value::from_iter(uses.into_iter().map(describe)))
}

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
