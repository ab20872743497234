//! Changing the PIN of every device.

use axum::{extract::State, http::StatusCode};
use hsm_core::{DeviceError, Pin};
use serde_json::json;

use super::Shared;
use crate::{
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

pub(super) async fn change(State(api): State<Shared>, body: Body) -> Answer {
    let (old, new) = parse(&body)?;
    let Some(record) = &api.pins else {
        let message = "this operator was given no --pin-file; write the old PIN to previousPin and then \
                       the new one to the PIN file, where the agents read them";
        return Err(Failure::new(StatusCode::CONFLICT, "pin_not_managed", message));
    };
    let record = record.lock().await;
    match record.current().await.map_err(failed)? {
        // An earlier attempt was cut short after this step.
        current if current == new => {}
        current if current == old => {
            let unconfirmed = record.has_previous().await.map_err(failed)?;
            let all_have_old = check_devices(&api, &old, &new).await?;
            if unconfirmed && !all_have_old {
                let message = "a device that is away may still have the PIN before the last; bring it \
                               back, or remove it as lost, before changing the PIN again";
                return Err(Failure::new(StatusCode::CONFLICT, "pin_differs", message));
            }
            record.record(&old, &new).await.map_err(failed)?;
            tracing::info!("a new PIN is recorded");
        }
        _ => {
            let message = "old_pin is not the current PIN; no device was asked, so no try is spent";
            return Err(Failure::new(StatusCode::FORBIDDEN, "wrong_pin", message));
        }
    }

    let results = api.store.change_pin(&old, &new).await?;
    let errors =
        results.iter().filter_map(|(device, result)| Some((device, result.as_ref().err()?)));
    let errors: Vec<_> =
        errors.map(|(device, error)| format!("device {device}: {error}")).collect();
    let (status, message) = if errors.is_empty() && api.store.report().await?.missing.is_empty() {
        record.forget_previous().await.map_err(failed)?;
        (StatusCode::OK, "The PIN is changed on every device")
    } else {
        let message = "The new PIN is recorded, and the other devices take it when they return";
        (StatusCode::PARTIAL_CONTENT, message)
    };
    let (total, changed) = (results.len(), results.len() - errors.len());
    let mut data = json!({ "message": message, "success_count": changed, "total_count": total });
    if !errors.is_empty() {
        data["errors"] = errors.into();
    }
    Ok(success(status, message, data))
}

/// Checks that each device in reach has the old PIN and can take the new one. Says whether all are.
async fn check_devices(api: &Shared, old: &Pin, new: &Pin) -> Result<bool, Failure> {
    let infos = api.store.device_infos().await;
    for (device, info) in &infos {
        if let Some(allowed) = info.as_ref().ok().and_then(|info| info.pin_bytes.as_ref())
            && !allowed.contains(&new.expose().len())
        {
            let (min, max) = (allowed.start(), allowed.end());
            return Err(invalid(format!("device {device} takes a PIN of {min} to {max} bytes")));
        }
    }
    if infos.iter().all(|(_, info)| info.is_err()) {
        return Err(hsm_store::Error::NoDevices.into());
    }
    let results = api.store.change_pin(old, old).await?;
    for (device, result) in &results {
        if let Err(error @ DeviceError::PinRefused(_)) = result {
            let message = format!("nothing was changed, because of device {device}: {error}");
            return Err(Failure::new(StatusCode::CONFLICT, "pin_differs", message));
        }
    }
    Ok(results.iter().all(|(_, result)| result.is_ok())
        && api.store.report().await?.missing.is_empty())
}
