//! The CSI plugin, which gives a pod secrets as files. See `docs/files.md`.

mod files;
mod layout;
mod operator;
mod service;
mod tmpfs;
mod volumes;

use std::{path::PathBuf, sync::Arc};

use tonic::transport::Server;

use self::{operator::Operator, service::Service, volumes::Volumes};
use crate::{
    Error,
    proto::{
        csi::{identity_server::IdentityServer, node_server::NodeServer},
        registration::registration_server::RegistrationServer,
    },
    socket::Socket,
};

/// The kubelet's registrar sends this path, percent-encoded, as `:authority`. Rust's HTTP/2 takes
/// a `%` only before an `@`.
const SOCKET: &str = "plugins_registry/csi@hsm.j5t.io.sock";

/// Where a [`CsiPlugin`] runs, and how it reaches the operator.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CsiConfig {
    /// The node's name.
    pub node: String,
    /// The kubelet's directory, which must have the same path here as on the node.
    pub kubelet_dir: PathBuf,
    /// The API's addresses or names, each with its port. They are tried in order.
    pub api: Vec<(String, u16)>,
    /// The authority of the API's certificate. It is read for each connection.
    pub ca_file: PathBuf,
}

/// Mounts inline volumes, and keeps their files current. It must run as a privileged root.
pub struct CsiPlugin(Arc<Service>);

impl CsiConfig {
    /// For a kubelet in the usual place.
    pub fn new(node: impl Into<String>, api: Vec<(String, u16)>, ca_file: PathBuf) -> Self {
        Self { node: node.into(), kubelet_dir: "/var/lib/kubelet".into(), api, ca_file }
    }
}

impl CsiPlugin {
    /// It does nothing until it is run.
    pub fn new(config: CsiConfig) -> Self {
        let volumes = Volumes::new(Operator::new(config.api.clone(), config.ca_file.clone()));
        Self(Arc::new(Service { config, volumes, registered: false.into() }))
    }

    /// Fails until the kubelet has accepted the plugin.
    pub fn readiness(&self) -> impl Fn() -> Result<(), Error> + Clone + Send + Sync + use<> {
        let service = self.0.clone();
        move || match service.is_registered() {
            true => Ok(()),
            false => Err(Error::Csi("the kubelet has not registered it; see its log".into())),
        }
    }

    /// Serves the kubelet until the future is dropped. Mounted files stay.
    pub async fn run(self) -> Result<(), Error> {
        let path = self.0.config.kubelet_dir.join(SOCKET);
        let socket = Socket::bind(&path)
            .map_err(|error| Error::Csi(format!("{path:?} can't be listened on: {error}")))?;
        let server = Server::builder()
            .add_service(RegistrationServer::from_arc(self.0.clone()))
            .add_service(IdentityServer::from_arc(self.0.clone()))
            .add_service(NodeServer::from_arc(self.0.clone()))
            .serve_with_incoming(socket.connections());
        tokio::select! {
            ended = server => ended.map_err(|error| Error::Csi(error.to_string())),
            never = self.0.volumes.follow() => match never {},
        }
    }
}
