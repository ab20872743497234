//! The server of an agent.

use std::{io, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, future::ready, stream};
use hsm_core::{DeviceError, HsmClient};
use rustls::ServerConfig;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tonic::{Request, Response, Status, transport::Server};

use crate::{
    HTTP2, MESSAGE_BYTES, polls,
    proto::{
        self,
        device_server::{Device, DeviceServer},
    },
    wire::{
        Malformed, decode_fence, decode_key, decode_pin, decode_record, decode_stamp, encode_record,
    },
};

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(5);
const HANDSHAKES_AT_ONCE: usize = 256;
const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// The server has failed.
#[derive(Debug, thiserror::Error)]
#[error("the gRPC server has failed")]
pub struct ServeError(#[source] tonic::transport::Error);

/// Offers a device to each client that `tls` accepts, until `stop` is ready and calls have ended.
pub async fn serve(
    device: Arc<dyn HsmClient>,
    listener: TcpListener,
    tls: ServerConfig,
    stop: impl Future<Output = ()>,
) -> Result<(), ServeError> {
    let service =
        DeviceServer::new(Service(device.clone())).max_decoding_message_size(MESSAGE_BYTES);
    let mut pollers = JoinSet::new();
    let calls = accept(listener, tls, &[polls::PROTOCOL, HTTP2]).filter_map(move |stream| {
        while pollers.try_join_next().is_some() {}
        if stream.get_ref().1.alpn_protocol() != Some(polls::PROTOCOL) {
            return ready(Some(io::Result::Ok(stream)));
        }
        pollers.spawn(polls::answer(device.clone(), stream));
        ready(None)
    });
    Server::builder()
        .http2_keepalive_interval(Some(KEEP_ALIVE))
        .serve_with_incoming_shutdown(service, calls, stop)
        .await
        .map_err(ServeError)
}

/// The connections that `tls` accepts, for a gRPC server.
pub fn tls_connections(
    listener: TcpListener,
    tls: ServerConfig,
) -> impl Stream<Item = io::Result<TlsStream<TcpStream>>> {
    accept(listener, tls, &[HTTP2]).map(Ok)
}

/// Handshakes run side by side, so that a peer that says nothing holds up no other.
fn accept(
    listener: TcpListener,
    mut tls: ServerConfig,
    protocols: &[&[u8]],
) -> impl Stream<Item = TlsStream<TcpStream>> + use<> {
    tls.alpn_protocols = protocols.iter().map(|it| it.to_vec()).collect();
    let tls = TlsAcceptor::from(Arc::new(tls));
    let sockets = stream::unfold(listener, async |listener| {
        loop {
            match listener.accept().await {
                Ok(accepted) => return Some((accepted, listener)),
                Err(error) => tracing::warn!(%error, "a connection could not be accepted"),
            }
            // Mostly there are no file descriptors left, and trying at once would spin.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    });
    let handshakes = sockets.map(move |(socket, peer)| {
        let tls = tls.clone();
        async move {
            socket.set_nodelay(true).ok()?;
            let accepted =
                tokio::time::timeout(HANDSHAKE_DEADLINE, tls.accept(socket)).await.ok()?;
            accepted
                .inspect_err(|error| tracing::warn!(%peer, %error, "a client was turned away"))
                .ok()
        }
    });
    handshakes.buffer_unordered(HANDSHAKES_AT_ONCE).filter_map(ready)
}

pub(crate) async fn inventory(
    device: &dyn HsmClient,
    request: proto::InventoryRequest,
) -> Result<proto::InventoryReply, Malformed> {
    Ok(match device.inventory(request.since.map(TryInto::try_into).transpose()?).await {
        Ok(inventory) => inventory.into(),
        Err(error) => proto::InventoryReply { failure: Some(error.into()), ..Default::default() },
    })
}

pub(crate) struct Service(pub(crate) Arc<dyn HsmClient>);

type Answer<T> = Result<Response<T>, Status>;

fn done(result: Result<(), DeviceError>) -> Answer<proto::Done> {
    Ok(Response::new(proto::Done { failure: result.err().map(Into::into) }))
}

impl From<Malformed> for Status {
    fn from(malformed: Malformed) -> Self {
        Self::invalid_argument(malformed.to_string())
    }
}

#[tonic::async_trait]
impl Device for Service {
    async fn info(&self, _: Request<proto::InfoRequest>) -> Answer<proto::InfoReply> {
        Ok(Response::new(match self.0.info().await {
            Ok(info) => info.into(),
            Err(error) => proto::InfoReply { failure: Some(error.into()), ..Default::default() },
        }))
    }

    async fn inventory(
        &self,
        request: Request<proto::InventoryRequest>,
    ) -> Answer<proto::InventoryReply> {
        Ok(Response::new(inventory(&*self.0, request.into_inner()).await?))
    }

    async fn read(&self, request: Request<proto::ReadRequest>) -> Answer<proto::ReadReply> {
        let mut reply = proto::ReadReply::default();
        match self.0.read(&decode_key(&request.get_ref().key)?).await {
            Ok(Some(record)) => reply.record = encode_record(&record),
            Ok(None) => reply.absent = true,
            Err(error) => reply.failure = Some(error.into()),
        }
        Ok(Response::new(reply))
    }

    async fn promise(&self, request: Request<proto::Fence>) -> Answer<proto::Done> {
        done(self.0.promise(decode_fence(Some(request.into_inner()))?).await)
    }

    async fn store(&self, request: Request<proto::StoreRequest>) -> Answer<proto::Done> {
        let proto::StoreRequest { fence, record } = request.into_inner();
        done(self.0.store(decode_fence(fence)?, decode_record(&record)?).await)
    }

    async fn store_many(
        &self,
        request: Request<proto::StoreManyRequest>,
    ) -> Answer<proto::StoreManyReply> {
        let mut records = Vec::new();
        for proto::StoreRequest { fence, record } in request.into_inner().stores {
            records.push((decode_fence(fence)?, decode_record(&record)?));
        }
        let answers = self.0.store_many(records).await.into_iter();
        let answers = answers.map(|result| proto::Done { failure: result.err().map(Into::into) });
        Ok(Response::new(proto::StoreManyReply { answers: answers.collect() }))
    }

    async fn renew(&self, _: Request<proto::RenewRequest>) -> Answer<proto::Done> {
        done(self.0.renew().await)
    }

    async fn purge(&self, request: Request<proto::PurgeRequest>) -> Answer<proto::Done> {
        let proto::PurgeRequest { fence, key, stamp } = request.into_inner();
        done(self.0.purge(decode_fence(fence)?, &decode_key(&key)?, decode_stamp(&stamp)?).await)
    }

    async fn scrub(&self, _: Request<proto::ScrubRequest>) -> Answer<proto::Done> {
        done(self.0.scrub().await)
    }

    async fn legacy_objects(
        &self,
        request: Request<proto::LegacyRequest>,
    ) -> Answer<proto::LegacyReply> {
        let mut reply = proto::LegacyReply::default();
        match self.0.legacy_objects(request.into_inner().name).await {
            Ok(objects) => reply.objects = objects.into_iter().map(Into::into).collect(),
            Err(error) => reply.failure = Some(error.into()),
        }
        Ok(Response::new(reply))
    }

    async fn discard_legacy(&self, request: Request<proto::DiscardRequest>) -> Answer<proto::Done> {
        done(self.0.discard_legacy(&request.get_ref().name).await)
    }

    async fn change_pin(&self, request: Request<proto::ChangePinRequest>) -> Answer<proto::Done> {
        let proto::ChangePinRequest { old_pin, new_pin } = request.into_inner();
        done(self.0.change_pin(&decode_pin(&old_pin)?, &decode_pin(&new_pin)?).await)
    }
}
