//! Where the PIN is kept outside the devices.

use async_trait::async_trait;
use hsm_core::Pin;

/// Why a [`PinRecord`] has failed. It must not hold a PIN.
pub type RecordError = Box<dyn std::error::Error + Send + Sync>;

/// Where the agents read the PIN.
#[async_trait]
pub trait PinRecord: Send + Sync {
    /// The PIN that the devices should have.
    async fn current(&self) -> Result<Pin, RecordError>;

    /// Whether a previous PIN is on record.
    async fn has_previous(&self) -> Result<bool, RecordError>;

    /// Durably makes `new` the PIN and `old` the previous one. A crash must not lose `old`.
    async fn record(&self, old: &Pin, new: &Pin) -> Result<(), RecordError>;

    /// Drops the previous PIN, which no device has any more.
    async fn forget_previous(&self) -> Result<(), RecordError>;

    /// The PIN that one device's agent reads in place of the shared one, if it has such a PIN.
    async fn own_pin(&self, _device: &str) -> Result<Option<Pin>, RecordError> {
        Ok(None)
    }

    /// Durably gives a device a PIN of its own, or with `None` takes that away. Without this, the
    /// PIN is not changed while there is a device that must keep the old one.
    async fn set_own_pin(&self, _device: &str, _pin: Option<&Pin>) -> Result<(), RecordError> {
        Err("no PIN can be recorded for one device; take the device and its agent away".into())
    }
}
