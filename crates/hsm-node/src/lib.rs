#![doc = include_str!("../README.md")]

mod ccid;
mod config;
mod csi;
mod discovery;
mod hotplug;
mod paths;
mod plugin;
mod report;
mod scan;
mod socket;
mod stick;
mod sysfs;

pub use config::{DevicePattern, DiscoveryConfig, InvalidRule, Offer, UsbId};
pub use csi::{CsiConfig, CsiPlugin};
pub use discovery::Discovery;
pub use report::watch_sticks;
pub use stick::Stick;

#[cfg(test)]
mod tests;

#[allow(unreachable_pub, reason = "generated")]
mod proto {
    pub(crate) mod csi {
        tonic::include_proto!("csi.v1");
    }
    pub(crate) mod registration {
        tonic::include_proto!("pluginregistration");
    }
    pub(crate) mod kubelet {
        tonic::include_proto!("v1beta1");
    }
    pub(crate) mod report {
        tonic::include_proto!("hsm.node.v1");
    }
}

/// Why a node's part does not work. It never means that the node has no sticks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The node does not answer, for the reason given.
    #[error("the node's discovery can't be reached: {0}")]
    Unreachable(String),
    /// The node can't look for sticks, for the reason given.
    #[error("the node can't be scanned: {0}")]
    Scan(String),
    /// The server of the report has ended, for the reason given.
    #[error("the report can't be served: {0}")]
    Serve(String),
    /// The CSI plugin does not serve, for the reason given.
    #[error("the CSI plugin does not serve: {0}")]
    Csi(String),
}

impl Error {
    fn unreadable(path: &std::path::Path, cause: impl std::fmt::Display) -> Self {
        Self::Scan(format!("{path:?} can't be read ({cause}); check what is mounted there"))
    }
}
