//! Who may call.

use axum::{
    extract::{Request, State},
    http::{StatusCode, header::AUTHORIZATION},
    middleware::Next,
    response::Response,
};
use ring::digest::{Digest, SHA256, digest};
use subtle::ConstantTimeEq;

use crate::{envelope::Failure, routes::Shared};

/// Comparing hashes takes the same time whatever the length of a guess.
pub(crate) struct BearerToken(Digest);

impl BearerToken {
    pub(crate) fn new(token: &[u8]) -> Self {
        Self(digest(&SHA256, token))
    }

    fn is(&self, offered: &[u8]) -> bool {
        !offered.is_empty() && self.0.as_ref().ct_eq(Self::new(offered).0.as_ref()).into()
    }
}

pub(crate) async fn authenticate(
    State(api): State<Shared>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let refuse = |code, message| Failure::new(StatusCode::UNAUTHORIZED, code, message);
    let header = request.headers().get(AUTHORIZATION).ok_or_else(|| {
        refuse(
            "MISSING_AUTH_HEADER",
            "no token was sent; add the header `Authorization: Bearer TOKEN`",
        )
    })?;
    let offered = header.as_bytes().strip_prefix(b"Bearer ").ok_or_else(|| {
        refuse("INVALID_AUTH_FORMAT", "the Authorization header must read `Bearer TOKEN`")
    })?;
    if !api.token.as_ref().is_some_and(|token| token.is(offered)) {
        let hint = "send the token that this operator was started with";
        return Err(refuse("INVALID_TOKEN", "the token is not valid").detail("hint", hint));
    }
    Ok(next.run(request).await)
}
