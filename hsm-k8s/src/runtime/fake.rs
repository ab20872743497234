//! An API server that is a function, for what the real one can't do on demand: hang, fail, or skip time.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex, Weak},
};

use futures::StreamExt;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::{
    Request, Response,
    body::{Bytes, Frame},
};
use kube::{Client, client::Body};
use serde_json::{Value, json};

/// A request that is no watch.
pub(crate) struct Call {
    pub(crate) method: String,
    /// The last segment of its path.
    pub(crate) name: String,
    pub(crate) body: Value,
}

/// A status and a body; `None` never answers.
pub(crate) type Answer = Option<(u16, Value)>;

/// Watches stay open, and bring no event.
#[derive(Clone)]
pub(crate) struct FakeCluster {
    answer: Arc<dyn Fn(Call) -> Answer + Send + Sync>,
    watches: Arc<Mutex<Vec<Weak<String>>>>,
}

pub(crate) fn empty_list() -> (u16, Value) {
    (200, json!({ "metadata": { "resourceVersion": "1" }, "items": [] }))
}

pub(crate) fn failure(code: u16, reason: &str) -> (u16, Value) {
    (code, json!({ "status": "Failure", "code": code, "reason": reason, "message": reason }))
}

impl FakeCluster {
    pub(crate) fn new(answer: impl Fn(Call) -> Answer + Send + Sync + 'static) -> Self {
        Self { answer: Arc::new(answer), watches: Arc::default() }
    }

    /// The plural of each kind that is being watched, once for each watch.
    pub(crate) fn open_watches(&self) -> Vec<String> {
        let watches = self.watches.lock().unwrap();
        watches.iter().filter_map(|it| Some(it.upgrade()?.to_string())).collect()
    }

    pub(crate) fn client(&self) -> Client {
        let cluster = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let cluster = cluster.clone();
            async move {
                let name = request.uri().path().rsplit('/').next().unwrap().to_owned();
                if request.uri().query().is_some_and(|query| query.contains("watch=true")) {
                    let open = Arc::new(name);
                    cluster.watches.lock().unwrap().push(Arc::downgrade(&open));
                    let silence = futures::stream::pending()
                        .map(move |()| Ok(Frame::data(Bytes::from(open.to_string()))));
                    return Ok::<_, Infallible>(Response::new(BodyExt::boxed(StreamBody::new(
                        silence,
                    ))));
                }
                let method = request.method().to_string();
                let body = request.into_body().collect().await.unwrap().to_bytes();
                let body = serde_json::from_slice(&body).unwrap_or_default();
                let Some((status, body)) = (cluster.answer)(Call { method, name, body }) else {
                    return std::future::pending().await;
                };
                let body = Full::from(body.to_string()).boxed();
                Ok(Response::builder().status(status).body(body).unwrap())
            }
        });
        Client::new(service, "default")
    }
}
