//! Finding a node's sticks.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::Args;
use hsm_daemon::{Probe, Stop, listen, serve_probes};
use hsm_node::{DevicePattern, Discovery, DiscoveryConfig, Offer, UsbId};
use hsm_trust::{LiveIdentity, Role};

#[derive(Args)]
pub(crate) struct Discover {
    /// The HSMDevice's name, with which the names of the extended resources begin
    #[arg(long)]
    name: String,
    /// Where the node's /sys is mounted
    #[arg(long, value_name = "DIR", default_value = "/sys")]
    sys_root: PathBuf,
    /// Where the node's /dev is mounted
    #[arg(long, value_name = "DIR", default_value = "/dev")]
    dev_root: PathBuf,
    /// That directory's path on the node
    #[arg(long, value_name = "DIR", default_value = "/dev")]
    host_dev_root: PathBuf,
    /// The kubelet's directory of device plugins
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet/device-plugins")]
    plugin_dir: PathBuf,

    /// Where to serve the operator
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9091")]
    listen: SocketAddr,
    /// Where to serve /healthz and /readyz
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8093")]
    health_listen: SocketAddr,
    /// The certificate, for the name hsm-node
    #[arg(long, value_name = "FILE")]
    tls_cert_file: PathBuf,
    /// The certificate's key
    #[arg(long, value_name = "FILE")]
    tls_key_file: PathBuf,
    /// The authority of the operator's certificate, which must be for the name hsm-manager
    #[arg(long, value_name = "FILE")]
    tls_client_ca_file: PathBuf,

    /// How often to scan, besides when a device comes or goes
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = clap::value_parser!(u32).range(1..))]
    rescan_seconds: u32,
    /// The most sticks to report
    #[arg(long, value_name = "N")]
    max_devices: Option<usize>,
    /// Find each reader that libccid knows
    #[arg(long)]
    ccid: bool,
    /// libccid's list of readers
    #[arg(long, value_name = "FILE", default_value = "/etc/libccid_Info.plist")]
    ccid_list: PathBuf,
    /// Find sticks by their ids, in hex; repeat it for more
    #[arg(long, value_name = "VID:PID[:SERIAL]")]
    usb: Vec<UsbId>,
    /// Find sticks by their paths; repeat it for more
    #[arg(long, value_name = "/dev/GLOB")]
    path: Vec<DevicePattern>,
    /// Offer a fixed device while it exists, and don't report it; repeat it for more
    #[arg(long, value_name = "RESOURCE=/dev/PATH")]
    offer: Vec<Offer>,
}

pub(crate) async fn run(args: Discover, stop: Stop) -> Result<()> {
    let (certificate, key) = (&args.tls_cert_file, &args.tls_key_file);
    let identity =
        LiveIdentity::from_files(Role::Node, certificate, key, &args.tls_client_ca_file)?;
    let listener = listen(args.listen, "--listen").await?;
    let probes = listen(args.health_listen, "--health-listen").await?;
    let (address, health) = (listener.local_addr()?, probes.local_addr()?);
    tracing::info!(name = args.name, %address, %health, "discovering");

    let mut config = DiscoveryConfig::new(args.name);
    (config.sys_root, config.dev_root) = (args.sys_root, args.dev_root);
    (config.host_dev_root, config.plugin_dir) = (args.host_dev_root, args.plugin_dir);
    (config.usb, config.paths, config.offers) = (args.usb, args.path, args.offer);
    config.rescan = Duration::from_secs(args.rescan_seconds.into());
    config.max_devices = args.max_devices;
    config.ccid_list = args.ccid.then_some(args.ccid_list);
    let discovery = Discovery::new(config);
    let probe = ReadyWhen(discovery.readiness());
    tokio::select! {
        () = stop.cancelled() => Ok(()),
        ended = discovery.run(listener, identity.server_config()) => Ok(ended?),
        served = serve_probes(probes, probe) => served.context("the health endpoint has failed"),
    }
}

#[derive(Clone)]
pub(crate) struct ReadyWhen<F>(pub(crate) F);

impl<F: Fn() -> Result<(), hsm_node::Error> + Clone + Send + Sync + 'static> Probe
    for ReadyWhen<F>
{
    fn live(&self) -> Result<(), String> {
        Ok(())
    }

    async fn ready(&self) -> Result<(), String> {
        self.0().map_err(|error| error.to_string())
    }
}
