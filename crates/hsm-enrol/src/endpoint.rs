//! The routes, their deadline, and the record of each outcome.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Extension, Router,
    body::{Body, to_bytes},
    extract::{ConnectInfo, Path, State},
    http::{
        StatusCode,
        header::{CACHE_CONTROL, CONTENT_TYPE},
    },
    response::{IntoResponse, Response},
    routing::post,
};
use hsm_core::SecretPath;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use crate::{
    Authorizer, Claim, Grants, Refusal,
    wire::{REQUEST_BYTES, Refused, Request},
};

const DEADLINE: Duration = Duration::from_secs(15);
const STEPS: [&str; 3] = ["challenge", "join", "secret"];

/// Takes figures for metrics. Every name comes from a fixed set.
pub trait Meter: Send + Sync {
    /// A request has ended as `allowed`, `denied`, `pending` or `unavailable`.
    fn outcome(&self, method: &'static str, step: &'static str, outcome: &'static str);

    /// One stage has ended, or was cut off: `challenge`, `authorize`, `token` or `read`.
    fn stage(&self, stage: &'static str, took: Duration);
}

/// The enrolment endpoint. Serve its routes over TLS only.
#[must_use]
pub struct Endpoint {
    methods: BTreeMap<&'static str, Arc<dyn Authorizer>>,
    grants: Arc<dyn Grants>,
    meter: Option<Arc<dyn Meter>>,
}

struct Timing<'a>(Option<&'a dyn Meter>, &'static str, Instant);

impl Drop for Timing<'_> {
    fn drop(&mut self) {
        self.0.inspect(|meter| meter.stage(self.1, self.2.elapsed()));
    }
}

impl Endpoint {
    /// An endpoint with no method yet.
    pub fn new(grants: Arc<dyn Grants>) -> Self {
        Self { methods: BTreeMap::new(), grants, meter: None }
    }

    /// Adds a method, under `/v1/NAME/`.
    pub fn method(mut self, name: &'static str, authorizer: Arc<dyn Authorizer>) -> Self {
        self.methods.insert(name, authorizer);
        self
    }

    /// Reports outcomes and times.
    pub fn meter(self, meter: Arc<dyn Meter>) -> Self {
        Self { meter: Some(meter), ..self }
    }

    /// The routes.
    pub fn into_router(self) -> Router {
        Router::new().route("/v1/{method}/{step}", post(answer)).with_state(Arc::new(self))
    }

    async fn timed<T>(&self, stage: &'static str, work: impl Future<Output = T>) -> T {
        let _timing = Timing(self.meter.as_deref(), stage, Instant::now());
        work.await
    }

    /// Fills in the claim as soon as it is known, for the log.
    async fn decide(
        &self,
        authorizer: &dyn Authorizer,
        step: &str,
        claim: &mut Claim,
        path: &mut Option<SecretPath>,
        body: Body,
    ) -> Result<Value, Refusal> {
        let denied = |cause: &str| Refusal::Denied(cause.into());
        let body = to_bytes(body, REQUEST_BYTES)
            .await
            .map_err(|_| denied("the request is cut short, or past the limit of 32 KiB"))?;
        let request: Request<Value> =
            serde_json::from_slice(&body).map_err(|_| denied("the request is malformed"))?;
        if !hsm_core::is_dns_name(&request.name) {
            return Err(denied(
                "the name is no Node's; use lower-case letters, digits, '-' and '.'",
            ));
        }
        claim.name = request.name;
        if step == "challenge" {
            return self.timed("challenge", authorizer.challenge(claim, &request.evidence)).await;
        }
        let admission =
            self.timed("authorize", authorizer.authorize(claim, &request.evidence)).await?;
        if step == "join" {
            return Ok(json!(self.timed("token", self.grants.join(&admission)).await?));
        }
        *path = request.path.and_then(|text| text.parse().ok());
        let granted =
            path.as_ref().filter(|path| admission.paths.iter().any(|it| it.matches(path)));
        let granted = granted
            .ok_or_else(|| denied("that path is not among the machine's; add it to its record"))?;
        Ok(json!(self.timed("read", self.grants.secret(&admission, granted)).await?))
    }
}

async fn answer(
    State(endpoint): State<Arc<Endpoint>>,
    Path((method, step)): Path<(String, String)>,
    peer: Option<Extension<ConnectInfo<SocketAddr>>>,
    body: Body,
) -> Response {
    let route =
        endpoint.methods.get_key_value(&*method).zip(STEPS.into_iter().find(|it| *it == step));
    let Some(((&method, authorizer), step)) = route else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let (mut claim, mut path) = (Claim { name: String::new(), peer: peer.map(|it| it.0.0) }, None);
    let decided =
        timeout(DEADLINE, endpoint.decide(&**authorizer, step, &mut claim, &mut path, body)).await;
    let decided = decided.unwrap_or(Err(Refusal::Unavailable("no decision came in time".into())));

    let (outcome, reason) =
        decided.as_ref().map_or_else(|it| (it.outcome(), Some(it.reason())), |_| ("allowed", None));
    endpoint.meter.iter().for_each(|meter| meter.outcome(method, step, outcome));
    if step != "challenge" || decided.is_err() {
        let (peer, path) = (
            claim.peer.map(|it| tracing::field::display(it.ip())),
            path.as_ref().map(SecretPath::as_str),
        );
        tracing::info!(target: "hsm_audit", machine = claim.name, peer, method, step, path, outcome, reason, "enrolment");
    }
    let (status, body) = match &decided {
        Ok(body) => (StatusCode::OK, body.to_string()),
        Err(refusal) => {
            let is_final = !matches!(refusal, Refusal::Unavailable(_));
            let refused = Refused { outcome: outcome.into(), reason: refusal.reason().into() };
            (
                if is_final { StatusCode::FORBIDDEN } else { StatusCode::SERVICE_UNAVAILABLE },
                json!(refused).to_string(),
            )
        }
    };
    (status, [(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")], body)
        .into_response()
}

#[cfg(test)]
mod tests {
    use async_trait::async_trait;
    use tower::ServiceExt;

    use super::*;
    use crate::{
        Admission,
        wire::{Bootstrap, Values},
    };

    /// Each of its steps takes ten seconds.
    struct Slow;

    #[async_trait]
    impl Authorizer for Slow {
        async fn authorize(&self, claim: &Claim, _: &Value) -> Result<Admission, Refusal> {
            tokio::time::sleep(Duration::from_secs(10)).await;
            Ok(Admission::new(&claim.name))
        }
    }

    #[async_trait]
    impl Grants for Slow {
        async fn join(&self, _: &Admission) -> Result<Bootstrap, Refusal> {
            tokio::time::sleep(Duration::from_secs(10)).await;
            Ok(Bootstrap {
                token: b"late".to_vec().into(),
                expires: String::new(),
                certificate_authority: String::new(),
            })
        }

        async fn secret(&self, _: &Admission, _: &SecretPath) -> Result<Values, Refusal> {
            panic!("nothing was granted")
        }
    }

    async fn send(step: &str, body: String) -> (u16, String) {
        let routes = Endpoint::new(Arc::new(Slow)).method("own", Arc::new(Slow)).into_router();
        let request =
            axum::http::Request::post(format!("/v1/own/{step}")).body(Body::from(body)).unwrap();
        let (parts, body) = routes.oneshot(request).await.unwrap().into_parts();
        (
            parts.status.as_u16(),
            String::from_utf8(to_bytes(body, 1000).await.unwrap().into()).unwrap(),
        )
    }

    #[tokio::test(start_paused = true)]
    async fn one_deadline_covers_all_steps_and_bad_requests_reach_none() {
        let request =
            |name: &str| json!({ "name": name, "evidence": {}, "path": "db" }).to_string();
        let (status, body) = send("join", request("edge-1")).await;
        assert!(status == 503 && body.contains("unavailable") && !body.contains("token"), "{body}");
        assert_eq!(send("secret", request("edge-1")).await.0, 403);

        let began = Instant::now();
        for (body, cause) in [
            (request(&"a".repeat(REQUEST_BYTES)), "limit"),
            (request("../x"), "name"),
            ("[".repeat(30_000), "malformed"),
        ] {
            let (status, body) = send("join", body).await;
            assert!(status == 403 && body.contains(cause), "{body}");
        }
        assert_eq!(began.elapsed(), Duration::ZERO);
    }
}
