//! What a device held when it last answered.

use std::collections::BTreeMap;

use hsm_core::{
    Blindspots, Capacity, Cursor, DeviceId, DeviceState, Doubt, Entry, Epoch, Inventory, Record,
    RecordFormat, RecordKey, Renewal, Stamp, Wear,
};

/// A device's inventory. Only the device's own answers change it, never what was sent to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct View {
    pub(crate) cursor: Cursor,
    pub(crate) state: DeviceState,
    pub(crate) entries: BTreeMap<RecordKey, Entry>,
    pub(crate) blindspots: Blindspots,
    pub(crate) doubt: Doubt,
    pub(crate) format: RecordFormat,
    pub(crate) capacity: Option<Capacity>,
    pub(crate) legacy: bool,
    pub(crate) gathers: bool,
    pub(crate) renewal: Renewal,
    pub(crate) wear: Option<Wear>,
}

impl View {
    /// The view after `inventory`, and the keys that it names.
    pub(crate) fn updated(earlier: Option<Self>, inventory: Inventory) -> (Self, Vec<RecordKey>) {
        let Inventory { cursor, state, blindspots, doubt, format, capacity, legacy, .. } =
            inventory;
        let Inventory { gathers, renewal, wear, .. } = inventory;
        let mut named = inventory.purged;
        let mut entries = earlier.map(|view| view.entries).unwrap_or_default();
        if inventory.complete {
            named = std::mem::take(&mut entries).into_keys().collect();
        }
        for key in &named {
            entries.remove(key);
        }
        for entry in inventory.entries {
            named.push(entry.key.clone());
            entries.insert(entry.key.clone(), entry);
        }
        (
            Self {
                cursor,
                state,
                entries,
                blindspots,
                doubt,
                format,
                capacity,
                legacy,
                gathers,
                renewal,
                wear,
            },
            named,
        )
    }

    pub(crate) fn id(&self) -> Option<DeviceId> {
        match self.state {
            DeviceState::Ready { id, .. } => Some(id),
            _ => None,
        }
    }

    pub(crate) fn promised(&self) -> Epoch {
        match self.state {
            DeviceState::Ready { promised, .. } => promised,
            _ => Epoch::default(),
        }
    }

    /// The stamp under a key, or its proven absence; `None` if the device can't tell.
    pub(crate) fn answer(&self, key: &RecordKey) -> Option<Option<Stamp>> {
        match self.entries.get(key) {
            Some(entry) => Some(Some(entry.stamp)),
            None if self.blindspots.covers(key) => None,
            None => Some(None),
        }
    }

    pub(crate) fn set_record(&self) -> Option<&Record> {
        self.entries.get(&RecordKey::Set)?.inline.as_ref()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.blindspots == Blindspots::None
    }

    /// Whether a quarter of the device, or less, is free.
    pub(crate) fn is_short_of_room(&self) -> bool {
        self.capacity.is_some_and(|room| room.free <= room.total / 4)
    }
}

/// The time of the deletion, if the entry is a tombstone.
pub(crate) fn deleted_at_ms(entry: &Entry) -> Option<u64> {
    entry.inline.as_ref()?.deleted_at_ms()
}
