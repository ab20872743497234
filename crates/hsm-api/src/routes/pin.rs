//! Changing the PIN of the set's devices.

use axum::{extract::State, http::StatusCode};
use hsm_client::wire::{ChangePin, Code, PinChanged, Text};
use hsm_core::Pin;
use hsm_store::{PinError, PinRotation};

use super::Shared;
use crate::{
    body::Body,
    envelope::{Answer, Failure, fill, success},
};

fn parse(body: &Body) -> Result<(Pin, Pin), Failure> {
    let refuse = |code| Failure::bad_request(code, r#"send {"old_pin":"...","new_pin":"..."}"#);
    let ChangePin { old_pin, new_pin, .. } =
        body.parse().map_err(|_| refuse(Code::InvalidRequest))?;
    let given = |text: Text| (!text.expose().is_empty()).then(|| Pin::from(text.expose()));
    let old = given(old_pin).ok_or_else(|| refuse(Code::MissingOldPin))?;
    let new = given(new_pin).ok_or_else(|| refuse(Code::MissingNewPin))?;
    PinError::check(&old, &new)?;
    Ok((old, new))
}

pub(super) async fn change(State(api): State<Shared>, body: Body) -> Answer {
    let (old, new) = parse(&body)?;
    let Some(record) = &api.pins else {
        let message = "this operator was given no --pin-file; write the old PIN to previousPin and then \
                       the new one to the PIN file, where the agents read them";
        return Err(Failure::new(StatusCode::CONFLICT, Code::PinNotManaged, message));
    };
    let PinRotation { changed, pending, warnings, .. } =
        api.store.rotate_pin(&**record.lock().await, &old, &new).await?;
    let (status, message) = match pending.is_empty() {
        true => (StatusCode::OK, "The PIN is changed on every device of the set"),
        false => (
            StatusCode::PARTIAL_CONTENT,
            "The new PIN is recorded. When the other devices are back, finish by running the same \
             change again",
        ),
    };
    let data = fill!(PinChanged {
        success_count: changed,
        total_count: changed + pending.len(),
        message: message.into(),
        errors: pending,
        warnings,
    });
    Ok(success(status, message, data))
}

impl From<PinError> for Failure {
    fn from(error: PinError) -> Self {
        let failed = || {
            Self::new(StatusCode::INTERNAL_SERVER_ERROR, Code::PinChangeFailed, &error)
                .detail("errors", vec![error.to_string()])
        };
        match &error {
            PinError::Store(cause) => cause.clone().into(),
            PinError::Same | PinError::Unfit | PinError::Length(..) | PinError::Unchangeable(_) => {
                Self::bad_request(Code::InvalidPinChange, error)
            }
            PinError::WrongPin => Self::new(StatusCode::FORBIDDEN, Code::WrongPin, error),
            PinError::Unconfirmed | PinError::Refused(..) => {
                Self::new(StatusCode::CONFLICT, Code::PinDiffers, error)
            }
            PinError::CutShort { .. } => failed().detail("recorded", true),
            _ => failed(),
        }
    }
}
