//! Changes as they happen, as server-sent events.

use std::{convert::Infallible, time::Duration};

use axum::{
    Extension,
    extract::State,
    http::HeaderMap,
    response::{
        IntoResponse,
        sse::{self, KeepAlive, Sse},
    },
};
use futures::{StreamExt, future::ready, stream};
use hsm_core::access::Verb;
use hsm_store::Event;
use serde_json::json;

use super::{Shared, Who};
use crate::{auth::identify, extract::Options};

/// How often a watcher's token and rights are checked again.
const RECHECK: Duration = Duration::from_secs(5);

pub(super) async fn watch(
    State(api): State<Shared>,
    Extension(caller): Who,
    headers: HeaderMap,
    options: Options,
) -> impl IntoResponse {
    // The first event tells the client that it may now list without missing a change.
    let events = stream::iter([Event::Resync]).chain(api.store.watch(&options.prefix));
    let (stop, watcher) = (api.stop.clone(), caller.clone());
    let rights_change = async move {
        loop {
            tokio::time::sleep(RECHECK).await;
            if !identify(&api, &None, &headers)
                .await
                .is_ok_and(|now| now.grants().eq(watcher.grants()))
            {
                break;
            }
        }
    };
    let events = events.take_until(stop.cancelled_owned()).take_until(rights_change).filter_map(
        move |event| {
            let about = |kind, path| {
                caller
                    .may(Verb::List, &path)
                    .then(|| json!({ "type": kind, "path": path.as_str() }))
            };
            let data = match event {
                Event::Written(path) => about("written", path),
                Event::Deleted(path) => about("deleted", path),
                _ => Some(json!({ "type": "resync" })),
            };
            ready(
                data.map(|data| Ok::<_, Infallible>(sse::Event::default().data(data.to_string()))),
            )
        },
    );
    Sse::new(events).keep_alive(KeepAlive::default())
}
