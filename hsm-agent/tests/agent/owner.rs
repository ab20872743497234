//! Changing an agent's token as the operator would, and looking at its files.

use std::{
    collections::BTreeSet,
    fs,
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering},
};

use anyhow::{Context, Result};
use hsm_core::{DeviceError, Epoch, Fence, HsmClient, Record, Secret, Stamp, random_bytes};

use crate::rig::{Agent, Rig};

/// Numbers both fences and stamps.
static COUNTER: AtomicU64 = AtomicU64::new(1);

pub(crate) const EPOCH: Epoch = Epoch { number: 1, owner: 1 };

pub(crate) fn stamp() -> Stamp {
    Stamp { epoch: EPOCH, counter: COUNTER.fetch_add(1, Ordering::Relaxed) }
}

/// A record with a value of this length that does not compress.
pub(crate) fn record(path: &str, bytes: usize) -> Result<Record> {
    let value = std::iter::repeat_with(random_bytes::<32>).flatten().take(bytes);
    let secret = Secret::new([("k", Vec::from_iter(value))])?;
    Ok(Record::new_secret(path.parse()?, stamp(), secret, 1, 0))
}

impl Agent {
    async fn fence(&self, epoch: Epoch) -> Result<Fence, DeviceError> {
        let session = self.device.inventory(None).await?.cursor.session;
        Ok(Fence { session, epoch, number: stamp().counter })
    }

    pub(crate) async fn promise(&self, epoch: Epoch) -> Result<(), DeviceError> {
        self.device.promise(self.fence(epoch).await?).await
    }

    pub(crate) async fn store(&self, record: &Record) -> Result<(), DeviceError> {
        self.device.store(self.fence(EPOCH).await?, record.clone()).await
    }

    pub(crate) async fn holds(&self, record: &Record) -> bool {
        self.device.read(record.key()).await == Ok(Some(record.clone()))
    }
}

impl Rig {
    /// The folder of the only SoftHSM token.
    pub(crate) fn token_folder(&self) -> Result<PathBuf> {
        Ok(fs::read_dir(self.file("tokens"))?.next().context("there is no token")??.path())
    }

    pub(crate) fn token_files(&self) -> Result<BTreeSet<PathBuf>> {
        fs::read_dir(self.token_folder()?)?.map(|entry| Ok(entry?.path())).collect()
    }

    /// The file of the largest object.
    pub(crate) fn largest_object(&self) -> Result<PathBuf> {
        let length = |file: &PathBuf| fs::metadata(file).map_or(0, |it| it.len());
        self.token_files()?.into_iter().max_by_key(length).context("there is no file")
    }
}
