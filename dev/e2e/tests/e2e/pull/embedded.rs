//! The controller inside the test, which so holds its clock.

use std::{ops::Deref, sync::Arc};

use anyhow::Result;
use hsm_core::{MemoryClient, Secret};
use hsm_k8s::{PullSecrets, SyncOptions};
use hsm_store::Store;
use hsm_testkit::{Cluster, ControlPlane};
use jiff::{SignedDuration, Timestamp};
use kube::{Client, Config, config::Kubeconfig};
use tokio::{
    runtime::Runtime,
    sync::{oneshot, watch},
    task::JoinHandle,
};

use super::cloud::Cloud;

pub(super) const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// It has the ServiceAccount `app` in `default`, which is the operator's own, and in `other`.
pub(super) struct Embedded {
    pub(super) cloud: Cloud,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
    clock: watch::Sender<Timestamp>,
    client: Client,
    store: Store,
    runtime: Runtime,
    cluster: ControlPlane,
}

impl Embedded {
    pub(super) fn start() -> Result<Self> {
        let (cluster, runtime, clock) =
            (ControlPlane::start()?, Runtime::new()?, watch::Sender::new(START));
        for line in [
            "create namespace other",
            "create serviceaccount -n other app",
            "create serviceaccount app",
        ] {
            cluster.kubectl(&Vec::from_iter(line.split(' ')))?;
        }
        drop(Arc::unwrap_or_clone(hsm_trust::provider()).install_default());
        let (client, store, cloud) = runtime.block_on(async {
            let mut config = Config::from_custom_kubeconfig(
                Kubeconfig::read_from(cluster.kubeconfig())?,
                &Default::default(),
            )
            .await?;
            config.proxy_url = None;
            let client = Client::try_from(config)?;
            let store =
                Store::builder().device("only", Arc::new(MemoryClient::new())).start().await;
            hsm_k8s::install_crds(&client).await?;
            anyhow::Ok((client, store, Cloud::start(clock.subscribe()).await?))
        })?;
        let mut embedded = Self { cloud, running: None, clock, client, store, runtime, cluster };
        embedded.restart()?;
        Ok(embedded)
    }

    pub(super) fn halt(&mut self) -> Result<()> {
        let Some((stop, task)) = self.running.take() else { return Ok(()) };
        drop(stop);
        Ok(self.runtime.block_on(task)?)
    }

    pub(super) fn restart(&mut self) -> Result<()> {
        self.halt()?;
        let mut options = SyncOptions::in_namespace("default");
        options.namespace = None;
        let controller = self.runtime.block_on(PullSecrets::start(
            self.client.clone(),
            self.store.clone(),
            options,
        ))?;
        let (stop, stopped) = oneshot::channel();
        let task = self.runtime.spawn(
            controller.with_clock(self.clock.subscribe()).run(async { drop(stopped.await) }),
        );
        self.running = Some((stop, task));
        Ok(())
    }

    pub(super) fn set_clock(&self, time: Timestamp) {
        self.clock.send_replace(time);
    }

    pub(super) fn store(&self, path: &str, username: &str, password: &str) -> Result<()> {
        let secret = Secret::new([("username", username), ("password", password)])?;
        Ok(self.runtime.block_on(self.store.put(&path.parse()?, secret)).map(drop)?)
    }
}

pub(super) fn minute(number: i64) -> Timestamp {
    START + SignedDuration::from_mins(number)
}

impl Deref for Embedded {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}
