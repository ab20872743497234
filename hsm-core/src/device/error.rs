//! How a call to one device fails.

use crate::Epoch;

/// How a call to one device fails. It never holds a value or a PIN.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum DeviceError {
    /// The device or its agent can't be reached, for the reason given.
    #[error("unavailable: {0}")]
    Unavailable(String),
    /// No answer came in time.
    #[error("no answer before the deadline")]
    Timeout,
    /// The device tried and failed, for the reason given.
    #[error("the device failed: {0}")]
    Failed(String),
    /// The device has promised this higher epoch.
    #[error("another operator has taken over the device")]
    Fenced(Epoch),
    /// The device has not promised the sender's epoch.
    #[error("the sender's epoch was never promised")]
    NotPromised,
    /// The change is for an earlier session, or a later one has overtaken it.
    #[error("the change came too late")]
    Late,
    /// The record held is no older than the one to store, or is not the one to purge.
    #[error("the device holds a different stamp")]
    StampConflict,
    /// The record would leave no room to rewrite the others.
    #[error("the record needs {needed} objects, and {free} are free")]
    Full {
        /// Objects that the write needs, with the reserve.
        needed: u64,
        /// Objects that are free.
        free: u64,
    },
    /// The disk under a software token has no room, as the text says.
    #[error("{0}")]
    DiskFull(String),
    /// The device may hold the record, but can't read it.
    #[error("the record can't be read on this device")]
    Unreadable,
    /// The device is damaged or was opened for reading, and takes no changes.
    #[error("the device is damaged or was opened for reading, and takes no changes")]
    ReadOnly,
    /// The device is there, but its PIN is wrong or locked, as the text says.
    #[error("unavailable: {0}")]
    LoginRefused(String),
    /// The PIN was not changed, for the reason given.
    #[error("the PIN was not changed: {0}")]
    PinRefused(String),
}

impl DeviceError {
    /// Whether a change that failed this way is sure to have changed nothing, now or later.
    pub fn is_refusal(&self) -> bool {
        !matches!(
            self,
            Self::Unavailable(_) | Self::LoginRefused(_) | Self::Timeout | Self::Failed(_)
        )
    }
}
