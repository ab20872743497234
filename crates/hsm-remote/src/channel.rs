//! The connection under a client.

use std::{io, sync::Arc, time::Duration};

use hyper_util::rt::TokioIo;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::{
    Status,
    transport::{Channel, Endpoint, Uri},
};

use crate::HTTP2;

const CONNECT_DEADLINE: Duration = Duration::from_secs(6);

/// A connection whose other end has vanished is given up after twice this.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// A channel over TLS to a server whose certificate carries `name`. It connects when first used.
///
/// Write `uri` as `http://HOST:PORT`: tonic must not add a TLS of its own.
///
/// # Panics
///
/// Outside a Tokio runtime.
pub fn tls_channel(uri: Uri, name: ServerName<'static>, mut tls: ClientConfig) -> Channel {
    tls.alpn_protocols = vec![HTTP2.into()];
    let tls = TlsConnector::from(Arc::new(tls));
    let connector = tower::service_fn(move |uri: Uri| {
        let (tls, name) = (tls.clone(), name.clone());
        async move {
            let socket = TcpStream::connect(uri.authority().map_or("", |it| it.as_str())).await?;
            socket.set_nodelay(true)?;
            io::Result::Ok(TokioIo::new(tls.connect(name, socket).await?))
        }
    });
    Endpoint::from(uri)
        .connect_timeout(CONNECT_DEADLINE)
        .http2_keep_alive_interval(KEEP_ALIVE)
        .keep_alive_timeout(KEEP_ALIVE)
        // A call that only waits for its stream counts as idle.
        .keep_alive_while_idle(true)
        .connect_with_connector_lazy(connector)
}

/// Why a call failed, without the layers that only say "transport error".
pub fn root_cause(status: &Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    causes.last().map_or_else(|| status.message().into(), ToString::to_string)
}
