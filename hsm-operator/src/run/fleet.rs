//! Keeping the store's devices in step with the agents' pods, and asking the discovery pods.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use anyhow::Result;
use futures::StreamExt;
use hsm_core::HsmClient;
use hsm_k8s::{Agents, Installer, NodeReports, PoolDevice};
use hsm_node::Stick;
use hsm_remote::{RemoteClient, RoamingClient};
use hsm_store::Store;
use hsm_trust::{LiveIdentity, Role};
use tokio::sync::watch;

pub(super) struct Fleet<'a> {
    store: &'a Store,
    identity: &'a LiveIdentity,
    wanted: watch::Receiver<Option<Agents>>,
    known: Agents,
    clients: BTreeMap<String, Arc<RoamingClient>>,
}

impl<'a> Fleet<'a> {
    pub(super) fn new(store: &'a Store, installer: &'a Installer) -> Self {
        let (identity, wanted) = (&installer.identities().client, installer.agents());
        Self { store, identity, wanted, known: Agents::new(), clients: BTreeMap::new() }
    }

    pub(super) async fn follow(mut self) -> Result<()> {
        loop {
            self.wanted.changed().await?;
            self.catch_up().await?;
        }
    }

    pub(super) async fn catch_up(&mut self) -> Result<()> {
        let wanted = self.wanted.wait_for(Option::is_some).await?.clone().unwrap_or_default();
        self.clients.retain(|name, _| wanted.contains_key(name));
        for (name, address) in wanted.iter().filter(|(name, it)| self.known.get(*name) != Some(it))
        {
            let agent = address.clone().and_then(|address| {
                let tls = self.identity.client_config();
                RemoteClient::new(&address.to_string(), Role::Agent.server_name(), tls)
                    .map_err(|it| it.to_string())
            });
            match self.clients.get(name) {
                Some(client) => client.redirect(agent),
                None => {
                    drop(self.clients.insert(name.clone(), Arc::new(RoamingClient::new(agent))))
                }
            }
        }
        if !wanted.keys().eq(self.known.keys()) {
            let devices = self
                .clients
                .iter()
                .map(|(name, it)| (name.clone(), it.clone() as Arc<dyn HsmClient>));
            self.store.replace_devices(devices).await?;
        }
        self.known = wanted;
        Ok(())
    }
}

pub(crate) fn ask_node(identity: &LiveIdentity, address: SocketAddr) -> NodeReports {
    let reports =
        hsm_node::watch_sticks(address, Role::Node.server_name(), identity.client_config());
    reports
        .map(|report| Ok(report.map_err(|it| it.to_string())?.into_iter().map(entry).collect()))
        .boxed()
}

/// The names in `deviceInfo` are the Go operator's.
fn entry(stick: Stick) -> PoolDevice {
    let info = [
        ("vendor-id", stick.vendor_id),
        ("product-id", stick.product_id),
        ("manufacturer", stick.manufacturer),
        ("product", stick.product),
        ("discovery-type", "usb".into()),
    ];
    let mut entry = PoolDevice::default();
    entry.port = stick.port;
    entry.device_path = stick.device_path;
    entry.serial_number = stick.serial;
    entry.resource_name = stick.resource;
    entry.device_info = info.map(|(name, text)| (name.into(), text)).into();
    entry
}
