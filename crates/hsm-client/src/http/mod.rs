//! HTTP/1 connections, for every client in hsm-secrets.
//!
//! No request is ever sent twice, and an error says whether it may have arrived. No proxy is used
//! and no redirect is followed, so a token goes only where it was meant to.

mod connection;
mod endpoint;
mod tcp;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};

pub use self::{
    connection::{Connection, read_body},
    endpoint::Endpoint,
    tcp::{Tcp, host_of, is_loopback, trusting},
};
use crate::Error;

/// Bytes in both directions.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A way to a server, such as TCP or a port-forward.
#[async_trait]
pub trait Connector: Send + Sync {
    /// Opens a new stream, or gives up within seconds.
    async fn connect(&self) -> Result<Box<dyn Stream>, Error>;
}
