//! The trait for one device.

use std::ops::RangeInclusive;

use async_trait::async_trait;

use crate::{
    Cursor, DeviceError, Epoch, Inventory, LegacyObject, Pin, Record, RecordKey, SessionId, Stamp,
};

/// One device that holds records. It decides nothing about replication.
///
/// A change that returns `Ok` survives a crash. One that returns an error for which
/// [`DeviceError::is_refusal`] holds changed nothing; after any other, it may yet take effect.
#[cfg_attr(feature = "mock", mockall::automock)]
#[async_trait]
pub trait HsmClient: Send + Sync {
    /// What the device says about itself.
    async fn info(&self) -> Result<DeviceInfo, DeviceError>;

    /// What changed after `since`; everything, if there is no cursor or it is too old.
    ///
    /// Every read of the store makes this call, so it must not wait for a change in progress.
    async fn inventory(&self, since: Option<Cursor>) -> Result<Inventory, DeviceError>;

    /// The record under a key. `None` means that its absence is proven.
    async fn read(&self, key: &RecordKey) -> Result<Option<Record>, DeviceError>;

    /// Promises to refuse every epoch below the fence's. A blank device gets its id here.
    ///
    /// Promising the same epoch again writes nothing, but voids changes with a lower number.
    async fn promise(&self, fence: Fence) -> Result<(), DeviceError>;

    /// Replaces the record under its key, whole or not at all. Its stamp must be higher, unless it
    /// completes an [incomplete](Record::is_incomplete) copy.
    async fn store(&self, fence: Fence, record: Record) -> Result<(), DeviceError>;

    /// As [`HsmClient::store`] for each record in turn, with an answer for each. A device whose
    /// inventory says that it [gathers](Inventory::gathers) writes them together.
    async fn store_many(&self, records: Vec<(Fence, Record)>) -> Vec<Result<(), DeviceError>> {
        let mut answers = Vec::new();
        for (fence, record) in records {
            answers.push(self.store(fence, record).await);
        }
        answers
    }

    /// Removes the record under a key if it has this stamp. An absent one is no error.
    async fn purge(&self, fence: Fence, key: &RecordKey, stamp: Stamp) -> Result<(), DeviceError>;

    /// Reads the storage again. If it differs from what was served, a new session begins.
    async fn scrub(&self) -> Result<(), DeviceError> {
        Ok(())
    }

    /// Writes all records anew, in the latest format, which wins back what a stick's flash has
    /// leaked. What the device holds stays the same, and can be read meanwhile.
    async fn renew(&self) -> Result<(), DeviceError> {
        Err(DeviceError::Failed("it is of a kind that is not renewed".into()))
    }

    /// The objects in the Go operator's layout: those of one secret, or all.
    async fn legacy_objects(&self, name: Option<String>) -> Result<Vec<LegacyObject>, DeviceError> {
        let _ = name;
        Ok(Vec::new())
    }

    /// Destroys one secret's objects in that layout, its metadata last. Only a device that has
    /// promised an epoch does so.
    async fn discard_legacy(&self, name: &str) -> Result<(), DeviceError> {
        let _ = name;
        Ok(())
    }

    /// Changes the PIN. It spends no try, and does nothing if the PIN is `new` already.
    async fn change_pin(&self, old: &Pin, new: &Pin) -> Result<(), DeviceError> {
        let _ = (old, new);
        Err(DeviceError::PinRefused("the device has no PIN".into()))
    }
}

/// Goes with each change, so that a device can refuse a former owner and a late or repeated call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fence {
    /// The opening of the device that the change is meant for.
    pub session: SessionId,
    /// The sender's epoch.
    pub epoch: Epoch,
    /// Above that of the sender's previous change to this device, and above 0.
    pub number: u64,
}

/// What a device says about itself. None of it identifies the device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The token's label.
    pub label: String,
    /// Its maker.
    pub manufacturer: String,
    /// Its model.
    pub model: String,
    /// Its serial number, which other tokens may share.
    pub serial_number: String,
    /// The id of the slot that it is in now.
    pub slot: u64,
    /// Its firmware version.
    pub firmware_version: String,
    /// The lengths that its PIN may have, in bytes, if it says.
    pub pin_bytes: Option<RangeInclusive<usize>>,
    /// The profile that sets its limits.
    pub profile: String,
    /// Where the key that encrypts its records comes from.
    pub key_protection: KeyProtection,
    /// Objects that can be neither read nor removed, and take up room.
    pub ghosts: u64,
    /// Whether it lost power in mid-change, so that its changes are verified in a new session.
    pub suspect: bool,
    /// Whether its module must be restarted to verify each change, which is slow.
    pub restarts_to_verify: bool,
}

/// Where the key that encrypts a device's records comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyProtection {
    /// There is no key: the device is blank, or stores nothing at rest.
    #[default]
    None,
    /// From a key that can't leave the token.
    Derived,
    /// From a private object, because the token can't derive one. A dump of its flash may show it.
    Stored,
}
