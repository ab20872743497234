//! Changing the set.

use std::{collections::BTreeSet, time::Duration};

use axum::{extract::State, http::StatusCode};
use hsm_client::wire::{
    self, Code, Compare, Compared, DeviceResult, Relocated, Scrubbed, Settings,
};
use hsm_core::{DeviceId, Policy, access::PathPattern};
use hsm_store::{Error, Report, SetChange, SetRefusal};

use super::{Shared, Who, status::describe};
use crate::{
    body::Body,
    envelope::{Answer, Failure, fill, success},
    extract::{Options, Segments},
};

/// Filling a USB token can take minutes. Past this, the answer says that it goes on.
const PATIENCE: Duration = Duration::from_secs(10);

/// Short, so that a client can show progress.
const EFFORT: Duration = Duration::from_secs(2);

fn invalid(cause: &str) -> Failure {
    Failure::bad_request(Code::InvalidRequest, cause)
}

fn fixed(setting: &str) -> Failure {
    let message = format!(
        "the operator sets this itself; change the chart's value retention.{setting}, or its flag --{setting}"
    );
    Failure::new(StatusCode::CONFLICT, Code::SetChangeRefused, message)
}

async fn carry_out(api: &Shared, caller: Who, change: SetChange) -> Answer {
    api.store.configure(change.clone()).await?;
    tracing::info!(?change, "a change of the set is recorded");
    let (status, message) = match tokio::time::timeout(PATIENCE, api.store.until_stable()).await {
        Ok(Ok(_)) => (StatusCode::OK, "The set is changed"),
        _ => (StatusCode::ACCEPTED, "The change is recorded, and goes on in the background"),
    };
    Ok(success(status, message, describe(api, &caller).await?))
}

pub(super) async fn add(
    State(api): State<Shared>,
    caller: Who,
    Segments(name): Segments,
) -> Answer {
    carry_out(&api, caller, SetChange::Add(name.concat())).await
}

pub(super) async fn remove(
    State(api): State<Shared>,
    caller: Who,
    Segments(names): Segments,
    options: Options,
) -> Answer {
    let report = api.store.report().await?;
    let ids: BTreeSet<_> =
        names.concat().split(',').map(|name| identify(&report, name)).collect::<Result<_, _>>()?;
    let change = match Vec::from_iter(&ids)[..] {
        _ if options.0.lost => SetChange::RemoveLost(ids),
        [id] => SetChange::Remove(*id),
        _ => return Err(invalid("remove one device at a time, unless they are lost")),
    };
    carry_out(&api, caller, change).await
}

pub(super) async fn accept_loss(State(api): State<Shared>, caller: Who) -> Answer {
    carry_out(&api, caller, SetChange::AcceptLoss).await
}

fn identify(report: &Report, name: &str) -> Result<DeviceId, Failure> {
    let listed = report.devices.iter().find(|device| device.name == name);
    // A stick that has taken the name of a missing member is not that member.
    let is_silent = listed.is_none_or(|device| !device.present);
    let last_known = report.last_members.iter().find(|(_, it)| is_silent && it.name == name);
    match (listed.and_then(|device| device.id).or(last_known.map(|(id, _)| *id)), listed) {
        (Some(id), _) => Ok(id),
        (None, Some(_)) => {
            let message = format!(
                "device {name} has told no id; give the member's id, from GET /api/v1/hsm/devices"
            );
            Err(Failure::new(StatusCode::NOT_FOUND, Code::DeviceNotFound, message))
        }
        (None, None) => {
            name.parse().map_err(|_| Error::from(SetRefusal::UnknownDevice(name.into())).into())
        }
    }
}

pub(super) async fn settings(State(api): State<Shared>, caller: Who, body: Body) -> Answer {
    #[derive(serde::Deserialize)]
    struct Nothing {}
    // A body that is no object has another code than one with a wrong field.
    body.parse::<Nothing>()?;
    let Settings { policy, history, trash_seconds, annex, .. } =
        body.parse().map_err(|it| invalid(it.message()))?;
    let change = match (policy, history, trash_seconds, annex) {
        (None, Some(_), None, None) if api.fixed.0 => return Err(fixed("history")),
        (None, None, Some(_), None) if api.fixed.1 => return Err(fixed("trash")),
        (None, Some(count), None, None) => SetChange::History(count),
        (None, None, Some(seconds), None) => SetChange::Trash(seconds),
        (None, None, None, Some(annex)) => SetChange::Annex(patterns(&annex)?),
        (Some(policy), None, None, None) => SetChange::Policy(match policy {
            wire::Policy::Majority => Policy::Majority,
            wire::Policy::Any => Policy::Any,
            _ => return Err(invalid(r#"policy must be "majority" or "any""#)),
        }),
        _ => {
            return Err(invalid(
                r#"send either "policy" or "history" or "trashSeconds" or "annex""#,
            ));
        }
    };
    carry_out(&api, caller, change).await
}

pub(super) fn patterns(texts: &[String]) -> Result<BTreeSet<PathPattern>, Failure> {
    let patterns: Result<_, _> = texts.iter().map(|text| text.parse()).collect();
    patterns.map_err(|error| {
        invalid(&format!(
            "annex takes patterns of paths, in which * is a whole segment and ** the last: {error}"
        ))
    })
}

pub(super) async fn relocate(State(api): State<Shared>) -> Answer {
    let remaining = api.store.relocate(EFFORT).await?;
    let message =
        if remaining > 0 { "Send this again to go on" } else { "Nothing is left to move" };
    Ok(success(StatusCode::OK, message, fill!(Relocated { remaining })))
}

pub(super) async fn renew(
    State(api): State<Shared>,
    caller: Who,
    Segments(name): Segments,
) -> Answer {
    api.store.renew(&name.concat()).await?;
    Ok(success(StatusCode::OK, "The device is renewed", describe(&api, &caller).await?))
}

pub(super) async fn scrub(State(api): State<Shared>) -> Answer {
    let mut scrubbed = Scrubbed::default();
    for (device, result) in api.store.scrub().await {
        let error = result.err().map(|error| error.to_string());
        scrubbed.device_results.insert(device, DeviceResult::new(error));
    }
    let is_whole = scrubbed.device_results.values().all(|result| result.success);
    let status = if is_whole { StatusCode::OK } else { StatusCode::PARTIAL_CONTENT };
    Ok(success(status, "The devices have read their storage again", scrubbed))
}

/// Repair needs no trigger, so this only has each device asked at once.
pub(super) async fn sync(State(api): State<Shared>, body: Body) -> Answer {
    let request = if body.is_empty() { Ok(Compare::default()) } else { body.parse() };
    let force = request.map_err(|_| invalid(r#"send no body, or {"force":true}"#))?.force;
    api.store.report().await?;
    let message = "The devices are compared, and what differs is being repaired";
    let reason = if force { "manual_api_force" } else { "manual_api" };
    let compared =
        fill!(Compared { triggered: true, force, reason: reason.into(), message: message.into() });
    Ok(success(StatusCode::OK, message, compared))
}
