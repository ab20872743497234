//! Asking a cloud's service, and saying why it failed without quoting it.

use std::{net::IpAddr, sync::LazyLock, time::Duration};

use bytes::Bytes;
use hsm_core::SecretValue;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    Request, Uri,
    header::{CONTENT_TYPE, RETRY_AFTER},
    http::request::Builder,
};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use jiff::Timestamp;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde_json::Value;
use zeroize::Zeroizing;

use crate::Error;

const DEADLINE: Duration = Duration::from_secs(15);
const ANSWER_BYTES: usize = 256 << 10;

/// AWS throttles with a 400, and Entra refuses a new federated credential for some minutes.
const PASSING: [&str; 4] =
    ["Throttling", "ThrottlingException", "IDPCommunicationError", "AADSTS70021"];

static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

/// An HTTPS client that follows no redirect and uses no proxy. No token goes over plain HTTP beyond loopback.
#[derive(Clone)]
pub struct Http(Client<HttpsConnector<HttpConnector>, Full<Bytes>>);

/// A service's answer with a status of 2xx.
pub(super) struct Answer {
    service: &'static str,
    body: Zeroizing<String>,
}

/// One request to one service.
pub(super) struct Call {
    pub(super) service: &'static str,
    pub(super) request: Builder,
    pub(super) body: Zeroizing<String>,
    /// It carries no credential, and its 404 and 410 mean "not yet".
    pub(super) is_metadata: bool,
}

pub(super) fn encoded(fields: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
}

pub(super) fn at(base: &str, path: &str) -> String {
    format!("{}{path}", base.trim_end_matches('/'))
}

impl Call {
    pub(super) fn post(
        service: &'static str,
        url: String,
        content_type: &str,
        body: String,
    ) -> Self {
        Self {
            service,
            request: Request::post(url).header(CONTENT_TYPE, content_type),
            body: body.into(),
            is_metadata: false,
        }
    }

    pub(super) fn form(service: &'static str, url: String, fields: &[(&str, &str)]) -> Self {
        Self::post(service, url, "application/x-www-form-urlencoded", encoded(fields))
    }

    pub(super) fn header(self, name: &str, value: &str) -> Self {
        Self { request: self.request.header(name, value), ..self }
    }
}

fn is_private_enough(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    url.scheme_str() == Some("https") || host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
}

impl Http {
    /// It trusts the system's authorities, and any in this PEM.
    pub fn new(authorities: &str) -> Result<Self, Error> {
        let (mut roots, junk) = (SYSTEM_ROOTS.clone(), || {
            Error::Invalid("caBundle must hold certificates as PEM".into())
        });
        let given = CertificateDer::pem_slice_iter(authorities.as_bytes())
            .collect::<Result<Vec<_>, _>>()
            .map_err(|_| junk())?;
        if given.is_empty() != authorities.trim().is_empty()
            || roots.add_parsable_certificates(given).1 > 0
        {
            return Err(junk());
        }
        let tls = ClientConfig::builder_with_provider(hsm_trust::provider())
            .with_safe_default_protocol_versions();
        let tls = tls
            .map_err(|error| Error::Invalid(error.to_string()))?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_http1()
            .build();
        Ok(Self(Client::builder(TokioExecutor::new()).build(connector)))
    }

    pub(super) async fn send(&self, call: Call, now: Timestamp) -> Result<Answer, Error> {
        let Call { service, request, body, is_metadata } = call;
        let request = request.body(Full::new(Bytes::from_owner(body))).ok();
        let request = request.filter(|it| is_metadata || is_private_enough(it.uri()));
        let request = request.ok_or_else(|| {
            Error::Invalid(format!("the URL of {service} must be a valid one with https"))
        })?;
        let exchange = async {
            let (head, body) = self.0.request(request).await?.into_parts();
            let body = Limited::new(body, ANSWER_BYTES).collect().await?.to_bytes();
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>((
                head,
                Zeroizing::new(String::from_utf8_lossy(&body).into_owned()),
            ))
        };
        let (head, body) = tokio::time::timeout(DEADLINE, exchange)
            .await
            .unwrap_or(Err("no answer in time".into()))
            .map_err(|error| {
                let root = std::iter::successors(Some(&*error as &dyn std::error::Error), |it| {
                    it.source()
                })
                .last();
                Error::unavailable(
                    format!("{service} can't be asked: {}", root.unwrap_or(&*error)),
                    None,
                )
            })?;
        let status = head.status.as_u16();
        if head.status.is_success() {
            return Ok(Answer { service, body });
        }
        if head.status.is_redirection() {
            return Err(Error::Refused(format!(
                "{service} answers with a redirect, which is never followed; correct its URL"
            )));
        }
        let code = error_code(&body).unwrap_or_default();
        let cause = format!("{service} answers {status} {code}").trim_end().to_owned();
        if matches!(status, 408 | 429 | 500..)
            || is_metadata && matches!(status, 404 | 410)
            || PASSING.contains(&&*code)
        {
            let retry_after =
                head.headers.get(RETRY_AFTER).and_then(|it| pause(it.to_str().ok()?, now));
            return Err(Error::unavailable(cause, retry_after));
        }
        Err(Error::Refused(format!("{cause}; check the identity, whom it trusts, and its rights")))
    }
}

fn pause(retry_after: &str, now: Timestamp) -> Option<Duration> {
    let until = || {
        jiff::fmt::rfc2822::DateTimeParser::new()
            .parse_timestamp(retry_after)
            .ok()?
            .duration_since(now)
            .try_into()
            .ok()
    };
    retry_after.parse().ok().map(Duration::from_secs).or_else(until)
}

fn xml_field(body: &str, name: &str) -> Option<String> {
    let document = roxmltree::Document::parse(body).ok()?;
    document.descendants().find(|node| node.has_tag_name(name))?.text().map(Into::into)
}

/// Only the code: a description may repeat a token, and has a new request id each time.
fn error_code(body: &str) -> Option<String> {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let named = ["/error", "/error/status", "/errors/0/code", "/__type"]
        .iter()
        .find_map(|it| json.pointer(it)?.as_str());
    let code = json["error_codes"][0].as_u64().map(|number| format!("AADSTS{number}"));
    let code = code
        .or(named.and_then(|it| it.rsplit('#').next()).map(Into::into))
        .or_else(|| xml_field(body, "Code"));
    code.filter(|it| it.len() <= 48 && it.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
}

impl Answer {
    pub(super) fn lacks(&self, what: &str) -> Error {
        Error::unavailable(format!("the answer of {} has no usable {what}", self.service), None)
    }

    /// The value at a JSON pointer.
    pub(super) fn field<T>(
        &self,
        pointer: &str,
        read: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<T, Error> {
        let json: Value = serde_json::from_str(&self.body).unwrap_or_default();
        json.pointer(pointer)
            .and_then(read)
            .ok_or_else(|| self.lacks(pointer.rsplit('/').next().unwrap_or_default()))
    }

    pub(super) fn token(&self, pointer: &str) -> Result<SecretValue, Error> {
        self.field(pointer, |it| it.as_str().filter(|it| !it.is_empty()).map(Into::into))
    }

    pub(super) fn xml(&self, name: &str) -> Result<Zeroizing<String>, Error> {
        xml_field(&self.body, name).map(Into::into).ok_or_else(|| self.lacks(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_tokens_stay_off_plain_http() {
        let now = "2026-01-01T00:00:00Z".parse().unwrap();
        let pauses = ["7", "Thu, 01 Jan 2026 00:02:00 GMT", "soon"]
            .map(|it| pause(it, now).map(|it| it.as_secs()));
        assert_eq!(pauses, [Some(7), Some(120), None]);
        let urls = [
            "https://a.invalid",
            "http://127.0.0.1:1",
            "http://a.invalid",
            "http://127.0.0.1.invalid",
        ];
        assert_eq!(
            urls.map(|it| is_private_enough(&it.parse().unwrap())),
            [true, true, false, false]
        );
    }
}
