//! Whether records fit the devices.

use std::collections::BTreeSet;

use hsm_core::{Capacity, DeviceId, RecordKey, SecretPath, SetConfig, Stamp, access::PathPattern};

use super::{Mirror, rounds::refusal};
use crate::{DeviceReport, Error, Standing, link::Link, view::deleted_at_ms};

/// A key pair and the header.
const OBJECTS_OF_AN_ID: u64 = 3;

/// About the length of a set's record.
const SET_BYTES: u64 = 200;

/// Counts what a device without records must get before its first secret.
fn set_up(room: &mut Capacity, has_id: bool) {
    room.free = room.free.saturating_sub(if has_id { 0 } else { OBJECTS_OF_AN_ID });
    room.take(if room.pages.is_some() { SET_BYTES } else { 1 }, None);
}

impl DeviceReport {
    /// Its room once it has an id and the set's record. `None` if it has no limit.
    pub fn room_as_a_member(&self) -> Option<Capacity> {
        let mut room = self.capacity?;
        if self.records == 0 {
            set_up(&mut room, self.id.is_some());
        }
        Some(room)
    }
}

impl Mirror {
    /// Checks, as last heard, that secrets of these encoded lengths would fit every member in
    /// reach, or every blank device if there is no set. `annex` counts beside the set's own rules.
    pub fn check_room(
        &self,
        secrets: &[(SecretPath, u64)],
        annex: &BTreeSet<PathPattern>,
    ) -> Result<(), Error> {
        let in_annex = |path| {
            annex.iter().any(|pattern| pattern.matches(path))
                || self.config().is_some_and(|config| config.allows_annex(path))
        };
        let is_filled = |link: &&Link| match self.config() {
            Some(_) => link.takes_part() && link.standing == Standing::Member,
            None => link.is_up() && link.standing == Standing::Blank,
        };
        // With every member there, a write that needs their room has the tombstones purged.
        let purges = self.config().is_some_and(|it| self.missing(it).is_empty());
        for link in self.links.iter().filter(is_filled) {
            let (Some(mut room), Some(view)) = (link.room(), &link.view) else { continue };
            let is_purged = |entry: &&_| purges && deleted_at_ms(entry).is_some();
            let purged = view.entries.values().filter(is_purged);
            room.free += match room.pages {
                Some(_) => purged.map(|entry| entry.bytes).sum::<u64>() / room.object_bytes,
                None => purged.map(|entry| room.objects_for(entry.bytes)).sum(),
            };
            if view.entries.is_empty() {
                set_up(&mut room, link.id().is_some());
            }
            let (free, mut growth) = (room.free, 0);
            for (path, bytes) in secrets {
                let held = link.entry(&path.clone().into()).filter(|entry| !is_purged(entry));
                let bytes = room.estimate(path, *bytes, in_annex(path));
                growth += room.take(bytes, held.map(|entry| entry.bytes));
            }
            let needed = growth.saturating_add(room.largest + 1);
            if growth > 0 && needed > free {
                return Err(refusal(link, hsm_core::DeviceError::Full { needed, free }));
            }
        }
        Ok(())
    }

    /// The objects that a device lacks to catch up: those of each secret that does not fit it.
    pub(super) fn shortfall(&self, link: &Link, keys: &BTreeSet<RecordKey>) -> u64 {
        let Some(room) = link.room().filter(|_| link.takes_part()) else { return 0 };
        let lacking = |key: &RecordKey| {
            let current = self.entry_of(key, self.current_copy(key)?)?;
            let held = link.entry(key);
            let is_wanted =
                current.inline.is_none() && held.is_none_or(|held| held.stamp != current.stamp);
            (is_wanted && link.admit(key, current.bytes).is_err()).then(|| {
                let held = held.map_or(0, |entry| room.objects_for(entry.bytes));
                room.objects_for(current.bytes).saturating_sub(held).max(1)
            })
        };
        keys.iter().filter_map(lacking).sum()
    }

    /// The members in reach that are too small for what the others hold.
    pub(super) fn too_small(&self, config: &SetConfig) -> BTreeSet<DeviceId> {
        let keys = self.known_keys();
        let small = self.links.iter().filter(|link| self.shortfall(link, &keys) > 0);
        small.filter_map(Link::id).filter(|id| config.voters.members.contains(id)).collect()
    }

    /// Whether a copy can't be written again only because too few members in reach have room.
    pub(super) fn is_crowded_out(&self, config: &SetConfig, key: &RecordKey, copy: Stamp) -> bool {
        let Some(secret) = self.entry_of(key, copy).filter(|entry| entry.inline.is_none()) else {
            return false;
        };
        self.check_write_quorum(config, |_, link| link.admit(key, secret.bytes).is_ok()).is_err()
            && self.check_write_quorum(config, |_, _| true).is_ok()
    }
}
