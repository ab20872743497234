//! Records as objects on a token. See `docs/format.md`.

mod annex;
mod census;
mod change;
mod doubt;
mod generation;
mod key;
mod label;
mod legacy;
mod load;
mod loose;
mod paging;
mod renewal;
mod room;
mod seal;
mod shelf;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

pub(crate) use census::Census;
pub(crate) use change::Prepared;
use hsm_core::{DeviceId, DeviceInfo, Epoch, KeyProtection, RecordKey, Tag};
pub(crate) use label::FAMILY;

use self::{
    generation::Live, label::Unit, paging::Paging, renewal::Snapshot, seal::Sealer, shelf::Shelf,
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
    /// The generation that is served of each unit.
    live: BTreeMap<Unit, Live>,
    /// The device's id and its promise, unless it is blank or damaged.
    header: Option<(DeviceId, Epoch)>,
    /// Whether the header was written since the token was last away.
    has_written_header: bool,
    /// Where the census and the annex are.
    state_dir: Option<PathBuf>,
    census: Option<Census>,
    /// The tags of records that are corrupt, or that the census misses.
    unreadable: BTreeSet<Tag>,
    /// The unidentified objects that the opening found, less those destroyed since.
    nameless: u64,
    /// Whether, for want of a census, any record may be lost.
    has_suspects: bool,
    /// Whether the token has format 2. If not, `paging` is empty.
    pub(crate) has_pages: bool,
    paging: Paging,
    /// Whether the set's record has format 2, so that no agent or operator of it lacks pages.
    is_set_paged: bool,
    /// What a renewal that was cut short has yet to write back.
    copy: Option<Snapshot>,
}

impl Volume {
    pub(crate) fn census(&self) -> Option<&Census> {
        self.census.as_ref()
    }

    /// Notes that the token has not been away since this earlier reading of it.
    pub(crate) fn follow(&mut self, earlier: &Self) {
        self.has_written_header = earlier.has_written_header;
    }

    pub(crate) fn info(&self, facts: &TokenFacts) -> DeviceInfo {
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
        info.ghosts = self.shelf.nameless + self.shelf.ours().saturating_sub(self.live_objects());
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

    fn tag(&self, key: &RecordKey) -> Result<Tag, Fault> {
        Ok(self.sealer()?.tagger.tag(key))
    }

    fn identity(&self) -> Result<(DeviceId, Epoch), Fault> {
        self.header.ok_or_else(|| Fault::other("the token has no header"))
    }
}
