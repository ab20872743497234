//! Who is calling.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use axum::{
    Extension,
    extract::{ConnectInfo, State},
    http::{HeaderMap, StatusCode, header::AUTHORIZATION},
    response::{IntoResponse, Response},
};
use hsm_core::access::{Caller, PathPattern, Verb};
use ring::digest::{Digest, SHA256, digest};
use serde_json::json;
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use crate::{
    body::Body,
    envelope::{Answer, Failure, respond},
    routes::Shared,
    session::LIFE,
};

/// Kubernetes' tokens have about a kilobyte.
const LONGEST_CREDENTIAL: usize = 16 << 10;

pub(crate) type Peer = Option<Extension<ConnectInfo<SocketAddr>>>;

/// Comparing hashes takes the same time whatever the length of a guess.
pub(crate) struct BearerToken(Digest, Arc<Caller>);

impl BearerToken {
    pub(crate) fn new(token: &[u8]) -> Self {
        let mut caller = Caller::new("static-token");
        Verb::ALL.iter().for_each(|verb| caller.grant(*verb, PathPattern::all()));
        Self(digest(&SHA256, token), caller.into())
    }

    fn admit(&self, offered: &[u8]) -> Option<Arc<Caller>> {
        let matches = self.0.as_ref().ct_eq(digest(&SHA256, offered).as_ref());
        (matches.into() && !offered.is_empty()).then(|| self.1.clone())
    }
}

pub(crate) fn address(peer: &Peer) -> Option<IpAddr> {
    peer.as_ref().map(|peer| peer.ip())
}

fn unauthorized(code: &'static str, message: &str) -> Failure {
    Failure::new(StatusCode::UNAUTHORIZED, code, message)
}

pub(crate) async fn identify_pod(
    api: &Shared,
    peer: &Peer,
    headers: &HeaderMap,
) -> Result<Arc<Caller>, Failure> {
    api.throttle.charge(address(peer))?;
    let offered =
        headers.get(AUTHORIZATION).and_then(|it| it.to_str().ok()?.strip_prefix("Bearer "));
    if let Some(offered) = offered.filter(|it| (1..=LONGEST_CREDENTIAL).contains(&it.len()))
        && let Some((gate, _)) = &api.gate
        && let Some(caller) = gate.admit_pod(offered).await?
    {
        api.throttle.refund(address(peer));
        return Ok(caller);
    }
    Err(unauthorized("INVALID_TOKEN", "this needs a living pod's token of the audience hsm.j5t.io"))
}

pub(crate) async fn identify(
    api: &Shared,
    peer: &Peer,
    headers: &HeaderMap,
) -> Result<Arc<Caller>, Failure> {
    let header = headers.get(AUTHORIZATION).ok_or_else(|| {
        unauthorized(
            "MISSING_AUTH_HEADER",
            "no token was sent; add the header `Authorization: Bearer TOKEN`",
        )
    })?;
    let offered = header.as_bytes().strip_prefix(b"Bearer ").ok_or_else(|| {
        unauthorized("INVALID_AUTH_FORMAT", "the Authorization header must read `Bearer TOKEN`")
    })?;
    if let Some(caller) = api.token.as_ref().and_then(|token| token.admit(offered)) {
        return Ok(caller);
    }
    if let Some((gate, sessions)) = &api.gate
        && let Some(credential) = sessions.open(offered, jiff::Timestamp::now())
        && let Some(caller) = gate.admit(&credential).await?
    {
        return Ok(caller);
    }
    api.throttle.charge(address(peer))?;
    let hint =
        "get a new one from POST /api/v1/auth/token; a Kubernetes token is not accepted directly";
    Err(unauthorized("INVALID_TOKEN", "the token is unknown, expired or revoked")
        .detail("hint", hint))
}

pub(crate) async fn exchange(
    State(api): State<Shared>,
    peer: Peer,
    body: Result<Body, Failure>,
) -> Response {
    let (caller, response) = match issue(&api, &peer, body).await {
        Ok((caller, response)) => (Some(caller), response),
        Err(failure) => (None, failure.into_response()),
    };
    crate::audit::request(caller.as_deref(), &peer, "POST", "/api/v1/auth/token", &response);
    response
}

async fn issue(
    api: &Shared,
    peer: &Peer,
    body: Result<Body, Failure>,
) -> Result<(Arc<Caller>, Response), Failure> {
    // Charged beforehand, so that a flood of attempts can't reach Kubernetes all at once.
    api.throttle.charge(address(peer))?;
    let credential = body.and_then(|body| body.object()?.text("k8s_token")).ok().flatten();
    let credential = credential
        .map(Zeroizing::new)
        .filter(|text| (1..=LONGEST_CREDENTIAL).contains(&text.len()));
    let credential = credential
        .ok_or_else(|| Failure::bad_request("INVALID_REQUEST", r#"send {"k8s_token":"..."}"#))?;
    let refuse = |cause| unauthorized("TOKEN_GENERATION_FAILED", cause).detail("error", cause);
    let (gate, sessions) = api
        .gate
        .as_ref()
        .ok_or_else(|| refuse("this operator has no cluster to ask; use its static token"))?;
    let caller = gate.admit(&credential).await?;
    let caller =
        caller.ok_or_else(|| refuse("Kubernetes does not accept the token; request a new one"))?;
    api.throttle.refund(address(peer));

    let expires = jiff::Timestamp::now().checked_add(LIFE).unwrap_or(jiff::Timestamp::MAX);
    let token = sessions.seal(&credential, expires);
    let answer =
        json!({ "token": token, "expires_at": expires.to_string(), "token_type": "Bearer" });
    Ok((caller, respond(StatusCode::OK, &answer)))
}

pub(crate) async fn whoami(Extension(caller): Extension<Arc<Caller>>) -> Answer {
    let rights = caller
        .grants()
        .map(|(verb, paths)| json!({ "verb": verb.to_string(), "paths": paths.to_string() }));
    crate::envelope::ok(
        "This is who you are",
        json!({ "name": caller.name(), "rights": rights.collect::<Vec<_>>() }),
    )
}
