//! The device plugin, against a stand-in for the kubelet.

use std::{fs, path::PathBuf, time::Duration};

use hsm_trust::Role;
use tokio::{sync::mpsc, task::JoinHandle};
use tonic::{
    Request, Response, Status, Streaming,
    transport::{Channel, Server},
};

use super::tree::{PICO, Tree, next, patiently};
use crate::{
    proto::kubelet::{
        AllocateRequest, ContainerRequest, DeviceList, Empty, RegisterRequest,
        device_plugin_client::DevicePluginClient,
        registration_server::{Registration, RegistrationServer},
    },
    socket::{self, Socket},
};

struct Kubelet {
    directory: PathBuf,
    plugins: mpsc::Receiver<Plugin>,
    server: JoinHandle<()>,
}

struct Plugin {
    resource: String,
    client: DevicePluginClient<Channel>,
    lists: Streaming<DeviceList>,
    unit: String,
}

struct Registry(PathBuf, mpsc::Sender<Plugin>);

#[tonic::async_trait]
impl Registration for Registry {
    /// Like the real one, it calls the plugin before it answers.
    async fn register(&self, request: Request<RegisterRequest>) -> Result<Response<Empty>, Status> {
        let RegisterRequest { version, endpoint, resource_name: resource } = request.into_inner();
        assert_eq!(version, "v1beta1");
        let mut client = DevicePluginClient::new(socket::channel(&self.0.join(endpoint)).unwrap());
        client.get_device_plugin_options(Empty {}).await?;
        let mut lists = client.list_and_watch(Empty {}).await?.into_inner();
        let [device] = lists.message().await?.unwrap().devices.try_into().unwrap();
        assert_eq!(device.health, "Healthy");
        self.1.send(Plugin { resource, client, lists, unit: device.id }).await.unwrap();
        Ok(Response::new(Empty {}))
    }
}

impl Kubelet {
    /// Like the real one, it removes the sockets that it finds.
    fn start(tree: &Tree) -> Self {
        let (directory, (sender, plugins)) = (tree.config.plugin_dir.clone(), mpsc::channel(8));
        directory.read_dir().unwrap().for_each(|it| fs::remove_file(it.unwrap().path()).unwrap());
        let socket = Socket::bind(&directory.join("kubelet.sock")).unwrap();
        let service = RegistrationServer::new(Registry(directory.clone(), sender));
        let server = tokio::spawn(async move {
            Server::builder().serve_with_incoming(service, socket.connections()).await.unwrap();
        });
        Self { directory, plugins, server }
    }

    async fn plugin(&mut self) -> Plugin {
        patiently(self.plugins.recv()).await.unwrap()
    }

    fn plugin_sockets(&self) -> usize {
        self.directory.read_dir().unwrap().count() - 1
    }
}

impl Plugin {
    /// The node's path on the host and in the container.
    async fn allocate(&mut self) -> Result<[String; 2], Status> {
        let container_requests = vec![ContainerRequest { devices_ids: vec![self.unit.clone()] }];
        let answer = self.client.allocate(AllocateRequest { container_requests }).await?;
        let [container] = answer.into_inner().container_responses.try_into().unwrap();
        let [node] = container.devices.try_into().unwrap();
        assert_eq!(node.permissions, "rw");
        Ok([node.host_path, node.container_path])
    }

    async fn expect_withdrawal(&mut self) {
        assert_eq!(patiently(self.lists.message()).await.unwrap().unwrap().devices, []);
        assert_eq!(self.allocate().await.unwrap_err().code(), tonic::Code::Unavailable);
    }
}

fn tree() -> Tree {
    let mut tree = Tree::new();
    tree.config.rescan = Duration::from_millis(50);
    tree
}

#[tokio::test]
async fn each_stick_is_a_resource_that_gives_its_current_node() {
    let mut tree = tree();
    tree.config.host_dev_root = "/made/up".into();
    tree.plug("1-1", 2, PICO, Some("TWIN"));
    tree.plug("1-2", 3, PICO, Some("TWIN"));
    let mut kubelet = Kubelet::start(&tree);
    let (address, running) = tree.run().await;
    let mut reports = tree.watch_as(Role::Operator, address);
    let sticks = next(&mut reports).await.unwrap();
    let mut plugins = [kubelet.plugin().await, kubelet.plugin().await];
    plugins.sort_by_key(|plugin| plugin.resource != sticks[0].resource);
    let [mut one, mut two] = plugins;
    assert_eq!([&one.resource, &two.resource], [&sticks[0].resource, &sticks[1].resource]);
    assert_eq!(one.allocate().await.unwrap(), ["/made/up/bus/usb/001/002", "/dev/bus/usb/001/002"]);

    // The stick is reset, and is back before a scan misses it.
    tree.write("dev/bus/usb/001/009", "");
    tree.write("devnum", "9\n");
    fs::rename(tree.path("devnum"), tree.path("sys/devices/usb1/1-1/devnum")).unwrap();
    assert_eq!(next(&mut reports).await.unwrap()[0].device_path, "/dev/bus/usb/001/009");
    assert_eq!(one.allocate().await.unwrap()[1], "/dev/bus/usb/001/009");

    tree.unplug("1-1", 9);
    one.expect_withdrawal().await;
    assert_eq!(next(&mut reports).await.unwrap().len(), 1);
    assert_eq!(kubelet.plugin_sockets(), 1);

    // A failed scan takes nothing away.
    fs::create_dir(tree.path("sys/devices/usb1/1-2/product")).unwrap();
    assert!(
        matches!(next(&mut reports).await, Err(crate::Error::Scan(it)) if it.contains("product"))
    );
    assert_eq!(two.allocate().await.unwrap()[1], "/dev/bus/usb/001/003");

    running.abort();
    two.expect_withdrawal().await;
    assert_eq!(kubelet.plugin_sockets(), 0);
}

#[tokio::test]
async fn it_registers_with_a_kubelet_that_is_late_restarts_or_hangs_up() {
    let tree = tree();
    tree.plug("1-1", 2, PICO, None);
    let mut reports = tree.watch_as(Role::Operator, tree.run().await.0);
    next(&mut reports).await.unwrap();
    let mut kubelet = Kubelet::start(&tree);
    let first = kubelet.plugin().await;

    kubelet.server.abort();
    let mut kubelet = Kubelet::start(&tree);
    let second = kubelet.plugin().await;
    assert_eq!((&second.resource, &second.unit), (&first.resource, &first.unit));
    drop(second);
    assert!(kubelet.plugin().await.allocate().await.is_ok());
}

#[tokio::test]
async fn a_fixed_device_is_offered_while_it_exists_and_is_no_stick() {
    let mut tree = tree();
    tree.config.offers = vec!["hsm.j5t.io/tpm=/dev/tpmrm0".parse().unwrap()];
    tree.write("dev/tpmrm0", "");
    let mut kubelet = Kubelet::start(&tree);
    let mut reports = tree.watch_as(Role::Operator, tree.run().await.0);
    let mut tpm = kubelet.plugin().await;
    assert_eq!(tpm.resource, "hsm.j5t.io/tpm");
    assert_eq!(tpm.allocate().await.unwrap(), ["/dev/tpmrm0"; 2]);
    assert_eq!(next(&mut reports).await, Ok(vec![]));
    fs::remove_file(tree.path("dev/tpmrm0")).unwrap();
    tpm.expect_withdrawal().await;
}
