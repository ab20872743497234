//! The table of routes.

mod pin;
mod reads;
mod set;
mod status;
mod watch;
mod writes;

use std::sync::Arc;

use axum::{
    Router,
    http::StatusCode,
    middleware::from_fn_with_state,
    routing::{any, get, patch, post},
};

use crate::{Api, auth::authenticate, envelope::Failure};

pub(crate) type Shared = Arc<Api>;

pub(crate) fn router(api: Shared) -> Router {
    let secret = get(reads::secret)
        .post(writes::put)
        .put(writes::put)
        .patch(writes::patch)
        .delete(writes::delete);
    // A key may have any name, so what follows a path is told apart by the method.
    let below_secret = get(reads::aspect)
        .post(writes::action)
        .delete(writes::delete_key)
        .fallback(async || unescaped_slash());
    Router::new()
        .route("/api/v1/info", get(status::about))
        .route("/api/v1/hsm/status", get(status::presence))
        .route("/api/v1/hsm/info", get(status::token_infos))
        .route("/api/v1/hsm/devices", get(status::devices))
        .route("/api/v1/hsm/devices/{device}", post(set::add).delete(set::remove))
        .route("/api/v1/hsm/set", patch(set::settings))
        .route("/api/v1/hsm/scrub", post(set::scrub))
        .route("/api/v1/hsm/change-pin", post(pin::change))
        .route("/api/v1/hsm/watch", get(watch::watch))
        .route("/api/v1/hsm/secrets", get(reads::list))
        .route("/api/v1/hsm/secrets/{path}", secret)
        .route("/api/v1/hsm/secrets/{path}/{last}", below_secret)
        .route("/api/v1/hsm/secrets/{path}/{last}/{*more}", any(async || unescaped_slash()))
        .method_not_allowed_fallback(async || no_such_route("this route takes no such method"))
        .fallback(async || no_such_route("there is no such route"))
        .layer(from_fn_with_state(api.clone(), authenticate))
        .route("/api/v1/health", get(status::health))
        .with_state(api)
}

fn no_such_route(message: &str) -> Failure {
    Failure::new(StatusCode::NOT_FOUND, "route_not_found", message)
}

fn unescaped_slash() -> Failure {
    no_such_route("there is no such route; in a secret's path, write each '/' as %2F")
}
