//! The router, made from the table of routes.

mod migration;
mod openapi;
mod pin;
mod reads;
mod set;
mod status;
mod table;
mod volumes;
mod watch;
mod writes;

use std::{collections::BTreeSet, sync::Arc};

use axum::{
    Extension, Router,
    extract::{FromRequestParts, Request, State},
    http::{Method, StatusCode, Uri, header::LOCATION},
    middleware::{Next, from_fn, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::{any, get},
};
use hsm_core::{
    SecretPath,
    access::{Caller, Verb},
};

use self::table::Need;
use crate::{
    Api,
    auth::authenticate,
    envelope::{Answer, Failure},
    extract::Named,
    forward,
};

pub(crate) type Shared = Arc<Api>;

/// The caller, as authentication has found it.
type Who = Extension<Arc<Caller>>;

const BELOW_A_SECRET: &str = "/hsm/secrets/{path}/";

pub(crate) fn router(api: Shared) -> Router {
    let (mut guarded, mut open, mut taken) = (Router::new(), Router::new(), BTreeSet::new());
    for route in table::routes() {
        // A key may have any name, so what follows a path is told apart by the method.
        let below = route.path.starts_with(BELOW_A_SECRET);
        let path =
            format!("/api/v1{}", if below { "/hsm/secrets/{path}/{last}" } else { route.path });
        if !taken.insert((path.clone(), route.method.to_string())) {
            continue;
        }
        match route.need {
            Need::Nothing => open = open.route(&path, route.handler),
            need => {
                guarded = guarded.route(
                    &path,
                    route
                        .handler
                        .route_layer(from_fn_with_state(api.clone(), forward::route))
                        .route_layer(from_fn_with_state(need, authorize)),
                )
            }
        }
    }
    guarded
        .route("/api/v1/hsm/secrets/{path}/{last}/{*more}", any(async || unescaped_slash()))
        .method_not_allowed_fallback(async || {
            no_such_route(
                "this route takes no such method; in a secret's path, write each '/' as %2F",
            )
        })
        .fallback(unknown)
        .layer(from_fn_with_state(api.clone(), authenticate))
        .merge(open)
        .merge(volumes::routes(&api))
        .route("/", get(async || (StatusCode::FOUND, [(LOCATION, "/api/v1/openapi.json")])))
        .layer(from_fn(answer_options))
        .with_state(api)
}

/// With no CORS header in the answer, a browser lets no other origin call.
async fn answer_options(request: Request, next: Next) -> Response {
    if request.method() == Method::OPTIONS {
        StatusCode::NO_CONTENT.into_response()
    } else {
        next.run(request).await
    }
}

async fn authorize(State(need): State<Need>, caller: Who, request: Request, next: Next) -> Answer {
    let (mut parts, body) = request.into_parts();
    match need {
        Need::Nothing | Need::Identity => {}
        Need::AnyRight if caller.grants().next().is_some() => {}
        Need::AnyRight => return Err(forbidden(&caller, "see the devices")),
        Need::Somewhere(verb) if caller.may_ever(verb) => {}
        Need::Somewhere(verb) => return Err(forbidden(&caller, &verb.to_string())),
        Need::OnPath(verb) => {
            require(&caller, verb, &Named::from_request_parts(&mut parts, &()).await?.0)?
        }
    }
    Ok(next.run(Request::from_parts(parts, body)).await)
}

fn require(caller: &Caller, verb: Verb, path: &SecretPath) -> Result<(), Failure> {
    caller.may(verb, path).then_some(()).ok_or_else(|| forbidden(caller, &format!("{verb} {path}")))
}

fn forbidden(caller: &Caller, what: &str) -> Failure {
    let message = format!(
        "{} may not {what}; bind it to a role, or name it in an HSMAccessPolicy",
        caller.name()
    );
    Failure::new(StatusCode::FORBIDDEN, "forbidden", message)
}

async fn unknown(uri: Uri) -> Answer {
    let Some(path) = uri.path().strip_suffix('/').filter(|path| path.starts_with("/api/v1/"))
    else {
        return Err(no_such_route("there is no such route"));
    };
    let target = uri.query().map_or_else(|| path.into(), |query| format!("{path}?{query}"));
    Ok((StatusCode::TEMPORARY_REDIRECT, [(LOCATION, target)]).into_response())
}

fn no_such_route(message: &str) -> Failure {
    Failure::new(StatusCode::NOT_FOUND, "route_not_found", message)
}

fn unescaped_slash() -> Failure {
    no_such_route("there is no such route; in a secret's path, write each '/' as %2F")
}
