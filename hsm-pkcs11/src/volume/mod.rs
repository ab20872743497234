//! Records as objects on a token. See `docs/format.md`.

mod census;
mod change;
mod doubt;
mod key;
mod label;
mod legacy;
mod load;
mod seal;
mod shelf;

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU64,
    path::PathBuf,
};

pub(crate) use census::Census;
use hsm_core::{Capacity, DeviceId, DeviceInfo, Epoch, KeyProtection, LegacyObject, Record, Tag};
pub(crate) use label::FAMILY;

use self::{
    census::Fingerprint,
    seal::{OVERHEAD, PART_HEADER, Sealer},
    shelf::Shelf,
};
use crate::{
    module::{Fault, TokenFacts},
    profile::Limits,
};

/// Secrets leave this much of a disk to promises, deletes and the agent's own files.
const DISK_RESERVE: u64 = 64 << 10;

/// Every profile leaves at least this many of the device's objects unused.
const MARGIN: u64 = 7;

/// The objects of an open token. After any fault it must be loaded again.
pub(crate) struct Volume {
    pub(crate) limits: Limits,
    shelf: Shelf,
    /// `None` on a blank token, and on one that has lost its key.
    sealer: Option<Sealer>,
    /// The generation that is served under each tag.
    live: BTreeMap<Tag, Live>,
    /// The device's id and its promise, unless it is blank or damaged.
    header: Option<(DeviceId, Epoch)>,
    /// Whether the header was written since the token was last away.
    has_written_header: bool,
    census_dir: Option<PathBuf>,
    census: Option<Census>,
    /// The tags of records that are corrupt, or that the census misses.
    unreadable: BTreeSet<Tag>,
    /// The unidentified objects that the opening found, less those destroyed since.
    nameless: u64,
    /// Whether, for want of a census, any record may be among them.
    has_suspects: bool,
}

#[derive(Clone, Copy)]
struct Live {
    generation: u32,
    parts: u16,
    bytes: u64,
    fingerprint: Fingerprint,
}

impl Volume {
    pub(crate) fn census(&self) -> Option<&Census> {
        self.census.as_ref()
    }

    /// Notes that the token has not been away since this earlier reading of it.
    pub(crate) fn follow(&mut self, earlier: &Self) {
        self.has_written_header = earlier.has_written_header;
    }

    /// The bytes that storing a record must leave free on a software token's disk.
    pub(crate) fn disk_reserve(&self, record: &Record, bytes: u64) -> u64 {
        let held = self.sealer.as_ref().and_then(|it| self.live.get(&it.tagger.tag(record.key())));
        let grows = record.secret().is_some() && held.is_none_or(|held| bytes > held.bytes);
        if grows { DISK_RESERVE } else { 0 }
    }

    pub(crate) fn capacity(&self) -> Option<Capacity> {
        let share = NonZeroU64::new((self.limits.object_bytes - PART_HEADER) as u64)?;
        let spare = if self.has_legacy() { LegacyObject::SPARE_OBJECTS } else { 0 };
        let mut room =
            Capacity::new(self.limits.max_objects?.saturating_add(spare), share, OVERHEAD as u64);
        room.largest =
            self.live.values().map(|live| room.objects_for(live.bytes)).max().unwrap_or(0);
        // Ghosts or foreign objects may have eaten the reserve, and yet a delete must go through.
        let visible = self.limits.visible_objects.unwrap_or(u64::MAX);
        let ceiling = room.total.saturating_add(MARGIN).min(visible - 1);
        let reserve = room.largest.min(ceiling.saturating_sub(self.shelf.count));
        let free = room.total.saturating_sub(self.shelf.count).max(reserve);
        room.free = if self.is_overfull() { 0 } else { free };
        Some(room)
    }

    pub(crate) fn info(&self, facts: &TokenFacts) -> DeviceInfo {
        let served: u64 = self.live.values().map(|live| u64::from(live.parts)).sum();
        let mut info = DeviceInfo::default();
        info.label.clone_from(&facts.label);
        info.manufacturer.clone_from(&facts.manufacturer);
        info.model.clone_from(&facts.model);
        info.serial_number.clone_from(&facts.serial);
        info.firmware_version.clone_from(&facts.firmware);
        info.pin_bytes.clone_from(&facts.pin_bytes);
        info.slot = facts.slot;
        info.profile = self.limits.profile.to_string();
        info.key_protection = self.sealer.as_ref().map_or(KeyProtection::None, |it| it.protection);
        info.ghosts = self.shelf.nameless + self.shelf.ours().saturating_sub(served);
        info.restarts_to_verify = facts.needs_restart_to_verify();
        info
    }

    /// The id of a token that a power cut can damage.
    pub(crate) fn card_id(&self) -> Option<DeviceId> {
        self.header.filter(|_| self.limits.tears).map(|(id, _)| id)
    }

    pub(crate) fn is_unused(&self) -> bool {
        self.live.is_empty()
    }

    /// Whether the module may be hiding objects.
    fn is_overfull(&self) -> bool {
        self.limits.visible_objects.is_some_and(|visible| self.shelf.count >= visible)
    }

    fn sealer(&self) -> Result<&Sealer, Fault> {
        self.sealer.as_ref().ok_or_else(|| Fault::other("the token has no key that works"))
    }
}
