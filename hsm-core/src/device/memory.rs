//! A device that lives in memory.

use std::sync::{Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;

use crate::{
    Blindspots, Cursor, DeviceError, DeviceId, DeviceInfo, DeviceState, Fence, HsmClient,
    Inventory, Ledger, Record, RecordKey, SessionId, Stamp,
};

/// A device that keeps nothing once it is dropped: for tests, and for trying things out.
#[derive(Debug)]
pub struct MemoryClient {
    ledger: Mutex<Ledger>,
}

impl MemoryClient {
    /// A blank device.
    pub fn new() -> Self {
        let ledger = Ledger::new(SessionId::random(), DeviceState::Blank, [], Blindspots::None);
        Self { ledger: Mutex::new(ledger) }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Default for MemoryClient {
    fn default() -> Self {
        Self::new()
    }
}

#[async_trait]
impl HsmClient for MemoryClient {
    async fn info(&self) -> Result<DeviceInfo, DeviceError> {
        Ok(DeviceInfo {
            label: "memory".into(),
            manufacturer: "hsm-secrets".into(),
            model: "in-memory (nothing is kept)".into(),
            ..DeviceInfo::default()
        })
    }

    async fn inventory(&self, since: Option<Cursor>) -> Result<Inventory, DeviceError> {
        Ok(self.ledger().inventory(since))
    }

    async fn read(&self, key: &RecordKey) -> Result<Option<Record>, DeviceError> {
        self.ledger().read(key)
    }

    async fn promise(&self, fence: Fence) -> Result<(), DeviceError> {
        let mut ledger = self.ledger();
        if let Some(id) = ledger.admit_promise(fence, DeviceId::random())? {
            ledger.promised(fence, id);
        }
        Ok(())
    }

    async fn store(&self, fence: Fence, record: Record) -> Result<(), DeviceError> {
        let bytes = record.encode().len() as u64;
        let mut ledger = self.ledger();
        ledger.admit_store(fence, &record, bytes)?;
        ledger.stored(record, bytes);
        Ok(())
    }

    async fn purge(&self, fence: Fence, key: &RecordKey, stamp: Stamp) -> Result<(), DeviceError> {
        let mut ledger = self.ledger();
        if ledger.admit_purge(fence, key, stamp)? {
            ledger.purged(key);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn conforms() {
        crate::conformance::run(&super::MemoryClient::new()).await;
    }
}
