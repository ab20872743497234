//! One TLS connection to the endpoint, and what its answers mean.

use std::{pin::pin, time::Duration};

use bytes::Bytes;
use hsm_client::http::{self, Tcp, host_of, read_body, trusting};
use hyper::{
    Response, StatusCode, Uri,
    header::{CONTENT_TYPE, HOST},
};
use rustls::pki_types::{CertificateDer, ServerName, pem::PemObject};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::timeout;
use zeroize::Zeroizing;

use super::Error;
use crate::{Refusal, wire::Refused};

const ANSWER_BYTES: usize = 4 << 20;
const CONNECTING: Duration = Duration::from_secs(10);

/// Longer than the endpoint's own deadline.
const ANSWERING: Duration = Duration::from_secs(20);

/// The operator closes a connection that is idle for 10 seconds, and a chip may take longer.
const IDLE: Duration = Duration::from_secs(4);

pub(super) struct Server {
    url: Uri,
    tcp: Tcp,
}

pub(super) struct Connection<'a>(&'a Server, http::Connection);

fn unavailable(cause: impl ToString) -> Error {
    Refusal::Unavailable(cause.to_string()).into()
}

pub(super) fn https(url: &str) -> Option<Uri> {
    let parsed = url.parse::<Uri>().ok().filter(|it| it.scheme_str() == Some("https"))?;
    let has_odd_port = parsed.port_u16().is_none() && parsed.authority()? != parsed.host()?;
    (!host_of(&parsed).is_empty() && !has_odd_port && !url.contains(['@', '?', '#']))
        .then_some(parsed)
}

impl Server {
    pub(super) fn new(url: &str, authorities: &[u8], name: Option<&str>) -> Result<Self, Error> {
        let url = https(url).filter(|url| url.path() == "/");
        let url = url.ok_or(Error::Setting("the server must look like https://HOST:PORT"))?;
        let name = ServerName::try_from(name.unwrap_or(host_of(&url)).to_owned())
            .map_err(|_| Error::Setting("the server's name is no DNS name or IP address"))?;
        let authorities = CertificateDer::pem_slice_iter(authorities).flatten();
        let tls = trusting(authorities, rustls::DEFAULT_VERSIONS)
            .map_err(|_| Error::Setting("the CA file holds no certificate in PEM"))?;
        let tcp = Tcp::new(host_of(&url), url.port_u16().unwrap_or(443), CONNECTING);
        Ok(Self { url, tcp: tcp.with_tls(tls, name) })
    }

    pub(super) async fn connect(&self) -> Result<Connection<'_>, Error> {
        Ok(Connection(
            self,
            http::Connection::open(&self.tcp).await.map_err(|it| self.explain(it))?,
        ))
    }

    fn explain(&self, error: hsm_client::Error) -> Error {
        use hsm_client::Error::{Lost, TooLarge, Unreachable, Untrusted};
        match error {
            Untrusted(cause) => Error::Untrusted(cause.to_string()),
            Unreachable(_, cause) => unavailable(format!("{} can't be reached: {cause}", self.url)),
            Lost(cause) => unavailable(format!("the connection broke: {cause}")),
            TooLarge(_) => Error::Answer("is past the limit of 4 MiB".into()),
            other => unavailable(other),
        }
    }
}

impl Connection<'_> {
    pub(super) async fn post<T: DeserializeOwned>(
        &mut self,
        route: &str,
        request: &impl Serialize,
    ) -> Result<T, Error> {
        let body = Zeroizing::new(serde_json::to_vec(request).map_err(unavailable)?);
        let answer = self.send(route, Bytes::from_owner(body)).await?;
        interpret(answer.status(), answer.body())
    }

    /// Keeps the connection in use during slow work.
    pub(super) async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            match timeout(IDLE, &mut work).await {
                Ok(done) => return done,
                // If this fails, so will the next request.
                Err(_) => drop(self.send("", Bytes::new()).await),
            }
        }
    }

    async fn send(&mut self, route: &str, body: Bytes) -> Result<Response<Bytes>, Error> {
        let request = hyper::Request::post(format!("/v1/{route}"))
            .header(HOST, self.0.url.authority().map_or("", |it| it.as_str()))
            .header(CONTENT_TYPE, "application/json")
            .body(body)
            .map_err(unavailable)?;
        let exchange = async { read_body(self.1.send(request).await?, ANSWER_BYTES).await };
        let answer = timeout(ANSWERING, exchange).await;
        answer
            .map_err(|_| unavailable("the server does not answer"))?
            .map_err(|it| self.0.explain(it))
    }
}

fn interpret<T: DeserializeOwned>(status: StatusCode, body: &[u8]) -> Result<T, Error> {
    if status == StatusCode::OK {
        // serde's own error would quote the answer.
        return serde_json::from_slice(body).map_err(|_| Error::Answer("is malformed".into()));
    }
    let is_passing = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
    let refused = serde_json::from_slice::<Refused>(body).ok();
    let Some(Refused { outcome, reason }) = refused else {
        return Err(match is_passing {
            true => unavailable(format!("the server answers {status}")),
            false => Error::Answer(format!("has the status {status}")),
        });
    };
    let reason = reason.chars().map(|c| if c.is_control() { ' ' } else { c }).take(1000).collect();
    Err(Error::Refused(match &*outcome {
        _ if is_passing => Refusal::Unavailable(reason),
        "pending" => Refusal::Pending(reason),
        _ => Refusal::Denied(reason),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_are_told_apart_and_cannot_steer_a_terminal() {
        for (status, body, told) in [
            (403, r#"{"outcome":"denied","reason":"a\u001b\nb"}"#, "denied: a  b"),
            (403, r#"{"outcome":"pending","reason":"x"}"#, "not approved: x"),
            (503, r#"{"outcome":"unavailable","reason":"x"}"#, "unavailable: x"),
            (502, "<html>", "unavailable: the server answers 502"),
            (307, "", "the server's answer has the status 307"),
            (200, r#""hunter2""#, "the server's answer is malformed;"),
        ] {
            let error = interpret::<u8>(status.try_into().unwrap(), body.as_bytes()).unwrap_err();
            assert!(error.to_string().starts_with(told), "{error}");
        }
    }

    #[test]
    fn only_plain_https_urls_are_taken() {
        for url in ["https://a", "https://a:1/", "https://[::1]:1"] {
            assert!(https(url).is_some(), "{url}");
        }
        for url in ["http://a", "a:1", "https://u:p@a:1", "https://a:99999", "https://:1"] {
            assert!(https(url).is_none(), "{url}");
        }
    }
}
