//! The endpoints that the kubelet asks.

use std::io;

use axum::{Router, http::StatusCode, routing::get};
use tokio::net::TcpListener;

/// What a process says about itself. An error is the reason, which anyone may read.
pub trait Probe: Clone + Send + Sync + 'static {
    /// Fails if only a restart will help.
    fn live(&self) -> Result<(), String>;

    /// Fails if the process can't do its work now.
    fn ready(&self) -> impl Future<Output = Result<(), String>> + Send;
}

/// `/healthz` and `/readyz`.
pub fn probe_routes(probe: impl Probe) -> Router {
    let (live, ready) = (probe.clone(), probe);
    Router::new()
        .route("/healthz", get(async move || answer(live.live())))
        .route("/readyz", get(async move || answer(ready.ready().await)))
}

/// Serves the [`probe_routes`] until the future is dropped.
pub async fn serve_probes(listener: TcpListener, probe: impl Probe) -> io::Result<()> {
    axum::serve(listener, probe_routes(probe)).await
}

fn answer(state: Result<(), String>) -> (StatusCode, String) {
    match state {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"),
    }
}
