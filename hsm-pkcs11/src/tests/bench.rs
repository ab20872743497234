//! A client on a card, with an owner's bookkeeping.

use std::{
    fs,
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use hsm_core::*;
use tempfile::TempDir;

use super::card::{Card, PIN};
use crate::{OpenError, Pins, Pkcs11Client, Pkcs11Config};

pub(super) const EPOCH: Epoch = Epoch { number: 1, owner: 1 };

/// Numbers both fences and stamps.
static COUNTER: AtomicU64 = AtomicU64::new(1);

/// A card at an agent that keeps a census.
pub(super) struct Seat {
    pub(super) card: Card,
    state: TempDir,
}

impl Seat {
    pub(super) fn new(card: Card) -> Self {
        // No cut here reaches the disk, and thousands of syncs would be slow.
        let state = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir());
        Self { card, state: state.unwrap() }
    }

    pub(super) fn duplicate(&self) -> Self {
        let copy = Self::new(self.card.duplicate());
        for (file, bytes) in self.files() {
            fs::write(copy.state.path().join(file.file_name().unwrap()), bytes).unwrap();
        }
        copy
    }

    pub(super) fn files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let files = fs::read_dir(&self.state).unwrap().map(|entry| entry.unwrap().path());
        files.map(|file| (file.clone(), fs::read(file).unwrap())).collect()
    }

    pub(super) fn config(&self) -> Pkcs11Config {
        Pkcs11Config { census_dir: Some(self.state.path().into()), ..config() }
    }

    pub(super) async fn open(&self) -> Pkcs11Client {
        open_with(&self.card, self.config()).await.unwrap()
    }

    pub(super) async fn claim(&self) -> Pkcs11Client {
        let client = self.open().await;
        client.promise(fence(&client, EPOCH).await).await.unwrap();
        client
    }
}

pub(super) fn config() -> Pkcs11Config {
    Pkcs11Config::new("fake", Pins::new(PIN.into()))
}

/// Opens a card, as a new agent would. If that fails, the agent is gone again.
pub(super) async fn open_with(
    card: &Card,
    config: Pkcs11Config,
) -> Result<Pkcs11Client, OpenError> {
    let client = Pkcs11Client::start_on(card.reader(), config)?;
    if let Err(error) = client.first_opening().await {
        client.close().await.unwrap();
        return Err(error);
    }
    Ok(client)
}

pub(super) async fn open(card: &Card) -> Pkcs11Client {
    open_with(card, config()).await.unwrap()
}

/// A client on the card, which has promised [`EPOCH`].
pub(super) async fn claim(card: &Card) -> Pkcs11Client {
    let client = open(card).await;
    client.promise(fence(&client, EPOCH).await).await.unwrap();
    client
}

pub(super) async fn fence(client: &Pkcs11Client, epoch: Epoch) -> Fence {
    let session = client.inventory(None).await.unwrap().cursor.session;
    Fence { session, epoch, number: COUNTER.fetch_add(1, Ordering::Relaxed) }
}

pub(super) async fn store(client: &Pkcs11Client, record: &Record) -> Result<(), DeviceError> {
    client.store(fence(client, EPOCH).await, record.clone()).await
}

pub(super) async fn lift(client: &Pkcs11Client, epoch: Epoch) -> Result<(), DeviceError> {
    client.purge(fence(client, epoch).await, &RecordKey::Unreadable, stamp()).await
}

pub(super) fn stamp() -> Stamp {
    Stamp { epoch: EPOCH, counter: COUNTER.fetch_add(1, Ordering::Relaxed) }
}

/// A record with a value of this length that does not compress.
pub(super) fn record(path: &str, bytes: usize) -> Record {
    let value = std::iter::repeat_with(random_bytes::<32>).flatten().take(bytes);
    Record::new_secret(
        path.parse().unwrap(),
        stamp(),
        Secret::new([("k", Vec::from_iter(value))]).unwrap(),
        1,
        0,
    )
}

pub(super) async fn until(mut condition: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect("it never happened");
}
