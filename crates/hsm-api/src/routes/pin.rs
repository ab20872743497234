//! Changing the PIN of the set's devices.
//!
//! An agent moves its token to a new PIN as soon as it sees that on record. So a device that must
//! keep its PIN is first given the old one as its own, which its agent then reads instead.

use axum::{extract::State, http::StatusCode, response::Response};
use hsm_core::{DeviceError, Pin};
use hsm_store::{DeviceReport, PinPlan};
use serde_json::json;

use super::Shared;
use crate::{
    PinRecord, RecordError,
    body::Body,
    envelope::{Answer, Failure, success},
};

fn parse(body: &Body) -> Result<(Pin, Pin), Failure> {
    let fields = body.object().and_then(|body| Ok([body.text("old_pin")?, body.text("new_pin")?]));
    let shape = r#"send {"old_pin":"...","new_pin":"..."}"#;
    let fields = fields.map_err(|_| Failure::bad_request("invalid_request", shape))?;
    let [old, new] = fields.map(|text| text.filter(|text| !text.is_empty()).map(Pin::from));
    let old = old.ok_or_else(|| Failure::bad_request("missing_old_pin", shape))?;
    let new = new.ok_or_else(|| Failure::bad_request("missing_new_pin", shape))?;
    if old == new {
        return Err(invalid("the new PIN is the old one; choose another"));
    }
    // Such a PIN would not come back from a file as it went in.
    if new.expose().contains(char::is_control)
        || new.expose().trim() != new.expose()
        || new.expose().contains('\u{feff}')
        || new.expose().len() > 255
    {
        return Err(invalid(
            "a PIN has at most 255 bytes, no control character and no blank at either end",
        ));
    }
    Ok((old, new))
}

fn invalid(cause: impl ToString) -> Failure {
    Failure::bad_request("invalid_pin_change", cause)
}

fn failed(cause: impl ToString) -> Failure {
    let cause = cause.to_string();
    Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "pin_change_failed", &cause)
        .detail("errors", vec![cause])
}

fn unchanged(cause: RecordError) -> Failure {
    failed(format!("the PIN was not changed: {cause}"))
}

/// For whatever fails once the agents may have seen the new PIN.
fn unfinished(state: &str, cause: RecordError) -> Failure {
    failed(format!(
        "the new PIN {state}, but the change was cut short: {cause}. Keep both PINs, and finish it \
         by running the same change again"
    ))
    .detail("recorded", true)
}

fn differs(message: impl ToString) -> Failure {
    Failure::new(StatusCode::CONFLICT, "pin_differs", message)
}

pub(super) async fn change(State(api): State<Shared>, body: Body) -> Answer {
    let (old, new) = parse(&body)?;
    let Some(record) = &api.pins else {
        let message = "this operator was given no --pin-file; write the old PIN to previousPin and then \
                       the new one to the PIN file, where the agents read them";
        return Err(Failure::new(StatusCode::CONFLICT, "pin_not_managed", message));
    };
    let record = record.lock().await;
    match record.current().await.map_err(failed)? {
        // An earlier attempt got past this step.
        current if current == new => {}
        current if current == old => begin(&api, &**record, &old, &new).await?,
        _ => {
            let message = "old_pin is not the current PIN; no device was asked, so no try is spent";
            return Err(Failure::new(StatusCode::FORBIDDEN, "wrong_pin", message));
        }
    }
    finish(&api, &**record, &old, &new).await.map_err(|cause| unfinished("is recorded", cause))
}

/// Records the new PIN, if the devices are ready for it.
async fn begin(api: &Shared, record: &dyn PinRecord, old: &Pin, new: &Pin) -> Result<(), Failure> {
    let unconfirmed = record.has_previous().await.map_err(unchanged)?;
    let plan = api.store.pin_plan().await?;
    let all_have_old = check_devices(api, &plan, old, new).await?;
    if unconfirmed && !all_have_old {
        return Err(differs(
            "a device that is away may still have the PIN before the last; bring it back, or remove \
             it as lost, before changing the PIN again",
        ));
    }
    for DeviceReport { name, .. } in &plan.excluded {
        let keep = async {
            match record.own_pin(name).await? {
                Some(_) => Ok(()),
                None => record.set_own_pin(name, Some(old)).await,
            }
        };
        keep.await.map_err(|cause| {
            unchanged(format!("device {name} must keep the old one, but {cause}").into())
        })?;
    }
    record.record(old, new).await.map_err(|cause| unfinished("may be recorded", cause))?;
    tracing::info!("a new PIN is recorded");
    Ok(())
}

/// Checks that each included device in reach has the old PIN and can take the new one. Says
/// whether every device that needs the new one is in reach.
async fn check_devices(
    api: &Shared,
    plan: &PinPlan,
    old: &Pin,
    new: &Pin,
) -> Result<bool, Failure> {
    let mut infos = api.store.device_infos().await;
    infos.retain(|(device, _)| plan.included.contains(device));
    for (device, info) in &infos {
        if let Some(allowed) = info.as_ref().ok().and_then(|info| info.pin_bytes.as_ref())
            && !allowed.contains(&new.expose().len())
        {
            let (min, max) = (allowed.start(), allowed.end());
            return Err(invalid(format!("device {device} takes a PIN of {min} to {max} bytes")));
        }
    }
    if infos.iter().all(|(_, info)| info.is_err()) {
        let cause = api.store.report().await?.reads.err();
        return Err(cause.unwrap_or(hsm_store::Error::NoDevices).into());
    }
    let results = api.store.change_pin(old, old).await?;
    for (device, result) in &results {
        if let Err(error @ DeviceError::PinRefused(_)) = result {
            return Err(differs(format!(
                "nothing was changed, because of device {device}: {error}. If it has kept an \
                 earlier PIN, first change the PIN from that one to the current one"
            )));
        }
    }
    Ok(results.iter().all(|(_, result)| result.is_ok()) && plan.unreachable.is_empty())
}

/// Changes the devices, once the new PIN is on record.
async fn finish(
    api: &Shared,
    record: &dyn PinRecord,
    old: &Pin,
    new: &Pin,
) -> Result<Response, RecordError> {
    let results = api.store.change_pin(old, new).await?;
    let plan = api.store.pin_plan().await?;
    let (mut changed, mut errors) = (0, plan.unreachable);
    for (device, result) in &results {
        if let Err(error) = result {
            errors.push(format!("device {device}: {error}"));
            continue;
        }
        changed += 1;
        // It was left out of an earlier change, and has since shown that it is ours.
        if record.own_pin(device).await?.is_some_and(|own| own == *old) {
            record.set_own_pin(device, None).await?;
        }
    }
    let was_asked = |device: &&String| results.iter().any(|(asked, _)| asked == *device);
    let late = plan.included.iter().filter(|device| !was_asked(device));
    errors.extend(late.map(|device| format!("device {device}: it has only just answered")));

    let mut warnings = Vec::new();
    for DeviceReport { name, standing, .. } in &plan.excluded {
        if record.own_pin(name).await?.is_some() {
            warnings.push(format!(
                "device {name} {standing}, so it keeps its PIN, in a file or key that ends in \
                 .{name}. Remove that when you erase or replace the device. If it turns out to be \
                 yours, run the same change again"
            ));
        }
    }
    let (status, message) = if errors.is_empty() {
        record.forget_previous().await?;
        (StatusCode::OK, "The PIN is changed on every device of the set")
    } else {
        let message = "The new PIN is recorded. When the other devices are back, finish by running \
                       the same change again";
        (StatusCode::PARTIAL_CONTENT, message)
    };
    let total = changed + errors.len();
    let mut data = json!({ "message": message, "success_count": changed, "total_count": total });
    for (field, lines) in [("errors", errors), ("warnings", warnings)] {
        if !lines.is_empty() {
            data[field] = lines.into();
        }
    }
    Ok(success(status, message, data))
}
