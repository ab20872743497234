//! One HTTP connection to the operator: to a URL, or through a port-forward.

use std::{net::IpAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Response, StatusCode, Uri,
    body::Incoming,
    client::conn::http1::{SendRequest, handshake},
    header::HOST,
};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::{Instant, timeout},
};

use crate::cluster::{brief, variable};

const POD_PORT: u16 = 8090;
const CONNECT_PATIENCE: Duration = Duration::from_secs(10);

/// Longer than the operator gives a write.
const ANSWER_PATIENCE: Duration = Duration::from_secs(150);

/// The operator closes an idle connection after 10 seconds, and a write must not race with that.
const REUSE: Duration = Duration::from_secs(5);

type Sender = SendRequest<Full<Bytes>>;

#[derive(Clone)]
pub(crate) enum Target {
    Url(Uri),
    /// The stream stays inside this process, so no local port is taken.
    Pod(Box<kube::Api<Pod>>, String),
}

pub(crate) struct Transport {
    target: Target,
    idle: Option<(Sender, Instant)>,
}

fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

pub(crate) fn is_loopback(url: &Uri) -> bool {
    host(url) == "localhost" || host(url).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

impl Target {
    pub(crate) fn parse(url: &str) -> Result<Self> {
        let url = url
            .parse::<Uri>()
            .ok()
            .filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let url = url.context("HSM_API_URL must look like https://HOST:PORT")?;
        ensure!(
            url.scheme_str() == Some("https")
                || is_loopback(&url)
                || variable("HSM_API_ALLOW_PLAIN_HTTP").is_some(),
            "HSM_API_URL would send secrets over the network in the clear; use https, or set HSM_API_ALLOW_PLAIN_HTTP=1"
        );
        Ok(Self::Url(url))
    }

    async fn open(&self) -> Result<Sender> {
        let url = match self {
            Self::Url(url) => url,
            Self::Pod(pods, name) => {
                let forward = pods.portforward(name, &[POD_PORT]).await.map_err(brief);
                let mut forward = forward
                    .with_context(|| format!("the port-forward to the pod {name} has failed"))?;
                return converse(
                    forward.take_stream(POD_PORT).context("the port-forward gives no stream")?,
                )
                .await;
            }
        };
        let secure = url.scheme_str() == Some("https");
        let socket = TcpStream::connect((
            host(url),
            url.port_u16().unwrap_or(if secure { 443 } else { 80 }),
        ))
        .await;
        let socket = socket.with_context(|| format!("the operator at {url} does not answer"))?;
        socket.set_nodelay(true)?;
        if !secure {
            return converse(socket).await;
        }
        let tls = tokio_rustls::TlsConnector::from(Arc::new(tls_config()?));
        let stream = tls.connect(host(url).to_owned().try_into()?, socket).await;
        converse(
            stream.context(
                "TLS has failed; if the authority is your own, name it in HSM_API_CA_FILE",
            )?,
        )
        .await
    }
}

fn tls_config() -> Result<ClientConfig> {
    let certificates = match variable("HSM_API_CA_FILE") {
        Some(file) => CertificateDer::pem_file_iter(&file)
            .and_then(Iterator::collect)
            .ok()
            .with_context(|| format!("{file:?} can't be read as PEM"))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    let builder = ClientConfig::builder_with_provider(hsm_trust::provider())
        .with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Sender> {
    let (sender, connection) = handshake(TokioIo::new(stream)).await?;
    // Its failure reaches the request that it cuts off.
    tokio::spawn(connection);
    Ok(sender)
}

impl Transport {
    pub(crate) fn new(target: Target) -> Self {
        Self { target, idle: None }
    }

    pub(crate) fn target(&self) -> &Target {
        &self.target
    }

    /// Sends a request, and gives its whole answer. It is never sent twice.
    pub(crate) async fn send(
        &mut self,
        request: Request<Full<Bytes>>,
    ) -> Result<(StatusCode, Bytes)> {
        let (head, body) = self.begin(request).await?.into_parts();
        Ok((head.status, unless_lost(body.collect()).await?.to_bytes()))
    }

    /// The same, but the answer's body is still to come.
    pub(crate) async fn begin(
        &mut self,
        mut request: Request<Full<Bytes>>,
    ) -> Result<Response<Incoming>> {
        let (authority, base) = match &self.target {
            Target::Url(url) => (
                url.authority().map_or("", |it| it.as_str()),
                url.path().trim_end_matches('/').trim_end_matches("/api/v1"),
            ),
            Target::Pod(..) => ("localhost", ""),
        };
        *request.uri_mut() = format!("{base}{}", request.uri()).parse()?;
        request.headers_mut().insert(HOST, authority.parse()?);
        let mut sender = match self
            .idle
            .take()
            .filter(|(sender, since)| !sender.is_closed() && since.elapsed() < REUSE)
        {
            Some((sender, _)) => sender,
            None => timeout(CONNECT_PATIENCE, self.target.open())
                .await
                .ok()
                .context("the operator can't be reached in 10 seconds")??,
        };
        let answer = unless_lost(async {
            sender.ready().await?;
            sender.send_request(request).await
        })
        .await?;
        self.idle = Some((sender, Instant::now()));
        Ok(answer)
    }
}

async fn unless_lost<T>(exchange: impl Future<Output = hyper::Result<T>>) -> Result<T> {
    let answer = async { anyhow::Ok(timeout(ANSWER_PATIENCE, exchange).await??) };
    answer.await.context(
        "the operator's answer was lost, so a change may or may not have been made; run this again",
    )
}
