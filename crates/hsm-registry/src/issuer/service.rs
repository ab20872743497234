//! The route that a registry's `auth.token.realm` leads to.

use std::sync::Arc;

use async_trait::async_trait;
use axum::{
    Router,
    extract::{RawQuery, State},
    http::{
        HeaderMap, StatusCode,
        header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE},
    },
    response::{IntoResponse, Response},
    routing::get,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use hsm_core::random_bytes;
use jiff::Timestamp;
use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::signer::{ISSUER, Rights, Signer};

const TOKEN_SECONDS: i64 = 300;

/// Where the token service finds its keys, for each request.
#[async_trait]
pub trait SignerSource: Send + Sync {
    /// `None` if there is none, or that can't be told.
    async fn signer(&self) -> Option<Signer>;
}

/// `GET /token`. containerd first tries a `POST`, and goes on to this after the 405.
pub fn token_service(signers: Arc<dyn SignerSource>) -> Router {
    Router::new().route("/token", get(issue)).with_state(signers)
}

fn answer(status: StatusCode, body: Value) -> Response {
    (status, [(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")], body.to_string())
        .into_response()
}

fn refuse(status: StatusCode, code: &str, message: &str) -> Response {
    answer(status, json!({ "errors": [{ "code": code, "message": message }] }))
}

fn password(headers: &HeaderMap) -> Option<Zeroizing<String>> {
    let pair = Zeroizing::new(
        STANDARD.decode(headers.get(AUTHORIZATION)?.as_bytes().strip_prefix(b"Basic ")?).ok()?,
    );
    Some(Zeroizing::new(str::from_utf8(&pair).ok()?.split_once(':')?.1.into()))
}

/// What was asked for, as far as it is allowed.
fn access(scope: &str, rights: &Rights) -> Option<Value> {
    let (name, actions) = scope.strip_prefix("repository:")?.rsplit_once(':')?;
    let is_granted = |(action, names): &(&str, &Vec<String>)| {
        actions.split(',').any(|it| it == *action) && names.iter().any(|it| it == name)
    };
    let granted: Vec<_> = [("pull", &rights.pull), ("push", &rights.push)]
        .into_iter()
        .filter(is_granted)
        .map(|it| it.0)
        .collect();
    (!granted.is_empty()).then(|| json!({ "type": "repository", "name": name, "actions": granted }))
}

async fn issue(
    State(signers): State<Arc<dyn SignerSource>>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Response {
    let unauthorized = || {
        refuse(
            StatusCode::UNAUTHORIZED,
            "UNAUTHORIZED",
            "the password is missing, wrong, for another registry, or has expired",
        )
    };
    let unavailable = || {
        refuse(
            StatusCode::SERVICE_UNAVAILABLE,
            "UNAVAILABLE",
            "the signing key can't be read from the devices",
        )
    };
    let Some(password) = password(&headers) else { return unauthorized() };
    let Some(signer) = signers.signer().await else { return unavailable() };
    let (query, now) = (query.unwrap_or_default(), Timestamp::now());
    let asked = |name: &'static str| {
        form_urlencoded::parse(query.as_bytes()).filter(move |it| it.0 == name).map(|it| it.1)
    };
    let Some(rights) = signer
        .open(&password, now)
        .filter(|it| asked("service").all(|service| service == it.service))
    else {
        return unauthorized();
    };
    let scopes = asked("scope").collect::<Vec<_>>().join(" ");
    let access: Value =
        scopes.split(' ').filter_map(|scope| access(scope, &rights)).take(64).collect();
    let (issued, life) = (now.as_second(), TOKEN_SECONDS.min(rights.expires - now.as_second()));
    tracing::info!(target: "hsm_audit", caller = rights.user, service = rights.service, %access, "registry token");
    let claims = json!({
        "iss": ISSUER, "sub": rights.user, "aud": rights.service, "access": access,
        "iat": issued, "nbf": issued, "exp": issued + life, "jti": hex::encode(random_bytes::<16>()),
    });
    let Some(token) = signer.token(&claims) else { return unavailable() };
    answer(StatusCode::OK, json!({ "token": *token, "access_token": *token, "expires_in": life }))
}
