//! A store on cards whose agents have a disk.

use std::sync::Arc;

use async_trait::async_trait;
use hsm_core::*;
use hsm_store::Store;

use super::{
    bench::{Seat, until},
    card::Card,
};
use crate::Pkcs11Client;

pub(super) struct Rack {
    pub(super) store: Store,
    clients: Vec<Arc<Pkcs11Client>>,
}

/// A client as the first release's agent shows it. Beside one, a set stays in format 1.
struct Released(Arc<Pkcs11Client>);

impl Rack {
    pub(super) async fn on(seats: &[Seat]) -> Self {
        Self::with_released(seats, 0).await
    }

    /// The first so many agents are of the first release.
    pub(super) async fn with_released(seats: &[Seat], released: usize) -> Self {
        let (mut builder, mut clients) = (Store::builder(), Vec::new());
        for (number, seat) in seats.iter().enumerate() {
            let (name, client) = (format!("pico-{number}"), Arc::new(seat.open().await));
            clients.push(client.clone());
            builder = match number < released {
                true => builder.device(name, Arc::new(Released(client))),
                false => builder.device(name, client),
            };
        }
        Self { store: builder.start().await, clients }
    }

    /// Waits until every card has every record whole, and none is to be renewed.
    pub(super) async fn settle(&self) {
        until(async || {
            let report = self.store.report().await.unwrap();
            let is_paged = report.set.is_some_and(|set| set.format == RecordFormat::V2);
            let is_renewed = report.devices.iter().all(|it| it.renewal == Renewal::Needless);
            let backlog = self.store.backlog().await.unwrap();
            (is_renewed || !is_paged)
                && backlog.iter().all(|(_, it)| it.records + it.incomplete == 0)
        })
        .await;
    }

    pub(super) async fn stop(self) {
        drop(self.store);
        for client in self.clients {
            client.close().await.unwrap();
        }
    }
}

pub(super) fn three(card: impl Fn() -> Card) -> [Seat; 3] {
    [(); 3].map(|()| Seat::new(card()))
}

pub(super) fn path(name: &str, number: usize) -> SecretPath {
    format!("{name}/application-{number}").parse().unwrap()
}

/// So many characters of the base64 alphabet, which compress as base64 of random bytes does.
fn text(bytes: usize) -> String {
    const ALPHABET: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let random = std::iter::repeat_with(random_bytes::<32>).flatten().take(bytes);
    random.map(|byte| char::from(ALPHABET[usize::from(byte % 64)])).collect()
}

pub(super) fn secret(bytes: usize) -> Secret {
    Secret::new([("value", text(bytes))]).unwrap()
}

/// Four keys, and 100 bytes in their values.
pub(super) fn small() -> Secret {
    Secret::new(["username", "password", "host", "database"].map(|key| (key, text(25)))).unwrap()
}

pub(super) async fn value(store: &Store, path: &SecretPath) -> Secret {
    store.get(path).await.unwrap().secret.unwrap().secret.clone()
}

#[async_trait]
impl HsmClient for Released {
    async fn info(&self) -> Result<DeviceInfo, DeviceError> {
        self.0.info().await
    }

    async fn inventory(&self, since: Option<Cursor>) -> Result<Inventory, DeviceError> {
        let mut inventory = self.0.inventory(since).await?;
        (inventory.format, inventory.gathers) = (RecordFormat::V1, false);
        (inventory.renewal, inventory.wear) = (Renewal::Needless, None);
        Ok(inventory)
    }

    async fn read(&self, key: &RecordKey) -> Result<Option<Record>, DeviceError> {
        self.0.read(key).await
    }

    async fn promise(&self, fence: Fence) -> Result<(), DeviceError> {
        self.0.promise(fence).await
    }

    async fn store(&self, fence: Fence, record: Record) -> Result<(), DeviceError> {
        self.0.store(fence, record).await
    }

    async fn purge(&self, fence: Fence, key: &RecordKey, stamp: Stamp) -> Result<(), DeviceError> {
        self.0.purge(fence, key, stamp).await
    }
}
