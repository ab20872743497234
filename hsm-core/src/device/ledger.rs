//! The rules of one device, apart from its storage.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::{
    Blindspots, Capacity, Cursor, DeviceError, DeviceId, DeviceState, Doubt, Entry, Epoch, Fence,
    Inventory, LegacyObject, Record, RecordKey, Renewal, SessionId, Stamp, Wear,
};

/// A caller further behind than this many changes gets a complete inventory.
const RECENT_CHANGES: usize = 1024;

/// A device's records in memory, and the rules for changing them. It does no I/O.
///
/// A backend makes each change in three steps, one change at a time: an `admit_*` call, the write
/// to its storage, and then the call that records it here.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ledger {
    cursor: Cursor,
    state: DeviceState,
    last_number: u64,
    records: BTreeMap<RecordKey, (Record, u64)>,
    recent: VecDeque<RecordKey>,
    blindspots: Blindspots,
    doubt: Doubt,
    capacity: Option<Capacity>,
    renewal: Renewal,
    wear: Option<Wear>,
    legacy: Vec<LegacyObject>,
}

impl Ledger {
    /// A device that was just opened, with each record found on it and its encoded length.
    pub fn new(
        session: SessionId,
        state: DeviceState,
        records: impl IntoIterator<Item = (Record, u64)>,
        blindspots: Blindspots,
    ) -> Self {
        Self {
            cursor: Cursor { session, position: 0 },
            state,
            last_number: 0,
            records: records.into_iter().map(|held| (held.0.key().clone(), held)).collect(),
            recent: VecDeque::new(),
            blindspots,
            doubt: Doubt::Lasting,
            capacity: None,
            renewal: Renewal::Needless,
            wear: None,
            legacy: Vec::new(),
        }
    }

    /// States the device's room, unless it has no limit. Call it after each change.
    pub fn set_capacity(&mut self, capacity: Option<Capacity>) {
        self.capacity = capacity;
    }

    /// States whether the device should be renewed, and how worn it is.
    pub fn set_wear(&mut self, renewal: Renewal, wear: Option<Wear>) {
        (self.renewal, self.wear) = (renewal, wear);
    }

    /// States what can lift the blindspots. A backend that says anything but [`Doubt::Lasting`]
    /// must carry out a purge of [`RecordKey::Unreadable`], so that they don't come back.
    pub fn set_doubt(&mut self, doubt: Doubt) {
        self.doubt = doubt;
    }

    fn doubt(&self) -> Doubt {
        if self.blindspots == Blindspots::None { Doubt::Lasting } else { self.doubt }
    }

    /// States the objects in the Go operator's layout.
    pub fn set_legacy(&mut self, mut objects: Vec<LegacyObject>) {
        objects.sort_by(|one, other| one.label.cmp(&other.label));
        self.legacy = objects;
    }

    /// The answer to [`HsmClient::legacy_objects`](crate::HsmClient::legacy_objects).
    pub fn legacy_objects(&self, name: Option<&str>) -> Vec<LegacyObject> {
        let wanted =
            |object: &&LegacyObject| name.is_none_or(|name| object.split_label().0 == name);
        self.legacy.iter().filter(wanted).cloned().collect()
    }

    /// Whether two openings of a device found the same, so that the earlier session may go on.
    pub fn holds_the_same_as(&self, other: &Self) -> bool {
        (self.state, &self.blindspots, &self.legacy)
            == (other.state, &other.blindspots, &other.legacy)
            && self.doubt() == other.doubt()
            && self.records().eq(other.records())
    }

    /// Every record that can be read.
    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.records.values().map(|(record, _)| record)
    }

    /// Takes the records' lengths from a later opening that holds the same, in another format.
    pub fn take_lengths_from(&mut self, later: Self) {
        for (key, (record, bytes)) in later.records {
            if self.records.get(&key).is_some_and(|held| held.0 == record && held.1 != bytes) {
                self.stored(record, bytes);
            }
        }
    }

    /// The answer to [`HsmClient::inventory`](crate::HsmClient::inventory).
    pub fn inventory(&self, since: Option<Cursor>) -> Inventory {
        let mut inventory = Inventory::new(self.cursor, self.state);
        inventory.blindspots = self.blindspots.clone();
        inventory.doubt = self.doubt();
        inventory.capacity = self.capacity;
        (inventory.renewal, inventory.wear) = (self.renewal, self.wear);
        inventory.legacy = !self.legacy.is_empty();
        let entry = |(record, bytes): &(Record, u64)| Entry::of(record, *bytes);
        let Some(changed) = since.and_then(|since| self.changed_after(since)) else {
            inventory.entries = self.records.values().map(entry).collect();
            return inventory;
        };
        inventory.complete = false;
        for key in changed {
            match self.records.get(key) {
                Some(held) => inventory.entries.push(entry(held)),
                None => inventory.purged.push(key.clone()),
            }
        }
        inventory
    }

    fn changed_after(&self, since: Cursor) -> Option<BTreeSet<&RecordKey>> {
        let missed = usize::try_from(self.cursor.position.checked_sub(since.position)?).ok()?;
        (since.session == self.cursor.session && missed <= self.recent.len())
            .then(|| self.recent.iter().rev().take(missed).collect())
    }

    /// The answer to [`HsmClient::read`](crate::HsmClient::read).
    pub fn read(&self, key: &RecordKey) -> Result<Option<Record>, DeviceError> {
        match self.records.get(key) {
            Some((record, _)) => Ok(Some(record.clone())),
            None if self.blindspots.covers(key) => Err(DeviceError::Unreadable),
            None => Ok(None),
        }
    }

    /// Checks a promise. If the header must be written, gives the id to write: the device's own,
    /// or `fresh_id` for a blank one. [`Ledger::promised`] then follows.
    pub fn admit_promise(
        &mut self,
        fence: Fence,
        fresh_id: DeviceId,
    ) -> Result<Option<DeviceId>, DeviceError> {
        match self.state {
            DeviceState::Blank => self.check_session(fence).map(|()| Some(fresh_id)),
            DeviceState::Ready { id, promised } if fence.epoch > promised => {
                self.check_session(fence).map(|()| Some(id))
            }
            _ => self.pass_fence(fence).map(|()| None),
        }
    }

    /// Records that the header was written.
    pub fn promised(&mut self, fence: Fence, id: DeviceId) {
        self.state = DeviceState::Ready { id, promised: fence.epoch };
        self.last_number = fence.number;
    }

    /// Checks the storing of a record that is `bytes` long: see [`Capacity::measure`].
    pub fn admit_store(
        &mut self,
        fence: Fence,
        record: &Record,
        bytes: u64,
    ) -> Result<(), DeviceError> {
        self.pass_fence(fence)?;
        let held = self.records.get(record.key());
        // Under one stamp, a complete copy ranks above one that has lost its history.
        let rank = |record: &Record| (record.stamp(), !record.is_incomplete());
        if held.is_some_and(|(held, _)| rank(held) >= rank(record)) {
            return Err(DeviceError::StampConflict);
        }
        let Some(room) = self.capacity else { return Ok(()) };
        match record.secret() {
            Some(_) => room.admit(bytes, held.map(|(_, bytes)| *bytes)),
            None => room.admit_from_reserve(bytes, held.map(|(_, bytes)| *bytes)),
        }
    }

    /// Sets room aside for a record that is admitted, so that others can be before it is written.
    pub fn reserve(&mut self, key: &RecordKey, bytes: u64) {
        if let Some(room) = &mut self.capacity {
            room.take(bytes, self.records.get(key).map(|(_, bytes)| *bytes));
        }
    }

    /// Records that a record was stored.
    pub fn stored(&mut self, record: Record, bytes: u64) {
        self.blindspots.clear(record.key());
        self.note_change(record.key());
        self.records.insert(record.key().clone(), (record, bytes));
    }

    /// Checks a purge, and says whether there is a record to remove.
    pub fn admit_purge(
        &mut self,
        fence: Fence,
        key: &RecordKey,
        stamp: Stamp,
    ) -> Result<bool, DeviceError> {
        self.pass_fence(fence)?;
        if *key == RecordKey::Unreadable {
            return Ok(self.doubt() != Doubt::Lasting);
        }
        match self.read(key)? {
            Some(held) if held.stamp() != stamp => Err(DeviceError::StampConflict),
            held => Ok(held.is_some()),
        }
    }

    /// Records that a record was removed.
    pub fn purged(&mut self, key: &RecordKey) {
        if *key == RecordKey::Unreadable {
            self.blindspots = Blindspots::None;
            return;
        }
        self.note_change(key);
        self.records.remove(key);
    }

    fn note_change(&mut self, key: &RecordKey) {
        if self.recent.len() == RECENT_CHANGES {
            self.recent.pop_front();
        }
        self.recent.push_back(key.clone());
        self.cursor.position += 1;
    }

    fn check_session(&self, fence: Fence) -> Result<(), DeviceError> {
        if fence.session != self.cursor.session {
            return Err(DeviceError::Late);
        }
        Ok(())
    }

    /// Uses up the fence's number even if the change then fails, so that it can't run later.
    fn pass_fence(&mut self, fence: Fence) -> Result<(), DeviceError> {
        let promised: Epoch = match self.state {
            DeviceState::Ready { promised, .. } => promised,
            DeviceState::Blank => return Err(DeviceError::NotPromised),
            DeviceState::Damaged => return Err(DeviceError::ReadOnly),
        };
        self.check_session(fence)?;
        if fence.epoch < promised {
            return Err(DeviceError::Fenced(promised));
        }
        if fence.epoch > promised {
            return Err(DeviceError::NotPromised);
        }
        if fence.number <= self.last_number {
            return Err(DeviceError::Late);
        }
        self.last_number = fence.number;
        Ok(())
    }
}
