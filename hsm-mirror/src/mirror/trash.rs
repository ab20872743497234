//! Taking deleted secrets out of the trash: when their time is over, or their room is needed.
//!
//! Either writes the record again without them, and only a tombstone with no revisions is ever
//! purged. So a device that was away can't bring them back.

use hsm_core::{Capacity, DeviceError, Entry, Record, RecordKey, SetConfig, Stamp};

use super::{Halt, Mirror, repair::WINDOW, votes::Grade};
use crate::{
    LinkId, Standing, Verdict, history,
    link::Link,
    view::{View, deleted_at_ms},
};

/// On a device that is short of room, the trash may take one part in so many. So the last deletes
/// can still be taken back there.
const SHARE: u64 = 32;

/// The bytes that a device regains with an entry.
fn weight(room: &Capacity, entry: &Entry) -> u64 {
    match room.pages {
        Some(_) => entry.bytes,
        None => room.objects_for(entry.bytes).saturating_mul(room.object_bytes.get()),
    }
}

/// The tombstones of a device that keep revisions, the oldest first.
fn trash_of(link: &Link) -> Vec<&Entry> {
    let mut trash = Vec::from_iter(link.tombstones().filter(|it| it.in_trash_since_ms.is_some()));
    trash.sort_by_key(|entry| (deleted_at_ms(entry), entry.stamp));
    trash
}

impl Mirror {
    /// When the oldest deleted revision of a copy was deleted, if it has any.
    pub(super) fn in_trash_since_ms(&self, key: &RecordKey, copy: Option<Stamp>) -> Option<u64> {
        let entries = self.links.iter().filter_map(|link| link.entry(key));
        entries.filter(|it| Some(it.stamp) == copy).filter_map(|it| it.in_trash_since_ms).min()
    }

    /// Under the policy `any`, a new stamp could bury a write on a member that is away.
    fn proven_copy(&self, config: &SetConfig, key: &RecordKey, grade: Grade) -> Option<Stamp> {
        match self.verdict(config, key, grade) {
            Verdict::Settled(copy) if !self.is_in_flux(key) && !self.repair.draining => copy,
            _ => None,
        }
    }

    pub(super) fn await_expiry(
        &mut self,
        config: &SetConfig,
        key: &RecordKey,
        copy: Option<Stamp>,
    ) {
        let expiry = self.in_trash_since_ms(key, copy).map(|since| config.trash_expiry_ms(since));
        let times = expiry.filter(|time| *time > self.now_ms).into_iter();
        self.repair.next_expiry_ms = times.chain(self.repair.next_expiry_ms).min();
    }

    pub(super) fn has_expired(
        &self,
        config: &SetConfig,
        key: &RecordKey,
        stamp: Stamp,
        grade: Grade,
    ) -> bool {
        let since = self.in_trash_since_ms(key, Some(stamp));
        since.is_some_and(|since| config.trash_expiry_ms(since) <= self.now_ms)
            && self.proven_copy(config, key, grade) == Some(stamp)
    }

    pub(super) fn expire(
        &mut self,
        config: &SetConfig,
        key: &RecordKey,
        stamp: Stamp,
    ) -> Result<(), Halt> {
        let Some(record) = self.body_of(key, Some(stamp))? else { return Ok(()) };
        let left = record.with_earlier(history::unexpired(record.earlier(), config, self.now_ms));
        self.begin_round(config, left.restamped(self.ownership.next_stamp()?), Some(stamp), None)
    }

    /// The bare tombstone of a path, if it is proven to be in the trash.
    pub(super) fn evictable(
        &self,
        config: &SetConfig,
        key: &RecordKey,
        grade: Grade,
    ) -> Option<&Record> {
        let entry = self.entry_of(key, self.proven_copy(config, key, grade)?)?;
        entry.in_trash_since_ms.and(entry.inline.as_ref())
    }

    /// Takes a deleted secret out of the trash before its time.
    pub(super) fn evict(&mut self, config: &SetConfig, key: &RecordKey) {
        if let Some(bare) = self.evictable(config, key, Grade::Owned).cloned()
            && let Ok(stamp) = self.ownership.next_stamp()
        {
            // If it can't be sent now, whatever needs the room asks again.
            drop(self.begin_round::<()>(config, bare.restamped(stamp), Some(bare.stamp()), None));
        }
    }

    /// Whether a device that can't take a record lacks the room for nothing but deleted secrets.
    pub(super) fn lacks_room_for_trash(&self, link: &Link, key: &RecordKey) -> bool {
        let copy = self.current_copy(key);
        !self.is_secret(key, copy)
            && self.has_values(key, copy)
            && self.shortfall(link, &self.known_keys()) == 0
    }

    /// A stick gains only by the purge, and that needs every member.
    fn gains_by_eviction(&self, config: &SetConfig, room: &Capacity) -> bool {
        !room.has_annex() || config.joining.is_none() && self.missing(config).is_empty()
    }

    /// Keeps the trash to its share of each member that is short of room.
    pub(super) fn trim_trash(&mut self) {
        let is_short = |link: &&Link| {
            link.takes_part()
                && link.standing == Standing::Member
                && link.view.as_ref().is_some_and(View::is_short_of_room)
        };
        let (Some(config), true) = (self.config().cloned(), self.links.iter().all(Link::is_idle))
        else {
            return;
        };
        let excess = self.links.iter().filter(is_short).find_map(|link| {
            let room = link.room().filter(|room| self.gains_by_eviction(&config, room))?;
            let (mut trash, mut left) =
                (trash_of(link), room.total.saturating_mul(room.object_bytes.get()) / SHARE);
            while let Some(rest) = trash.last().and_then(|it| left.checked_sub(weight(&room, it))) {
                (left, _) = (rest, trash.pop());
            }
            Some(self.evictable_among(&config, trash, Grade::Heard)).filter(|it| !it.is_empty())
        });
        if let Some(keys) = excess.filter(|_| self.own_unasked(&config)) {
            keys.iter().for_each(|key| self.evict(&config, key));
        }
    }

    /// Evicts the oldest of a device's trash for a write to another path, unless even all of it
    /// would not be enough.
    pub(super) fn evict_for(
        &mut self,
        config: &SetConfig,
        at: LinkId,
        key: &RecordKey,
        cause: &DeviceError,
    ) {
        let link = &self.links[at];
        let room = link.room().filter(|room| self.gains_by_eviction(config, room));
        let (Some(room), DeviceError::Full { needed, free }) = (room, cause) else { return };
        let mut trash = trash_of(link);
        trash.retain(|entry| entry.key != *key);
        // The gaps in a stick's pages may add up to two more.
        let gaps = if room.pages.is_some() { 2 } else { 0 };
        let bytes = trash.iter().map(|it| weight(&room, it)).fold(0, u64::saturating_add);
        if (bytes / room.object_bytes).saturating_add(gaps) >= needed.saturating_sub(*free) {
            // Where each tombstone has an object to itself, one may be enough.
            let most = if room.pages.is_some() { WINDOW } else { 1 };
            for key in self.evictable_among(config, trash, Grade::Owned).iter().take(most) {
                self.evict(config, key);
            }
        }
    }

    fn evictable_among(
        &self,
        config: &SetConfig,
        trash: Vec<&Entry>,
        grade: Grade,
    ) -> Vec<RecordKey> {
        let keys = trash.into_iter().map(|entry| &entry.key);
        keys.filter(|key| self.evictable(config, key, grade).is_some())
            .take(WINDOW)
            .cloned()
            .collect()
    }
}
