//! A backend of one's own, which passes the conformance suite: `cargo run --example backend`.
//!
//! It keeps each record in a file, **unencrypted**. The `Ledger` has all the rules of a device, so a
//! backend only asks it, makes the change durable, and tells it.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::{Context, Result};
use async_trait::async_trait;
use hsm_core::{
    Blindspots, Cursor, DeviceError, DeviceId, DeviceInfo, DeviceState, Epoch, Fence, HsmClient,
    Inventory, Ledger, Record, RecordKey, Secret, SessionId, Stamp, conformance,
};
use hsm_store::Store;

/// Its calls block, which suits a demonstration. Real storage belongs on a thread of its own, since
/// `inventory` must not wait for a change.
struct Folder {
    directory: PathBuf,
    /// `None` once a change has failed, as the files may then differ from it.
    ledger: Mutex<Option<Ledger>>,
}

impl Folder {
    /// It fails rather than leave out a record that it can't read, which would pass for an absence.
    fn open(directory: &Path) -> Result<Self> {
        fs::create_dir_all(directory)?;
        let (mut header, mut records) = (None, Vec::new());
        for entry in fs::read_dir(directory)? {
            let file = entry?.path();
            if file.ends_with("header") {
                header = parse_header(&fs::read_to_string(file)?);
            } else if file.extension().is_some_and(|it| it == "record") {
                let bytes = fs::read(file)?;
                records.push((Record::decode(&bytes)?, bytes.len() as u64));
            }
        }
        let headless = if records.is_empty() { DeviceState::Blank } else { DeviceState::Damaged };
        let ledger =
            Ledger::new(SessionId::random(), header.unwrap_or(headless), records, Blindspots::None);
        Ok(Self { directory: directory.into(), ledger: Some(ledger).into() })
    }

    fn with_ledger<T>(
        &self,
        call: impl FnOnce(&mut Ledger) -> Result<T, DeviceError>,
    ) -> Result<T, DeviceError> {
        let mut ledger = self.ledger.lock().unwrap_or_else(PoisonError::into_inner);
        let closed = || DeviceError::Unavailable("a change has failed; open it again".into());
        let outcome = call(ledger.as_mut().ok_or_else(closed)?);
        ledger.take_if(|_| matches!(outcome, Err(DeviceError::Failed(_))));
        outcome
    }

    /// Replaces or removes a file, whole or not at all, and for good.
    fn commit(&self, name: &str, content: Option<&[u8]>) -> Result<(), DeviceError> {
        let commit = || -> io::Result<()> {
            let (file, draft) = (self.directory.join(name), self.directory.join("draft"));
            match content {
                Some(content) => {
                    let mut open = File::create(&draft)?;
                    open.write_all(content)?;
                    open.sync_all()?;
                    fs::rename(draft, file)?;
                }
                None => fs::remove_file(file)?,
            }
            File::open(&self.directory)?.sync_all()
        };
        commit().map_err(|error| DeviceError::Failed(error.to_string()))
    }
}

fn parse_header(text: &str) -> Option<DeviceState> {
    let [id, number, owner] = Vec::from_iter(text.split(' '))[..] else { return None };
    let promised = Epoch { number: number.parse().ok()?, owner: owner.parse().ok()? };
    Some(DeviceState::Ready { id: id.parse().ok()?, promised })
}

/// A path may be too long for a file's name, and may differ from another only in case.
fn file_of(key: &RecordKey) -> String {
    format!(
        "{}.record",
        hex::encode(ring::digest::digest(&ring::digest::SHA256, key.as_str().as_bytes()))
    )
}

#[async_trait]
impl HsmClient for Folder {
    async fn info(&self) -> Result<DeviceInfo, DeviceError> {
        let mut info = DeviceInfo::default();
        info.model = "folder".into();
        Ok(info)
    }

    async fn inventory(&self, since: Option<Cursor>) -> Result<Inventory, DeviceError> {
        self.with_ledger(|ledger| Ok(ledger.inventory(since)))
    }

    async fn read(&self, key: &RecordKey) -> Result<Option<Record>, DeviceError> {
        self.with_ledger(|ledger| ledger.read(key))
    }

    async fn promise(&self, fence: Fence) -> Result<(), DeviceError> {
        self.with_ledger(|ledger| {
            if let Some(id) = ledger.admit_promise(fence, DeviceId::random())? {
                let header = format!("{id} {} {}", fence.epoch.number, fence.epoch.owner);
                self.commit("header", Some(header.as_bytes()))?;
                ledger.promised(fence, id);
            }
            Ok(())
        })
    }

    async fn store(&self, fence: Fence, record: Record) -> Result<(), DeviceError> {
        self.with_ledger(|ledger| {
            let bytes = record.encode();
            ledger.admit_store(fence, &record, bytes.len() as u64)?;
            self.commit(&file_of(record.key()), Some(&bytes))?;
            ledger.stored(record, bytes.len() as u64);
            Ok(())
        })
    }

    async fn purge(&self, fence: Fence, key: &RecordKey, stamp: Stamp) -> Result<(), DeviceError> {
        self.with_ledger(|ledger| {
            if ledger.admit_purge(fence, key, stamp)? {
                self.commit(&file_of(key), None)?;
                ledger.purged(key);
            }
            Ok(())
        })
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    conformance::run(&Folder::open(&scratch.path().join("checked"))?).await;
    println!("it conforms");

    let open = async || {
        let device = Arc::new(Folder::open(&scratch.path().join("used"))?);
        anyhow::Ok(Store::builder().device("folder", device).start().await)
    };
    let path = "prod/database".parse()?;
    open().await?.put(&path, Secret::new([("password", "correct horse")])?).await?;
    let found = open().await?.get(&path).await?.secret.context("it was stored")?;
    println!("opened again, it holds version {}", found.version);
    Ok(())
}
