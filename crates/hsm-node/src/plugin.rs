//! The device plugin: each device is an extended resource of its own, with one unit.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    future::pending,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, ready, select_all},
    stream::{self, BoxStream},
};
use tokio::sync::watch;
use tonic::{Request, Response, Status, transport::Server};

use crate::{
    proto::kubelet::{
        AllocateRequest, AllocateResponse, ContainerResponse, Device, DeviceList, DeviceSpec,
        Empty, RegisterRequest,
        device_plugin_server::{DevicePlugin, DevicePluginServer},
        registration_client::RegistrationClient,
    },
    socket::{self, Socket},
    stick::short_hash,
};

/// How often a plugin checks that the kubelet still listens to it.
const UPKEEP: Duration = Duration::from_secs(1);

/// The id of a resource's one unit. The kubelet remembers it across restarts.
const UNIT: &str = "0";

/// The node that each resource stands for.
pub(crate) type Offers = BTreeMap<String, DeviceSpec>;

/// Keeps a plugin for each offer. Dropping the future withdraws them and removes their sockets.
pub(crate) async fn offer_all(directory: &Path, mut offers: watch::Receiver<Offers>) -> Infallible {
    let mut plugins = BTreeMap::<String, BoxFuture<Infallible>>::new();
    loop {
        let wanted: Vec<_> = offers.borrow_and_update().keys().cloned().collect();
        plugins.retain(|resource, _| wanted.contains(resource));
        for resource in wanted {
            let plugin = Plugin::new(directory, resource.clone(), offers.clone());
            plugins.entry(resource).or_insert_with(|| plugin.run().boxed());
        }
        let mut idle = pending().boxed();
        tokio::select! {
            Ok(()) = offers.changed() => {}
            (never, ..) = select_all(plugins.values_mut().chain([&mut idle])) => match never {},
        }
    }
}

struct Plugin {
    directory: PathBuf,
    resource: String,
    offers: watch::Receiver<Offers>,
    complaint: Option<String>,
}

struct Service {
    resource: String,
    offers: watch::Receiver<Offers>,
    /// Each list that the kubelet watches holds a receiver, and ends when the sender is dropped.
    watchers: std::sync::Weak<watch::Sender<()>>,
}

impl Plugin {
    fn new(directory: &Path, resource: String, offers: watch::Receiver<Offers>) -> Self {
        Self { directory: directory.into(), resource, offers, complaint: None }
    }

    /// A socket's whole path has about 100 bytes at most.
    fn endpoint(&self) -> String {
        format!("hsm-{}.sock", short_hash(&[&self.resource]))
    }

    async fn run(mut self) -> Infallible {
        loop {
            let path = self.directory.join(self.endpoint());
            match Socket::bind(&path) {
                Ok(socket) => self.serve(&socket).await,
                Err(error) => self.complain(format!("can't listen on {path:?}: {error}")),
            }
            tokio::time::sleep(UPKEEP).await;
        }
    }

    /// Serves until the socket is taken away.
    async fn serve(&mut self, socket: &Socket) {
        let watchers = Arc::new(watch::Sender::new(()));
        let service = DevicePluginServer::new(Service {
            resource: self.resource.clone(),
            offers: self.offers.clone(),
            watchers: Arc::downgrade(&watchers),
        });
        // Only a server that has a shutdown signal closes its connections when it is dropped.
        let server = Server::builder().serve_with_incoming_shutdown(
            service,
            socket.connections(),
            pending(),
        );
        let upkeep = async {
            while socket.is_in_place() {
                // Besides a restart, a kubelet may drop us when it clears up after our forerunner.
                if watchers.receiver_count() == 0 {
                    self.register().await;
                }
                tokio::time::sleep(UPKEEP).await;
            }
        };
        tokio::select! {
            () = upkeep => {}
            Err(error) = server => self.complain(error.to_string()),
        }
    }

    async fn register(&mut self) {
        let kubelet = self.directory.join("kubelet.sock");
        let request = RegisterRequest {
            version: "v1beta1".into(),
            endpoint: self.endpoint(),
            resource_name: self.resource.clone(),
        };
        let call = async {
            let channel = socket::channel(&kubelet).map_err(|it| Status::from_error(it.into()))?;
            RegistrationClient::new(channel).register(request).await
        };
        match call.await {
            Ok(_) => {
                self.complaint = None;
                tracing::info!(resource = self.resource, "offered to the kubelet");
            }
            Err(status) => self.complain(format!(
                "{kubelet:?}: {}; check that this is the kubelet's directory",
                hsm_remote::root_cause(&status)
            )),
        }
    }

    fn complain(&mut self, error: String) {
        if self.complaint.as_ref() != Some(&error) {
            tracing::warn!(resource = self.resource, error, "not offered to the kubelet yet");
        }
        self.complaint = Some(error);
    }
}

type Answer<T> = Result<Response<T>, Status>;

impl Service {
    fn gone(&self) -> Status {
        Status::not_found(format!("the device of {} is gone; plug it in", self.resource))
    }
}

#[tonic::async_trait]
impl DevicePlugin for Service {
    type ListAndWatchStream = BoxStream<'static, Result<DeviceList, Status>>;

    async fn get_device_plugin_options(&self, _: Request<Empty>) -> Answer<Empty> {
        Ok(Response::new(Empty {}))
    }

    async fn list_and_watch(&self, _: Request<Empty>) -> Answer<Self::ListAndWatchStream> {
        let mut offered = self.watchers.upgrade().ok_or_else(|| self.gone())?.subscribe();
        let devices = vec![Device { id: UNIT.into(), health: "Healthy".into() }];
        let withdrawn = async move {
            while offered.changed().await.is_ok() {}
            DeviceList::default()
        };
        let lists = stream::once(ready(DeviceList { devices })).chain(stream::once(withdrawn));
        Ok(Response::new(lists.map(Ok).boxed()))
    }

    async fn allocate(&self, request: Request<AllocateRequest>) -> Answer<AllocateResponse> {
        let node = self.offers.borrow().get(&self.resource).cloned().ok_or_else(|| self.gone())?;
        let containers = request.into_inner().container_requests;
        if containers.iter().any(|container| container.devices_ids != [UNIT]) {
            return Err(Status::invalid_argument("this resource has one unit; ask for exactly 1"));
        }
        let container_responses = vec![ContainerResponse { devices: vec![node] }; containers.len()];
        Ok(Response::new(AllocateResponse { container_responses }))
    }
}
