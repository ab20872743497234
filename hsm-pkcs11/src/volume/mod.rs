//! Records as objects on a token. See `docs/format.md`.

mod change;
mod key;
mod label;
mod legacy;
mod load;
mod seal;
mod shelf;

use std::{collections::BTreeMap, num::NonZeroU64};

use hsm_core::{Capacity, DeviceInfo, KeyProtection, LegacyObject, Tag};
pub(crate) use label::FAMILY;

use self::{
    seal::{OVERHEAD, PART_HEADER, Sealer},
    shelf::Shelf,
};
use crate::{
    module::{Fault, TokenFacts},
    profile::Limits,
};

/// The objects of an open token. After any fault it must be loaded again.
pub(crate) struct Volume {
    pub(crate) limits: Limits,
    shelf: Shelf,
    /// `None` on a blank token, and on one that has lost its key.
    sealer: Option<Sealer>,
    /// The generation that is served under each tag.
    live: BTreeMap<Tag, Live>,
}

#[derive(Clone, Copy)]
struct Live {
    generation: u32,
    parts: u16,
    bytes: u64,
}

impl Volume {
    pub(crate) fn capacity(&self) -> Option<Capacity> {
        let share = NonZeroU64::new((self.limits.object_bytes - PART_HEADER) as u64)?;
        let spare = if self.has_legacy() { LegacyObject::SPARE_OBJECTS } else { 0 };
        let mut room =
            Capacity::new(self.limits.max_objects?.saturating_add(spare), share, OVERHEAD as u64);
        room.free =
            if self.is_overfull() { 0 } else { room.total.saturating_sub(self.shelf.count) };
        room.largest =
            self.live.values().map(|live| room.objects_for(live.bytes)).max().unwrap_or(0);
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
        info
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
