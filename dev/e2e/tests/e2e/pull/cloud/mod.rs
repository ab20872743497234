//! The clouds' token services on loopback. A request that departs from the protocol fails the test.

mod aws;
mod azure;
mod google;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, bail, ensure};
use axum::{
    Router,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch};

pub(super) use self::{
    aws::{REGION, ROLE},
    azure::{ACR, CLIENT, MANAGED, TENANT},
    google::{ACCOUNT, PROVIDER},
};

pub(super) struct Cloud {
    pub(super) url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    asked: Vec<String>,
    violations: Vec<String>,
    fault: Option<Fault>,
}

/// What the route whose path ends like this answers instead. The route `/` is named `ECR`.
#[derive(Clone)]
pub(super) struct Fault {
    pub(super) route: &'static str,
    pub(super) status: u16,
    pub(super) header: Option<(&'static str, String)>,
    pub(super) body: String,
}

struct Request {
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
    now: Timestamp,
}

impl Cloud {
    pub(super) async fn start(clock: watch::Receiver<Timestamp>) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let cloud =
            Self { url: format!("http://{}", listener.local_addr()?), state: Arc::default() };
        let state = cloud.state.clone();
        let routes = Router::new().fallback(move |method, uri, headers, body| {
            std::future::ready(state.lock().expect("no holder has panicked").answer(&Request {
                method,
                uri,
                headers,
                body,
                now: *clock.borrow(),
            }))
        });
        tokio::spawn(async { axum::serve(listener, routes).await });
        Ok(cloud)
    }

    pub(super) fn set_fault(&self, fault: Option<Fault>) {
        self.state.lock().expect("no holder has panicked").fault = fault;
    }

    /// The paths that were asked since the last call.
    #[track_caller]
    pub(super) fn asked(&self) -> Vec<String> {
        let state = &mut *self.state.lock().expect("no holder has panicked");
        assert_eq!(state.violations, [""; 0]);
        std::mem::take(&mut state.asked)
    }
}

impl State {
    fn answer(&mut self, request: &Request) -> Response {
        let path = request.uri.path();
        self.asked.push(path.into());
        if let Some(Fault { status, header, body, .. }) = self
            .fault
            .clone()
            .filter(|it| if path == "/" { it.route == "ECR" } else { path.ends_with(it.route) })
        {
            return (StatusCode::from_u16(status).expect("a status"), header.map(|it| [it]), body)
                .into_response();
        }
        let route = || match path.split('/').nth(1) {
            Some("entra") => azure::log_in(request),
            Some("metadata") => azure::managed_identity(request),
            Some("oauth2") => azure::registry(request),
            Some("sts") => aws::assume_role(request),
            Some("") => aws::authorize(request),
            Some("v1") if path == "/v1/token" => google::exchange(request),
            Some("v1") => google::impersonate(request),
            _ => bail!("no such route"),
        };
        route().map(IntoResponse::into_response).unwrap_or_else(|violation| {
            println!("{path}: {violation:#}");
            self.violations.push(format!("{path}: {violation:#}"));
            StatusCode::BAD_REQUEST.into_response()
        })
    }
}

fn fields(encoded: &str) -> Value {
    json!(BTreeMap::from_iter(form_urlencoded::parse(encoded.as_bytes())))
}

impl Request {
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default()
    }

    fn form(&self) -> Result<Value> {
        ensure!(
            self.method == Method::POST
                && self.header("content-type") == "application/x-www-form-urlencoded"
        );
        Ok(fields(&self.body))
    }

    /// The form without this field, which must hold a short token of `default/app` for this audience alone.
    fn form_with_token(&self, field: &str, audience: &str) -> Result<Value> {
        let mut form = self.form()?;
        let token = form.as_object_mut().and_then(|it| it.remove(field)).context("no token")?;
        let claims = token.as_str().and_then(|it| it.split('.').nth(1)).context("no JWT")?;
        let claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(claims)?)?;
        let life =
            claims["exp"].as_i64().zip(claims["iat"].as_i64()).map(|(end, start)| end - start);
        ensure!(
            claims["aud"] == json!([audience])
                && claims["sub"] == "system:serviceaccount:default:app"
                && life == Some(600),
            "{claims}"
        );
        Ok(form)
    }
}
