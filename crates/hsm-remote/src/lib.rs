#![doc = include_str!("../README.md")]

mod channel;
mod client;
mod polls;
mod roaming;
mod server;
mod wire;

pub use channel::{root_cause, tls_channel};
pub use client::{InvalidAddress, RemoteClient};
pub use roaming::RoamingClient;
pub use server::{ServeError, serve, tls_connections};

#[allow(unreachable_pub, reason = "generated")]
mod proto {
    tonic::include_proto!("hsm.secrets.v1");
}

/// The complete inventory of 200,000 paths of the longest kind fits.
const MESSAGE_BYTES: usize = 64 << 20;

const HTTP2: &[u8] = b"h2";
