//! The JSON around every answer.

use axum::{
    body::Bytes,
    http::{
        StatusCode,
        header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, RETRY_AFTER, WWW_AUTHENTICATE},
    },
    response::{AppendHeaders, IntoResponse, Response},
};
use hsm_core::{InvalidSecret, Revision, access::GateError};
use hsm_store::{Error, SetRefusal};
use serde::Serialize;
use serde_json::{Map, Value, json};
use zeroize::Zeroizing;

pub(crate) type Answer = Result<Response, Failure>;

#[derive(Serialize)]
struct Success<'a, T> {
    success: bool,
    message: &'a str,
    data: T,
}

/// An error answer. Its texts name keys and causes, never a value.
#[derive(Debug)]
pub(crate) struct Failure {
    status: StatusCode,
    code: &'static str,
    message: String,
    details: Map<String, Value>,
}

pub(crate) fn respond(status: StatusCode, body: &impl Serialize) -> Response {
    let Ok(body) = serde_json::to_vec(body).map(Zeroizing::new) else {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    };
    let headers = [(CONTENT_TYPE, "application/json; charset=utf-8"), (CACHE_CONTROL, "no-store")];
    (status, headers, Bytes::from_owner(body)).into_response()
}

pub(crate) fn success(status: StatusCode, message: &str, data: impl Serialize) -> Response {
    respond(status, &Success { success: true, message, data })
}

pub(crate) fn ok(message: &str, data: impl Serialize) -> Answer {
    Ok(success(StatusCode::OK, message, data))
}

pub(crate) fn tagged(revision: Option<Revision>, response: Response) -> Answer {
    let tag = revision.map(|revision| (ETAG, format!("\"{revision}\"")));
    Ok((AppendHeaders(tag), response).into_response())
}

impl Failure {
    pub(crate) fn new(status: StatusCode, code: &'static str, message: impl ToString) -> Self {
        Self { status, code, message: message.to_string(), details: Map::new() }
    }

    /// Clients of the Go operator look for the cause of a 400 in the details.
    pub(crate) fn bad_request(code: &'static str, cause: impl ToString) -> Self {
        let cause = cause.to_string();
        Self::new(StatusCode::BAD_REQUEST, code, &cause).detail("error", cause)
    }

    pub(crate) fn overloaded(cause: &str) -> Self {
        let message = format!("{cause}; nothing was done, so send it again in a moment");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "overloaded", message)
    }

    pub(crate) fn detail(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.details.insert(name.into(), value.into());
        self
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut error = json!({ "code": self.code, "message": self.message });
        if !self.details.is_empty() {
            error["details"] = self.details.into();
        }
        let challenge =
            (self.status == StatusCode::UNAUTHORIZED).then_some((WWW_AUTHENTICATE, "Bearer"));
        let redirection = (self.code == "not_owner").then_some((crate::forward::NOT_OWNER, "1"));
        let pause = (self.code == "overloaded").then_some((RETRY_AFTER, "1"));
        let response = respond(self.status, &json!({ "success": false, "error": error }));
        (AppendHeaders(challenge), AppendHeaders(redirection.or(pause)), response).into_response()
    }
}

impl From<InvalidSecret> for Failure {
    fn from(error: InvalidSecret) -> Self {
        use InvalidSecret::*;
        match error {
            TooLarge(_) | TooManyKeys | MetadataTooLarge(_) => {
                Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", error)
            }
            _ => Self::bad_request("invalid_secret", error),
        }
    }
}

impl From<GateError> for Failure {
    fn from(error: GateError) -> Self {
        // The cause is about the cluster, and whoever asks has not proven who they are.
        tracing::warn!(%error, "a caller is turned away");
        let message = "the operator can't ask Kubernetes who you are; its log says why";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "auth_unavailable", message)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let unavailable = StatusCode::SERVICE_UNAVAILABLE;
        let (status, code) = match &error {
            Error::Invalid(invalid) => return invalid.clone().into(),
            Error::NotFound => (StatusCode::NOT_FOUND, "secret_not_found"),
            Error::KeyNotFound(_) => (StatusCode::NOT_FOUND, "key_not_found"),
            Error::RevisionNotFound => (StatusCode::NOT_FOUND, "revision_not_found"),
            Error::ConditionFailed { .. } => {
                (StatusCode::PRECONDITION_FAILED, "precondition_failed")
            }
            Error::NoRoom { .. } | Error::DiskFull { .. } => {
                (StatusCode::INSUFFICIENT_STORAGE, "no_room")
            }
            Error::Set(SetRefusal::OlderMember(_)) => (StatusCode::CONFLICT, "older_member"),
            Error::Restoring => (unavailable, "restoring"),
            Error::Set(SetRefusal::UnknownDevice(_) | SetRefusal::NotAMember(_)) => {
                (StatusCode::NOT_FOUND, "device_not_found")
            }
            Error::Set(SetRefusal::HistoryTooLong(_)) => {
                return Self::bad_request("invalid_request", error);
            }
            Error::Set(_) => (StatusCode::CONFLICT, "set_change_refused"),
            Error::NotMigrated => (StatusCode::CONFLICT, "not_migrated"),
            Error::MigrationBlocked(_) => (StatusCode::CONFLICT, "migration_blocked"),
            Error::NoDevices => (unavailable, "no_agents"),
            Error::NoQuorum { .. } => (unavailable, "no_quorum"),
            Error::NotBlank { .. }
            | Error::SetMissing(_)
            | Error::GivenUp(_)
            | Error::SeveralSets
            | Error::SameDevice(_) => (unavailable, "no_set"),
            Error::Unreadable(_) | Error::Unlistable => (unavailable, "unreadable"),
            Error::OutcomeUnknown => (unavailable, "outcome_unknown"),
            Error::NotOwner => (unavailable, "not_owner"),
            _ => (unavailable, "unavailable"),
        };
        Self::new(status, code, error)
    }
}
