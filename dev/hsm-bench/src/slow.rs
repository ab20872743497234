//! Devices that take 200 ms for each call to their token. Like real ones, they answer polls from memory.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use hsm_core::{
    Cursor, DeviceError, DeviceInfo, Fence, HsmClient, Inventory, MemoryClient, Record, RecordKey,
    Secret, SecretPath, Stamp,
};
use hsm_k8s::{HSMSecretSpec, SecretSync, SyncOptions};
use hsm_store::Store;
use tokio::time::sleep;

use crate::{
    cluster::{Cluster, create, follow, is_synced, until},
    figures::{median, milliseconds_since},
    product::name,
};

const CALL: Duration = Duration::from_millis(200);

/// An overwrite makes four calls. A real agent also reads from memory, so a slow read is worse than it.
struct Slow(Arc<MemoryClient>);

#[async_trait]
impl HsmClient for Slow {
    async fn info(&self) -> Result<DeviceInfo, DeviceError> {
        self.0.info().await
    }

    async fn inventory(&self, since: Option<Cursor>) -> Result<Inventory, DeviceError> {
        self.0.inventory(since).await
    }

    async fn read(&self, key: &RecordKey) -> Result<Option<Record>, DeviceError> {
        sleep(CALL).await;
        self.0.read(key).await
    }

    async fn promise(&self, fence: Fence) -> Result<(), DeviceError> {
        sleep(4 * CALL).await;
        self.0.promise(fence).await
    }

    async fn store(&self, fence: Fence, record: Record) -> Result<(), DeviceError> {
        sleep(4 * CALL).await;
        self.0.store(fence, record).await
    }

    async fn purge(&self, fence: Fence, key: &RecordKey, stamp: Stamp) -> Result<(), DeviceError> {
        sleep(CALL).await;
        self.0.purge(fence, key, stamp).await
    }
}

async fn store(devices: &[Arc<MemoryClient>], slow: usize) -> Store {
    let add = |builder: hsm_store::StoreBuilder, (at, device): (usize, &Arc<MemoryClient>)| match at
        < slow
    {
        true => builder.device(at.to_string(), Arc::new(Slow(device.clone()))),
        false => builder.device(at.to_string(), device.clone()),
    };
    devices.iter().enumerate().fold(Store::builder(), add).start().await
}

fn path(number: usize) -> Result<SecretPath> {
    Ok(name(number).parse()?)
}

pub(crate) async fn measure() -> Result<()> {
    let (devices, cluster) =
        ([(); 3].map(|()| Arc::new(MemoryClient::new())), Cluster::start().await?);
    let fast = store(&devices, 0).await;
    for number in 0..=500 {
        fast.put(&path(number)?, Secret::new([("k", "v")])?).await?;
    }
    hsm_k8s::install_crds(&cluster.client).await?;
    let (api, options) = (cluster.namespace("slow").await?, SyncOptions::in_namespace("slow"));
    let mut changes = follow(&api).await?;
    create(&api, 0..500, &HSMSecretSpec::default()).await?;
    let sync = SecretSync::start(cluster.client.clone(), fast, options.clone()).await?;
    tokio::select! {
        () = sync.run(std::future::pending()) => {}
        synced = until(&mut changes, 500, is_synced) => synced?,
    }
    let sync = SecretSync::start(cluster.client.clone(), store(&devices, 3).await, options).await?;
    let (refreshing, began) = (tokio::spawn(sync.run(std::future::pending())), Instant::now());
    create(&api, 500..501, &HSMSecretSpec::default()).await?;
    until(&mut changes, 1, is_synced).await?;
    println!(
        "a new resource, while 500 are read from slow devices: {:.0} ms; target: 5,000 at most",
        milliseconds_since(began)
    );
    refreshing.abort();

    for slow in [0, 1, 3] {
        let (store, (read, written)) = (store(&devices, slow).await, (path(0)?, path(1)?));
        store.get(&read).await?;
        let writer = store.clone();
        let writing = tokio::spawn(async move {
            for number in 0..3 {
                writer.put(&written, Secret::new([("k", format!("{slow}-{number}"))])?).await?;
                sleep(CALL).await;
            }
            anyhow::Ok(())
        });
        let mut times = Vec::new();
        while !writing.is_finished() {
            let began = Instant::now();
            ensure!(store.get(&read).await?.secret.is_some());
            times.push(milliseconds_since(began));
        }
        writing.await??;
        let worst = times.iter().copied().fold(0.0, f64::max);
        println!(
            "reads beside writes, with {slow} of 3 devices slow: median {:.3} ms, worst {worst:.1} ms; target: far below 200",
            median(&times)
        );
    }
    Ok(())
}
