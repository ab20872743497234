//! The report of a node's sticks to the operator: both ends.

use std::{future::pending, net::SocketAddr, time::Duration};

use futures::{
    Stream, StreamExt, TryStreamExt,
    future::ready,
    stream::{self, BoxStream},
};
use rustls::{ClientConfig, ServerConfig, pki_types::ServerName};
use tokio::{net::TcpListener, sync::watch};
use tonic::{Request, Response, Status, transport::Server};

use crate::{
    Error, Stick,
    config::{below_dev, is_resource},
    proto::report::{
        self as wire, StickList, WatchRequest,
        report_client::ReportClient,
        report_server::{Report, ReportServer},
    },
    stick::{RESOURCE_DOMAIN, printable},
};

const RECONNECT: Duration = Duration::from_secs(1);
const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// The outcome of the latest scan, once there has been one.
pub(crate) type Latest = Option<Result<Vec<Stick>, Error>>;

/// The sticks of the node at `address`: the whole list, at once and at each change.
///
/// An error says that the node can't be reached or can't scan, and comes within about 10 seconds of
/// its vanishing. The stream never ends: it connects again each second, and may repeat an error.
pub fn watch_sticks(
    address: SocketAddr,
    name: ServerName<'static>,
    tls: ClientConfig,
) -> BoxStream<'static, Result<Vec<Stick>, Error>> {
    let pauses = stream::iter([Duration::ZERO]).chain(stream::repeat(RECONNECT));
    let calls = pauses.flat_map(move |pause| {
        let call = call(address, name.clone(), tls.clone());
        let lists = stream::once(async move {
            tokio::time::sleep(pause).await;
            call.await
        });
        let ended = stream::once(ready(Err(Status::unavailable("it has stopped"))));
        // Only the first failure of a call is told.
        lists.try_flatten().chain(ended).scan(false, |failed, list| {
            ready((!std::mem::replace(failed, list.is_err())).then_some(list))
        })
    });
    let unreachable = |status| Error::Unreachable(hsm_remote::root_cause(&status));
    calls.map(move |list| decode(list.map_err(unreachable)?)).boxed()
}

async fn call(
    address: SocketAddr,
    name: ServerName<'static>,
    tls: ClientConfig,
) -> Result<impl Stream<Item = Result<StickList, Status>>, Status> {
    let uri = format!("http://{address}").parse().map_err(|it| Status::from_error(Box::new(it)))?;
    let mut client = ReportClient::new(hsm_remote::tls_channel(uri, name, tls));
    let lists = client.watch_sticks(WatchRequest {}).await?.into_inner();
    // The stream holds the client, so that the connection is kept up as long as the call.
    Ok(lists.inspect(move |_| _ = &client))
}

/// What a node says ends up in pod specs and statuses, so it is checked again.
fn decode(list: StickList) -> Result<Vec<Stick>, Error> {
    if let Some(cause) = list.failure {
        return Err(Error::Scan(cause.chars().filter(|c| !c.is_control()).take(512).collect()));
    }
    let sticks = list.sticks.into_iter().map(|stick| {
        let is_ours = stick.resource.starts_with(RESOURCE_DOMAIN) && is_resource(&stick.resource);
        if !is_ours || below_dev(&stick.device_path).is_none() {
            return Err(Error::Scan("it reports a malformed stick; check its image".into()));
        }
        Ok(Stick {
            port: printable(&stick.port),
            device_path: printable(&stick.device_path),
            resource: stick.resource,
            serial: printable(&stick.serial),
            vendor_id: printable(&stick.vendor_id),
            product_id: printable(&stick.product_id),
            manufacturer: printable(&stick.manufacturer),
            product: printable(&stick.product),
        })
    });
    sticks.collect()
}

fn encode(scanned: Result<Vec<Stick>, Error>) -> StickList {
    let encode = |stick: Stick| wire::Stick {
        port: stick.port,
        device_path: stick.device_path,
        resource: stick.resource,
        serial: stick.serial,
        vendor_id: stick.vendor_id,
        product_id: stick.product_id,
        manufacturer: stick.manufacturer,
        product: stick.product,
    };
    match scanned {
        Ok(sticks) => StickList { sticks: sticks.into_iter().map(encode).collect(), failure: None },
        Err(
            Error::Scan(cause)
            | Error::Unreachable(cause)
            | Error::Serve(cause)
            | Error::Csi(cause),
        ) => StickList { sticks: Vec::new(), failure: Some(cause) },
    }
}

/// Serves until the future is dropped. Open calls end with the sender of `latest`.
pub(crate) async fn serve(
    latest: watch::Receiver<Latest>,
    listener: TcpListener,
    tls: ServerConfig,
) -> Result<(), Error> {
    let connections = hsm_remote::tls_connections(listener, tls);
    Server::builder()
        .http2_keepalive_interval(Some(KEEP_ALIVE))
        .serve_with_incoming_shutdown(ReportServer::new(Service(latest)), connections, pending())
        .await
        .map_err(|error| Error::Serve(error.to_string()))
}

struct Service(watch::Receiver<Latest>);

#[tonic::async_trait]
impl Report for Service {
    type WatchSticksStream = BoxStream<'static, Result<StickList, Status>>;

    async fn watch_sticks(
        &self,
        _: Request<WatchRequest>,
    ) -> Result<Response<Self::WatchSticksStream>, Status> {
        let mut latest = self.0.clone();
        latest.mark_changed();
        let scans = stream::unfold(latest, async |mut latest| {
            latest.changed().await.ok()?;
            let scanned = latest.borrow_and_update().clone();
            Some((scanned, latest))
        });
        Ok(Response::new(scans.filter_map(ready).map(encode).map(Ok).boxed()))
    }
}
