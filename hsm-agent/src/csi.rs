//! Giving a node's pods secrets as files.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use hsm_daemon::{Stop, listen, serve_probes};
use hsm_node::{CsiConfig, CsiPlugin};

use crate::discover::ReadyWhen;

#[derive(Args)]
pub(crate) struct Csi {
    /// This node's name
    #[arg(long, value_name = "NAME")]
    node_name: String,
    /// The kubelet's directory, at the same path as on the node
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet")]
    kubelet_dir: PathBuf,
    /// The address or name of the operator's API; repeat it for others to try in turn
    #[arg(long, value_name = "HOST", required = true)]
    api_host: Vec<String>,
    /// The API's port
    #[arg(long, value_name = "PORT", default_value = "8090")]
    api_port: u16,
    /// The authority of the API's certificate, which must be for the name hsm-manager-server
    #[arg(long, value_name = "FILE")]
    api_ca_file: PathBuf,
    /// Where to serve /healthz and /readyz
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8093")]
    health_listen: SocketAddr,
}

pub(crate) async fn run(args: Csi, stop: Stop) -> Result<()> {
    let probes = listen(args.health_listen, "--health-listen").await?;
    let api = args.api_host.into_iter().map(|host| (host, args.api_port)).collect();
    let mut config = CsiConfig::new(args.node_name, api, args.api_ca_file);
    config.kubelet_dir = args.kubelet_dir;
    let plugin = CsiPlugin::new(config);
    let probe = ReadyWhen(plugin.readiness());
    tokio::select! {
        () = stop.cancelled() => Ok(()),
        ended = plugin.run() => Ok(ended?),
        served = serve_probes(probes, probe) => served.context("the health endpoint has failed"),
    }
}
