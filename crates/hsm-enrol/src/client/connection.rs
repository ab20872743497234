//! One TLS connection to the endpoint, and what its answers mean.

use std::{io, pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::{
    StatusCode, Uri,
    client::conn::http1::{SendRequest, handshake},
    header::{CONTENT_TYPE, HOST},
};
use hyper_util::rt::TokioIo;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{
    TlsConnector,
    rustls::{
        self, ClientConfig, RootCertStore,
        pki_types::{CertificateDer, ServerName, pem::PemObject},
    },
};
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
    name: ServerName<'static>,
    tls: TlsConnector,
}

pub(super) struct Connection<'a>(&'a Server, SendRequest<Full<Bytes>>);

fn unavailable(cause: impl ToString) -> Error {
    Refusal::Unavailable(cause.to_string()).into()
}

fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

pub(super) fn https(url: &str) -> Option<Uri> {
    let parsed = url.parse::<Uri>().ok().filter(|it| it.scheme_str() == Some("https"))?;
    let has_odd_port = parsed.port_u16().is_none() && parsed.authority()? != parsed.host()?;
    (!host(&parsed).is_empty() && !has_odd_port && !url.contains(['@', '?', '#'])).then_some(parsed)
}

impl Server {
    pub(super) fn new(url: &str, authorities: &[u8], name: Option<&str>) -> Result<Self, Error> {
        let url = https(url).filter(|url| url.path() == "/");
        let url = url.ok_or(Error::Setting("the server must look like https://HOST:PORT"))?;
        let name = ServerName::try_from(name.unwrap_or(host(&url)).to_owned())
            .map_err(|_| Error::Setting("the server's name is no DNS name or IP address"))?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authorities).flatten());
        if roots.is_empty() {
            return Err(Error::Setting("the CA file holds no certificate in PEM"));
        }
        let config = ClientConfig::builder_with_provider(hsm_trust::provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::Untrusted(error.to_string()))?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self { url, name, tls: Arc::new(config).into() })
    }

    pub(super) async fn connect(&self) -> Result<Connection<'_>, Error> {
        let open = async {
            let port = self.url.port_u16().unwrap_or(443);
            let socket = TcpStream::connect((host(&self.url), port)).await?;
            socket.set_nodelay(true)?;
            self.tls.connect(self.name.clone(), socket).await
        };
        let opened = timeout(CONNECTING, open).await.map_err(io::Error::from).flatten();
        let stream =
            opened.map_err(|error| match error.get_ref().and_then(|it| it.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(_)) => Error::Untrusted(error.to_string()),
                _ => unavailable(format!("{} can't be reached: {error}", self.url)),
            })?;
        let (sender, connection) = handshake(TokioIo::new(stream)).await.map_err(unavailable)?;
        // Its failure reaches the request that it cuts off.
        tokio::spawn(connection);
        Ok(Connection(self, sender))
    }
}

impl Connection<'_> {
    pub(super) async fn post<T: DeserializeOwned>(
        &mut self,
        route: &str,
        request: &impl Serialize,
    ) -> Result<T, Error> {
        let body = Zeroizing::new(serde_json::to_vec(request).map_err(unavailable)?);
        let (status, answer) = self.send(route, Bytes::from_owner(body)).await?;
        interpret(status, &answer)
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

    async fn send(
        &mut self,
        route: &str,
        body: Bytes,
    ) -> Result<(StatusCode, Zeroizing<Vec<u8>>), Error> {
        let request = hyper::Request::post(format!("/v1/{route}"))
            .header(HOST, self.0.url.authority().map_or("", |it| it.as_str()))
            .header(CONTENT_TYPE, "application/json")
            .body(Full::new(body))
            .map_err(unavailable)?;
        let exchange = async {
            self.1.ready().await?;
            let (head, body) = self.1.send_request(request).await?.into_parts();
            let body = Limited::new(body, ANSWER_BYTES).collect().await?.to_bytes();
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>((head.status, Vec::from(body).into()))
        };
        let answer = timeout(ANSWERING, exchange).await;
        answer.map_err(|_| unavailable("the server does not answer"))?.map_err(|error| {
            match error.is::<LengthLimitError>() {
                true => Error::Answer("is past the limit of 4 MiB".into()),
                false => unavailable(format!("the connection broke: {error}")),
            }
        })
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
