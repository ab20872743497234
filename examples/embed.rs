//! Embeds the store in a program: `cargo run --example embed`.
//!
//! The devices here are in memory. For real ones, use `hsm_pkcs11::Pkcs11Client` or
//! `hsm_remote::RemoteClient` in their place; nothing else changes.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::StreamExt;
use hsm_core::{HsmClient, MemoryClient, Secret, SecretPath};
use hsm_store::{Condition, Edit, Patch, Store};

async fn open(devices: &[Arc<dyn HsmClient>]) -> Store {
    let mut builder = Store::builder();
    for (number, device) in devices.iter().enumerate() {
        builder = builder.device(format!("stick-{number}"), device.clone());
    }
    builder.start().await
}

#[tokio::main]
async fn main() -> Result<()> {
    let devices = [(); 3].map(|()| Arc::new(MemoryClient::new()) as Arc<dyn HsmClient>);
    let store = open(&devices).await;
    let path: SecretPath = "prod/database".parse()?;

    // The first write forms a set from all devices.
    let first = store.put(&path, Secret::new([("user", "app"), ("password", "old")])?).await?;
    let first = first.secret.context("a put leaves a secret")?;

    // Change one key, but only if nobody else has written since.
    let mut events = store.watch("prod/");
    let rotate = Edit::Patch(Patch::default().set("password", "new"));
    store.write(&path, rotate.clone(), Condition::Revision(first.revision)).await?;
    println!("the watch says: {:?}", events.next().await);
    let again = store.write(&path, rotate, Condition::Revision(first.revision)).await;
    println!("the same write again: {}", again.err().context("the revision has moved on")?);

    // The devices are the whole state, and any two of the three will do.
    drop(store);
    let found = open(&devices[1..]).await.get(&path).await?.secret.context("it was stored")?;
    println!("a new store on two devices reads version {}: {:?}", found.version, found.secret);
    Ok(())
}
