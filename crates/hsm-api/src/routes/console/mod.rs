//! The routes that only the console calls. They are no part of the public API.

mod cluster;
mod files;

use axum::{
    Router,
    middleware::from_fn_with_state,
    routing::{get, post},
};
use hsm_core::access::Verb::{Approve, Write};

use super::{Need::Somewhere, Shared, guard::guard};

pub(super) fn routes(api: &Shared) -> Router<Shared> {
    let routes = [
        ("machines", Somewhere(Approve), get(cluster::machines)),
        ("machines/{name}", Somewhere(Approve), post(cluster::approve)),
        ("files/keys", Somewhere(Write), post(files::keys)),
        ("files/secrets", Somewhere(Write), post(files::secrets)),
    ];
    routes.into_iter().fold(Router::new(), |router, (path, need, handler)| {
        let guarded = handler.route_layer(from_fn_with_state((api.clone(), need), guard));
        router.route(&format!("/console/v1/{path}"), guarded)
    })
}
