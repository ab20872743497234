//! Scanning, offering and reporting, side by side.

use std::{convert::Infallible, sync::Arc, time::Duration};

use rustls::ServerConfig;
use tokio::{net::TcpListener, sync::watch};

use crate::{
    DiscoveryConfig, Error, Stick, hotplug,
    plugin::{self, Offers},
    proto::kubelet::DeviceSpec,
    report::{self, Latest},
    scan::scan,
};

/// A faulty device can block a read of its attributes.
const SCAN_DEADLINE: Duration = Duration::from_secs(20);

/// Finds one node's sticks, offers them to its kubelet, and reports them to the operator.
#[derive(Debug)]
pub struct Discovery {
    config: Arc<DiscoveryConfig>,
    latest: watch::Sender<Latest>,
    offers: watch::Sender<Offers>,
}

impl Discovery {
    /// Does nothing until it is [run](Self::run).
    pub fn new(config: DiscoveryConfig) -> Self {
        Self { config: config.into(), latest: Default::default(), offers: Default::default() }
    }

    /// A check that fails unless the latest scan has succeeded.
    pub fn readiness(&self) -> impl Fn() -> Result<(), Error> + Clone + Send + Sync + use<> {
        let latest = self.latest.subscribe();
        move || match &*latest.borrow() {
            Some(scanned) => scanned.as_ref().map(drop).map_err(Error::clone),
            None => Err(Error::Scan("the first scan has not ended".into())),
        }
    }

    /// Reports to each client that `tls` accepts. Dropping the future withdraws every offer.
    pub async fn run(self, listener: TcpListener, tls: ServerConfig) -> Result<(), Error> {
        let plugins = plugin::offer_all(&self.config.plugin_dir, self.offers.subscribe());
        tokio::select! {
            never = self.keep_scanning() => match never {},
            never = plugins => match never {},
            served = report::serve(self.latest.subscribe(), listener, tls) => served,
        }
    }

    async fn keep_scanning(&self) -> Infallible {
        // A failed scan says nothing about the sticks, so their offers stand.
        let mut known = Vec::new();
        loop {
            let change = hotplug::next_change(&self.config.dev_root);
            let scanned = self.scan(known.clone()).await;
            if let Ok(sticks) = &scanned {
                known.clone_from(sticks);
            }
            // The offers come first, so that a pod made for a report gets the node in that report.
            let offers = self.offers_for(&known);
            self.offers.send_if_modified(|old| std::mem::replace(old, offers) != *old);
            self.report(scanned);
            drop(tokio::time::timeout(self.config.rescan, change).await);
        }
    }

    async fn scan(&self, known: Vec<Stick>) -> Result<Vec<Stick>, Error> {
        let config = self.config.clone();
        let mut task = tokio::task::spawn_blocking(move || scan(&config, &known));
        let ended = match tokio::time::timeout(SCAN_DEADLINE, &mut task).await {
            Ok(ended) => ended,
            Err(_) => {
                self.report(Err(Error::Scan("a device does not answer; replug it".into())));
                task.await
            }
        };
        ended.map_err(|error| Error::Scan(error.to_string()))?
    }

    fn offers_for(&self, sticks: &[Stick]) -> Offers {
        let DiscoveryConfig { offers, dev_root, host_dev_root, .. } = &*self.config;
        let below = |path: &str| path.strip_prefix("/dev/").unwrap_or(path).to_owned();
        let fixed = offers.iter().filter(|it| dev_root.join(below(&it.device_path)).exists());
        let fixed = fixed.map(|offer| (&offer.resource, &offer.device_path));
        let found = sticks.iter().map(|stick| (&stick.resource, &stick.device_path));
        let node = |path: &str| DeviceSpec {
            container_path: path.into(),
            host_path: host_dev_root.join(below(path)).display().to_string(),
            permissions: "rw".into(),
        };
        fixed.chain(found).map(|(resource, path)| (resource.clone(), node(path))).collect()
    }

    fn report(&self, scanned: Result<Vec<Stick>, Error>) {
        if self.latest.borrow().as_ref() == Some(&scanned) {
            return;
        }
        match &scanned {
            Ok(sticks) => tracing::info!(?sticks, "scanned"),
            Err(error) => tracing::warn!(%error, "the scan has failed"),
        }
        self.latest.send_replace(Some(scanned));
    }
}
