//! What a device holds, without the values.

use crate::{
    Blindspots, Capacity, DeviceId, Doubt, Epoch, Record, RecordFormat, RecordKey, Renewal,
    SessionId, Stamp, Wear,
};

/// What a device holds, or what changed on it after a cursor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Inventory {
    /// Pass this to the next call to get only what changed.
    pub cursor: Cursor,
    /// The device's standing.
    pub state: DeviceState,
    /// Whether `entries` lists everything, and replaces what the caller knew.
    pub complete: bool,
    /// The records that were stored.
    pub entries: Vec<Entry>,
    /// The keys that were purged.
    pub purged: Vec<RecordKey>,
    /// What the device can't vouch for.
    pub blindspots: Blindspots,
    /// What can lift those blindspots.
    pub doubt: Doubt,
    /// The latest format of records that the device, and the way to it, keep whole.
    pub format: RecordFormat,
    /// Its room, unless it has no limit.
    pub capacity: Option<Capacity>,
    /// Whether it holds objects of the Go operator.
    pub legacy: bool,
    /// Whether it writes several records at less cost than each alone.
    pub gathers: bool,
    /// Whether it should be renewed.
    pub renewal: Renewal,
    /// How worn its flash is, if that is counted.
    pub wear: Option<Wear>,
}

/// A point in the changes of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cursor {
    /// The opening of the device.
    pub session: SessionId,
    /// The number of changes in that session.
    pub position: u64,
}

/// The standing of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceState {
    /// It holds nothing of ours.
    Blank,
    /// It has a header.
    Ready {
        /// The id in the header.
        id: DeviceId,
        /// The highest epoch that it has promised.
        promised: Epoch,
    },
    /// It has records but no readable header, so it does not vote.
    Damaged,
}

/// One record in an inventory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Entry {
    /// The record's key.
    pub key: RecordKey,
    /// Its stamp.
    pub stamp: Stamp,
    /// Its encoded length, or what it takes in a page on a device that has pages.
    pub bytes: u64,
    /// The record itself if it is a tombstone or the set's. A secret, and the revisions that a
    /// tombstone keeps, are read when they are needed.
    pub inline: Option<Record>,
    /// See [`Record::is_in_annex`].
    pub in_annex: bool,
    /// See [`Record::is_incomplete`].
    pub incomplete: bool,
    /// See [`Record::in_trash_since_ms`].
    pub in_trash_since_ms: Option<u64>,
}

impl Inventory {
    /// The complete inventory of a device with no records and no limit.
    pub fn new(cursor: Cursor, state: DeviceState) -> Self {
        Self {
            cursor,
            state,
            complete: true,
            entries: Vec::new(),
            purged: Vec::new(),
            blindspots: Blindspots::None,
            doubt: Doubt::Lasting,
            format: RecordFormat::LATEST,
            capacity: None,
            legacy: false,
            gathers: false,
            renewal: Renewal::Needless,
            wear: None,
        }
    }
}

impl Entry {
    /// The entry of a record that is `bytes` long when encoded.
    pub fn of(record: &Record, bytes: u64) -> Self {
        let inline = record.secret().is_none().then(|| record.replacing_earlier(Vec::new()));
        let (in_annex, incomplete) = (record.is_in_annex(), record.is_incomplete());
        Self {
            key: record.key().clone(),
            stamp: record.stamp(),
            bytes,
            inline,
            in_annex,
            incomplete,
            in_trash_since_ms: record.in_trash_since_ms(),
        }
    }

    /// The entry of a secret that is not at hand.
    pub fn of_secret(key: RecordKey, stamp: Stamp, bytes: u64) -> Self {
        Self {
            key,
            stamp,
            bytes,
            inline: None,
            in_annex: false,
            incomplete: false,
            in_trash_since_ms: None,
        }
    }
}
