//! A made-up `/sys` and `/dev`, and a discovery that runs on them.

use std::{
    fs,
    net::SocketAddr,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    time::Duration,
};

use futures::{StreamExt, stream::BoxStream};
use hsm_trust::{Authority, Role};
use tempfile::TempDir;
use tokio::{net::TcpListener, task::JoinHandle};

use crate::{Discovery, DiscoveryConfig, Error, Stick, watch_sticks};

pub(super) const PICO: (&str, &str) = ("20a0", "4230");

pub(super) struct Tree {
    root: TempDir,
    pub(super) config: DiscoveryConfig,
    authority: Authority,
}

pub(super) type Reports = BoxStream<'static, Result<Vec<Stick>, Error>>;

impl Tree {
    /// Looks for [`PICO`], and only when it hears of a change.
    pub(super) fn new() -> Self {
        let (root, mut config) = (TempDir::new().unwrap(), DiscoveryConfig::new("pico"));
        [config.sys_root, config.dev_root, config.plugin_dir] =
            ["sys", "dev", "plugins"].map(|name| root.path().join(name));
        for directory in [&config.sys_root, &config.dev_root, &config.plugin_dir] {
            fs::create_dir(directory).unwrap();
        }
        config.usb = vec!["20A0:0x4230".parse().unwrap()];
        config.rescan = Duration::from_hours(1);
        Self { root, config, authority: Authority::generate().unwrap() }
    }

    pub(super) fn path(&self, path: &str) -> PathBuf {
        let path = self.root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub(super) fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(path), content).unwrap();
    }

    pub(super) fn link(&self, path: &str, target: impl AsRef<Path>) {
        symlink(target, self.path(path)).unwrap();
    }

    /// In the kernel's order: the entry in sysfs, and then the node.
    pub(super) fn plug(&self, port: &str, number: u8, ids: (&str, &str), serial: Option<&str>) {
        let devnum = number.to_string();
        let always =
            [("idVendor", ids.0), ("idProduct", ids.1), ("busnum", "1"), ("devnum", &devnum)];
        for (name, text) in always.into_iter().chain(serial.map(|it| ("serial", it))) {
            self.write(&format!("sys/devices/usb1/{port}/{name}"), format!("{text}\n"));
        }
        self.write(&format!("sys/devices/usb1/{port}/{port}:1.0/bInterfaceClass"), "0b\n");
        let place = format!("../../../devices/usb1/{port}");
        self.link(&format!("sys/bus/usb/devices/{port}:1.0"), format!("{place}/{port}:1.0"));
        self.link(&format!("sys/bus/usb/devices/{port}"), place);
        self.write(&format!("dev/bus/usb/001/{number:03}"), "");
    }

    pub(super) fn unplug(&self, port: &str, number: u8) {
        fs::remove_file(self.path(&format!("dev/bus/usb/001/{number:03}"))).unwrap();
        for entry in [port, &format!("{port}:1.0")] {
            fs::remove_file(self.path(&format!("sys/bus/usb/devices/{entry}"))).unwrap();
        }
        fs::remove_dir_all(self.path(&format!("sys/devices/usb1/{port}"))).unwrap();
    }

    pub(super) async fn run(&self) -> (SocketAddr, JoinHandle<Result<(), Error>>) {
        self.run_at(([127, 0, 0, 1], 0).into()).await
    }

    pub(super) async fn run_at(
        &self,
        at: SocketAddr,
    ) -> (SocketAddr, JoinHandle<Result<(), Error>>) {
        let listener = TcpListener::bind(at).await.unwrap();
        let tls = self.authority.issue(Role::Node).unwrap().server_config().unwrap();
        let discovery = Discovery::new(self.config.clone());
        (listener.local_addr().unwrap(), tokio::spawn(discovery.run(listener, tls)))
    }

    pub(super) fn watch_as(&self, role: Role, address: SocketAddr) -> Reports {
        let tls = self.authority.issue(role).unwrap().client_config().unwrap();
        watch_sticks(address, Role::Node.server_name(), tls)
    }
}

pub(super) async fn patiently<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("it never happened")
}

pub(super) async fn next(reports: &mut Reports) -> Result<Vec<Stick>, Error> {
    patiently(reports.next()).await.expect("the reports never end")
}
