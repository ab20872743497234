//! TCP, with or without TLS.

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use async_trait::async_trait;
use hyper::Uri;
use rustls::{
    ClientConfig, RootCertStore, SupportedProtocolVersion,
    pki_types::{CertificateDer, ServerName},
};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;

use super::{Connector, Stream};
use crate::Error;

/// Connects to a host and a port.
#[derive(Clone)]
pub struct Tcp {
    host: String,
    port: u16,
    deadline: Duration,
    tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
}

impl Tcp {
    /// In the clear. The deadline also covers any handshake.
    pub fn new(host: impl Into<String>, port: u16, deadline: Duration) -> Self {
        Self { host: host.into(), port, deadline, tls: None }
    }

    /// Over TLS, to a server whose certificate has this name.
    #[must_use]
    pub fn with_tls(self, config: Arc<ClientConfig>, name: ServerName<'static>) -> Self {
        Self { tls: Some((config, name)), ..self }
    }

    async fn open(&self) -> io::Result<Box<dyn Stream>> {
        let socket = TcpStream::connect((self.host.as_str(), self.port)).await?;
        socket.set_nodelay(true)?;
        let Some((config, name)) = self.tls.clone() else { return Ok(Box::new(socket)) };
        Ok(Box::new(TlsConnector::from(config).connect(name, socket).await?))
    }
}

#[async_trait]
impl Connector for Tcp {
    async fn connect(&self) -> Result<Box<dyn Stream>, Error> {
        let opened = timeout(self.deadline, self.open()).await.map_err(io::Error::from).flatten();
        opened.map_err(|error| match error.get_ref().and_then(|it| it.downcast_ref()) {
            Some(
                cause @ (rustls::Error::InvalidCertificate(_) | rustls::Error::InvalidMessage(_)),
            ) => Error::Untrusted(cause.clone()),
            _ => Error::Unreachable(format!("{}, port {},", self.host, self.port), error.into()),
        })
    }
}

/// TLS that trusts these authorities alone, and shows no certificate itself.
pub fn trusting(
    authorities: impl IntoIterator<Item = CertificateDer<'static>>,
    versions: &[&'static SupportedProtocolVersion],
) -> Result<Arc<ClientConfig>, Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities);
    if roots.is_empty() {
        return Err(Error::NoAuthority);
    }
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, but builds with a C compiler alone"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(versions);
    Ok(builder
        .map_err(Error::Untrusted)?
        .with_root_certificates(roots)
        .with_no_client_auth()
        .into())
}

/// A URL's host, without the brackets of an IPv6 address.
pub fn host_of(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

/// Whether a URL names this machine.
pub fn is_loopback(url: &Uri) -> bool {
    let host = host_of(url);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
