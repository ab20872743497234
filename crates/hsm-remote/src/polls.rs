//! Polls on a connection of their own. Every read waits for one, and gRPC costs several times as much.
//!
//! The protocol is chosen in the TLS handshake. Each side sends the messages of `Inventory` in turn,
//! each after its length in four bytes. An agent that does not know it is polled over gRPC.

use std::{
    io,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use hsm_core::HsmClient;
use prost::Message;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::{Instant, timeout},
};
use tokio_rustls::{TlsConnector, client};

use crate::{
    HTTP2, MESSAGE_BYTES,
    proto::{InventoryReply, InventoryRequest},
    server::inventory,
};

pub(crate) const PROTOCOL: &[u8] = b"hsm-poll/1";

/// An operator polls once a second, so a connection that is silent for this long has lost it.
const SILENCE: Duration = Duration::from_secs(60);
const REQUEST_BYTES: usize = 1024;

/// An agent that only spoke gRPC may have been upgraded since.
const ASK_AGAIN: Duration = Duration::from_secs(600);

type Connection = BufReader<client::TlsStream<TcpStream>>;

pub(crate) struct Poller {
    address: String,
    name: ServerName<'static>,
    tls: TlsConnector,
    /// Taken out for each poll, so that one which is dropped half-way leaves no answer behind.
    idle: Mutex<Idle>,
}

#[derive(Default)]
enum Idle {
    #[default]
    Closed,
    Open(Box<Connection>),
    Unsupported(Instant),
}

async fn send(stream: &mut (impl AsyncWrite + Unpin), message: &impl Message) -> io::Result<()> {
    let length = message.encoded_len();
    let mut frame = Vec::with_capacity(4 + length);
    frame.extend(u32::try_from(length).map_err(io::Error::other)?.to_be_bytes());
    message.encode(&mut frame)?;
    stream.write_all(&frame).await?;
    stream.flush().await
}

async fn receive<M: Message + Default>(
    stream: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> io::Result<M> {
    let length = usize::try_from(stream.read_u32().await?).ok().filter(|it| *it <= limit);
    let mut frame = vec![0; length.ok_or_else(|| io::Error::other("a message is past its limit"))?];
    stream.read_exact(&mut frame).await?;
    Ok(M::decode(bytes::Bytes::from(frame))?)
}

pub(crate) async fn answer(
    device: Arc<dyn HsmClient>,
    stream: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let exchange = async {
            let reply = inventory(&*device, receive(&mut stream, REQUEST_BYTES).await?).await;
            send(&mut stream, &reply.map_err(io::Error::other)?).await
        };
        timeout(SILENCE, exchange).await??;
    }
}

impl Poller {
    pub(crate) fn new(address: &str, name: ServerName<'static>, mut tls: ClientConfig) -> Self {
        tls.alpn_protocols = vec![PROTOCOL.into(), HTTP2.into()];
        Self { address: address.into(), name, tls: Arc::new(tls).into(), idle: Mutex::default() }
    }

    fn swap(&self, idle: Idle) -> Idle {
        std::mem::replace(&mut self.idle.lock().unwrap_or_else(PoisonError::into_inner), idle)
    }

    /// `None` if the agent must be asked over gRPC.
    pub(crate) async fn poll(
        &self,
        request: &InventoryRequest,
    ) -> io::Result<Option<InventoryReply>> {
        match self.swap(Idle::Closed) {
            Idle::Unsupported(since) if since.elapsed() < ASK_AGAIN => {
                self.swap(Idle::Unsupported(since));
                return Ok(None);
            }
            // The agent may have closed it, or been restarted. A poll can be repeated.
            Idle::Open(connection) => {
                if let Ok(reply) = self.exchange(connection, request).await {
                    return Ok(Some(reply));
                }
            }
            _ => {}
        }
        let socket = TcpStream::connect(&self.address).await?;
        socket.set_nodelay(true)?;
        let stream = Box::pin(self.tls.connect(self.name.clone(), socket)).await?;
        if stream.get_ref().1.alpn_protocol() != Some(PROTOCOL) {
            self.swap(Idle::Unsupported(Instant::now()));
            return Ok(None);
        }
        self.exchange(Box::new(BufReader::new(stream)), request).await.map(Some)
    }

    async fn exchange(
        &self,
        mut connection: Box<Connection>,
        request: &InventoryRequest,
    ) -> io::Result<InventoryReply> {
        send(&mut connection, request).await?;
        let reply = receive(&mut connection, MESSAGE_BYTES).await?;
        self.swap(Idle::Open(connection));
        Ok(reply)
    }
}

impl std::fmt::Debug for Poller {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Poller").field("address", &self.address).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use hsm_core::MemoryClient;
    use hsm_trust::{Authority, Role};
    use tokio::net::TcpListener;

    use super::*;
    use crate::{
        RemoteClient, proto::device_server::DeviceServer, server::Service, tls_connections,
    };

    #[tokio::test]
    async fn an_agent_that_knows_only_grpc_is_polled_over_that() {
        let authority = Authority::generate().unwrap();
        let [ours, theirs] = [Role::Operator, Role::Agent].map(|it| authority.issue(it).unwrap());
        let (listener, device) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(MemoryClient::new()));
        let address = listener.local_addr().unwrap().to_string();
        let connections = tls_connections(listener, theirs.server_config().unwrap());
        tokio::spawn(
            tonic::transport::Server::builder()
                .serve_with_incoming(DeviceServer::new(Service(device.clone())), connections),
        );
        let client =
            RemoteClient::new(&address, Role::Agent.server_name(), ours.client_config().unwrap())
                .unwrap();
        for _ in 0..2 {
            assert_eq!(client.inventory(None).await, device.inventory(None).await);
        }
    }

    #[tokio::test]
    async fn a_length_past_the_limit_is_refused_before_it_is_read() {
        let refusal =
            receive::<InventoryRequest>(&mut &[0xff; 4][..], REQUEST_BYTES).await.unwrap_err();
        assert_eq!(refusal.to_string(), "a message is past its limit");
    }
}
