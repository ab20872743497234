//! Changes as they happen, as server-sent events.

use std::convert::Infallible;

use axum::{
    extract::State,
    response::{
        IntoResponse,
        sse::{self, KeepAlive, Sse},
    },
};
use futures::{StreamExt, stream};
use hsm_store::Event;
use serde_json::json;

use super::Shared;
use crate::extract::Options;

pub(super) async fn watch(State(api): State<Shared>, options: Options) -> impl IntoResponse {
    // The first event tells the client that it may now list without missing a change.
    let events = stream::iter([Event::Resync]).chain(api.store.watch(&options.prefix));
    let events = events.take_until(api.stop.clone().cancelled_owned()).map(|event| {
        let data = match event {
            Event::Written(path) => json!({ "type": "written", "path": path.as_str() }),
            Event::Deleted(path) => json!({ "type": "deleted", "path": path.as_str() }),
            _ => json!({ "type": "resync" }),
        };
        Ok::<_, Infallible>(sse::Event::default().data(data.to_string()))
    });
    Sse::new(events).keep_alive(KeepAlive::default())
}
