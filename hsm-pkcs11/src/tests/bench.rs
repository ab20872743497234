//! A client on a card, with an owner's bookkeeping.

use std::{
    fs,
    path::{Path, PathBuf},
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
            let file = copy.state.path().join(file.strip_prefix(&self.state).unwrap());
            put_back(&[(file, bytes)]);
        }
        copy
    }

    pub(super) fn files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        files_below(self.state.path())
    }

    pub(super) fn annex(&self) -> Vec<(PathBuf, Vec<u8>)> {
        Vec::from_iter(
            self.files().into_iter().filter(|it| it.0.parent() != Some(self.state.path())),
        )
    }

    pub(super) fn delete_annex(&self) {
        if let Some((file, _)) = self.annex().pop() {
            fs::remove_dir_all(file.parent().unwrap()).unwrap();
        }
    }

    /// The card after these records were stored, with pages if the first is [`set_record`].
    pub(super) async fn holding(card: Card, records: &[&Record]) -> Self {
        let seat = Self::new(card);
        let client = seat.claim().await;
        for record in records {
            store(&client, record).await.unwrap();
        }
        client.close().await.unwrap();
        seat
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

pub(super) fn put_back(files: &[(PathBuf, Vec<u8>)]) {
    for (file, bytes) in files {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, bytes).unwrap();
    }
}

fn files_below(path: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let Ok(entries) = fs::read_dir(path) else {
        // A running device may have renamed a draft since it was listed.
        return Vec::from_iter(fs::read(path).map(|bytes| (path.into(), bytes)));
    };
    let mut files: Vec<_> = entries.flat_map(|entry| files_below(&entry.unwrap().path())).collect();
    files.sort();
    files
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

/// The same, with an earlier revision.
pub(super) fn with_history(path: &str) -> Record {
    let earlier = record(path, 2000);
    record(path, 10).with_history(earlier.secret().unwrap(), 10)
}

/// The record of a set of format 2, which gives pages to a card that has no other record.
pub(super) fn set_record() -> Record {
    let mut set = SetConfig::new(SetId::random(), [DeviceId::random()].into(), vec![0; 32].into());
    set.format = RecordFormat::V2;
    Record::new_set(stamp(), set)
}

pub(super) async fn until(mut condition: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect("it never happened");
}
