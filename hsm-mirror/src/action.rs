//! What the mirror asks of its driver.

use hsm_core::{Cursor, Fence, Record, RecordKey, SecretPath, SetId, Stamp};

use crate::{Error, Reply, RequestId};

/// The way to one device: its position among the names given to [`Mirror::new`](crate::Mirror::new).
pub type LinkId = usize;

/// Something for the driver to do. A driver must do all of them, so the list is closed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// Make this call, and give the mirror exactly one answer, if only a time-out.
    Call(LinkId, Call),
    /// Answer this request.
    Finish(RequestId, Result<Reply, Error>),
    /// Tell those who watch.
    Announce(Event),
    /// Remember this set, and name it in the [`Seed`](crate::Seed) from now on.
    Pin(SetId),
}

/// A call to a device.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    /// `inventory`; the answer goes to [`Mirror::polled`](crate::Mirror::polled).
    Poll(Option<Cursor>),
    /// `read`; the answer goes to [`Mirror::fetched`](crate::Mirror::fetched).
    Fetch(RecordKey),
    /// A change; the answer goes to [`Mirror::changed`](crate::Mirror::changed).
    Change(Fence, Change),
}

/// A call that changes a device.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Change {
    /// `promise`.
    Promise,
    /// `store`.
    Store(Record),
    /// `purge`.
    Purge(RecordKey, Stamp),
}

/// A reason to read again. It holds no value, and may repeat.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Event {
    /// The path was written.
    Written(SecretPath),
    /// The path was deleted.
    Deleted(SecretPath),
    /// Any path may read differently now: a quorum came or went, or events were missed.
    Resync,
}

impl Change {
    pub(crate) fn key(&self) -> Option<&RecordKey> {
        match self {
            Self::Promise => None,
            Self::Store(record) => Some(record.key()),
            Self::Purge(key, _) => Some(key),
        }
    }
}
