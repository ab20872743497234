//! How much more a token takes, and how worn it is.

use std::num::NonZeroU64;

use hsm_core::{Capacity, LegacyObject, Pages, Wear};

use super::{
    Volume,
    generation::Live,
    label::HEADER,
    paging::{ODOMETER_BYTES, Odometer},
    seal::{OVERHEAD, PART_HEADER},
};
use crate::profile::Limits;

/// Every profile leaves at least this many of the device's objects unused.
const MARGIN: u64 = 7;

/// What a card needs for an object besides its share: the part's header, a file that describes
/// it, and the headers of both files.
const OBJECT_OVERHEAD: u64 = PART_HEADER as u64 + 104;

/// Each object that a Pico gains and loses erases one sector four times, of its 100,000.
const RATED_WRITES: u64 = 25_000;

/// A token that has written so much more than it holds may have leaked enough to fail.
const SUSPICIOUS_LEAK: u64 = 32 << 10;

impl Limits {
    /// The objects that so many plain bytes take, and the bytes of the card's memory.
    pub(super) fn cost(&self, plain: u64) -> (u64, u64) {
        let sealed = plain + OVERHEAD as u64;
        let objects = sealed.div_ceil((self.object_bytes - PART_HEADER) as u64);
        (objects, sealed + objects * OBJECT_OVERHEAD)
    }

    /// The most objects that may be there even for a moment.
    pub(super) fn ceiling(&self, total: u64) -> u64 {
        total.saturating_add(MARGIN).min(self.visible_objects.unwrap_or(u64::MAX) - 1)
    }
}

impl Live {
    fn memory(&self) -> u64 {
        self.bytes + OVERHEAD as u64 + u64::from(self.parts) * OBJECT_OVERHEAD
    }
}

impl Volume {
    pub(crate) fn capacity(&self) -> Option<Capacity> {
        let share = NonZeroU64::new((self.limits.object_bytes - PART_HEADER) as u64)?;
        let spare = if self.has_legacy() { LegacyObject::SPARE_OBJECTS } else { 0 };
        let allowed = self.limits.max_objects?.saturating_add(spare);
        let total = self.objects_in_memory().map_or(allowed, |most| most.min(allowed));
        let mut room = Capacity::new(total, share, OVERHEAD as u64);
        room.largest = self.live.values().map(|it| room.objects_for(it.bytes)).max().unwrap_or(0);
        // A token with no record gets pages with its first, so a restore must count with them.
        let is_empty = self.live.keys().all(|unit| unit.is_header());
        if self.has_pages || is_empty {
            let mut pages = Pages::default();
            pages.annex = self.uses_annex() || is_empty && self.state_dir.is_some();
            self.paging.layout.gaps().for_each(|gap| pages.add_gap(gap as u64));
            room.pages = Some(pages);
            room.overhead_bytes += ODOMETER_BYTES as u64;
            // A record that moves has two pages rewritten. In a migration none does.
            room.largest = room.largest.max(if self.has_legacy() { 1 } else { 2 });
        }
        // Ghosts or foreign objects may have eaten the reserve, and yet a delete must go through.
        let reserve = room.largest.min(self.limits.ceiling(total).saturating_sub(self.shelf.count));
        let free = total.saturating_sub(self.shelf.count).max(reserve);
        room.free = if self.is_overfull() { 0 } else { free };
        Some(room)
    }

    /// The objects that there are, and as many full ones as the rest of the memory takes.
    fn objects_in_memory(&self) -> Option<u64> {
        let full = self.limits.object_bytes as u64 + OBJECT_OVERHEAD;
        let others = self.shelf.count.saturating_sub(self.live_objects());
        // Other objects are mostly the Go operator's, which hold one value each.
        let used = self.live_memory() + others * full / 2;
        Some(self.shelf.count + self.limits.memory_bytes?.saturating_sub(used) / full)
    }

    pub(super) fn live_objects(&self) -> u64 {
        self.live.values().map(|live| u64::from(live.parts)).sum()
    }

    fn live_memory(&self) -> u64 {
        self.live.values().map(Live::memory).sum()
    }

    /// Format 1 counts nothing, but the generations of its records tell some of it.
    pub(super) fn odometer(&self) -> Odometer {
        if self.has_pages {
            return self.paging.odometer;
        }
        // Nothing tells how much the Go operator has written.
        let bytes = if self.has_legacy() { u32::MAX } else { 0 };
        let mut odometer = Odometer { objects: 0, bytes };
        for (unit, live) in &self.live {
            let writes =
                if *unit == HEADER { live.generation & 0xFF_FFFF } else { live.generation };
            odometer.count(writes * u64::from(live.parts), writes * live.memory());
        }
        odometer
    }

    pub(crate) fn wear(&self) -> Option<Wear> {
        // The ends of sectors stay empty, so flash is used up faster than bytes are written.
        let due = (self.limits.leaking_bytes? * 2 / 3).max(2 * self.live_memory());
        let (odometer, mut wear) = (self.odometer(), Wear::default());
        (wear.writes, wear.rated_writes) = (odometer.objects, RATED_WRITES);
        wear.renewal_percent = (u64::from(odometer.bytes) * 100 / due).min(100) as u32;
        Some(wear)
    }

    /// Whether a write that the token did not keep may have failed for want of flash.
    pub(super) fn may_be_used_up(&self) -> bool {
        let has_leaked = u64::from(self.odometer().bytes) >= self.live_memory() + SUSPICIOUS_LEAK;
        self.limits.leaking_bytes.is_some() && (has_leaked || !self.has_pages)
    }
}
