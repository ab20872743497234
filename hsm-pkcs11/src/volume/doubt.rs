//! Telling the ghosts of a harmless cut from the remains of a lost record.
//!
//! The census tells them apart. Where there is none, the header does: the top byte of its
//! generation is one more than the nameless objects that are known to be harmless.

use std::collections::BTreeSet;

use hsm_core::{Blindspots, Doubt};

use super::{Volume, census::Census, label::HEADER, shelf::Shelf};
use crate::{
    connection::Connection,
    module::{Fault, tolerate},
};

/// The first generation of the header that accounts for this many nameless objects.
fn accounting_for(nameless: u64) -> u32 {
    u32::from_be_bytes([u8::try_from(nameless + 1).unwrap_or(u8::MAX), 0, 0, 0])
}

impl Volume {
    pub(crate) fn is_in_doubt(&self) -> bool {
        self.has_suspects || !self.unreadable.is_empty()
    }

    fn header_generation(&self) -> u32 {
        self.live.get(&HEADER).map_or(0, |header| header.generation)
    }

    /// `None` if the header is from a release that took no note of nameless objects.
    fn accounted(&self) -> Option<u64> {
        u64::from(self.header_generation() >> 24).checked_sub(1)
    }

    fn has_unaccounted(&self) -> bool {
        self.nameless > self.accounted().unwrap_or(0)
    }

    /// The least generation for a new header. In doubt, the nameless objects are the evidence.
    pub(super) fn least_header_generation(&self) -> u32 {
        if self.is_in_doubt() { 0 } else { accounting_for(self.nameless) }
    }

    /// Compares a token that has a header with its census, and finds what it may have lost.
    pub(super) fn look_for_losses(&mut self, remembered: Option<&Census>) {
        let Some(((id, _), header)) = self.header.zip(self.live.get(&HEADER)) else { return };
        self.census = Census::find(self.census_dir.as_deref(), remembered, id, header.fingerprint);
        match &self.census {
            Some(census) => {
                let lost = census.tags().iter().filter(|tag| !self.live.contains_key(*tag));
                self.unreadable.extend(lost);
            }
            None => self.has_suspects = self.has_unaccounted() || self.is_overfull(),
        }
    }

    /// Brings the census up to date, or begins one where that hides no doubt.
    pub(super) fn take_census(&mut self) {
        let Some(((id, _), header)) = self.header.zip(self.live.get(&HEADER)) else { return };
        if !self.has_suspects {
            let found = self.live.keys().chain(&self.unreadable).filter(|tag| **tag != HEADER);
            let census =
                self.census.get_or_insert_with(|| Census::new(self.census_dir.as_deref(), id));
            census.take_in(header.fingerprint, found.copied());
        }
    }

    /// What a token with a header, and all its objects in sight, can't vouch for.
    pub(super) fn doubt(&self) -> (Blindspots, Doubt) {
        match &self.sealer {
            _ if !self.is_in_doubt() => (Blindspots::None, Doubt::Lasting),
            Some(sealer) if !self.has_suspects => {
                (Blindspots::Tags(sealer.tagger.clone(), self.unreadable.clone()), Doubt::Damage)
            }
            _ if self.accounted().is_none() && self.unreadable.is_empty() => {
                (Blindspots::All, Doubt::Inherited)
            }
            _ => (Blindspots::All, Doubt::Damage),
        }
    }

    /// Destroys what it can of the nameless objects, unless they are the evidence of a loss.
    pub(super) fn clear_ghosts(&mut self, token: &mut Connection) -> Result<(), Fault> {
        if self.is_in_doubt() || self.is_overfull() || !self.has_unaccounted() {
            return Ok(());
        }
        let before = self.shelf.unidentified();
        let mut claimed = false;
        // An object that has a value, or does not even tell its class, may be someone else's.
        for handle in self.shelf.unlabelled.clone() {
            if tolerate(token.call().read(handle))?.is_none_or(|value| value.is_empty()) {
                claimed |= tolerate(token.call().destroy(handle))?.is_some();
            }
        }
        if let Some(folder) = token.call().folder() {
            tolerate(folder.remove_debris(self.shelf.nameless))?;
        }
        if claimed && self.limits.verify_after_restart {
            self.restart(token)?;
        } else {
            self.shelf = Shelf::list(token)?;
        }
        self.nameless =
            self.nameless.saturating_sub(before.saturating_sub(self.shelf.unidentified()));
        Ok(())
    }

    /// Writes the header again if it does not account for every harmless ghost.
    pub(super) fn account_for_ghosts(&mut self, token: &mut Connection) -> Result<(), Fault> {
        if self.header_generation() < self.least_header_generation() {
            self.rewrite_header(token)?;
        }
        Ok(())
    }

    /// Comes before a tag is added or removed. Another agent may have a census of this token, and
    /// a new header tells it that this is out of date.
    pub(super) fn outdate_other_censuses(&mut self, token: &mut Connection) -> Result<(), Fault> {
        if self.census_dir.is_some() && !self.has_written_header {
            self.rewrite_header(token)?;
        }
        Ok(())
    }

    fn rewrite_header(&mut self, token: &mut Connection) -> Result<(), Fault> {
        self.header.map_or(Ok(()), |(id, promised)| self.write_header(token, id, promised))
    }

    /// Gives up all that can't be read. After a cut at any step, some of the doubt is left or none.
    pub(crate) fn lift_doubt(&mut self, token: &mut Connection) -> Result<(), Fault> {
        for tag in self.unreadable.clone() {
            self.remove(token, tag)?;
        }
        (self.unreadable, self.has_suspects) = (BTreeSet::new(), false);
        self.clear_ghosts(token)?;
        // With a census first, a cut in the header's writing is known to be harmless.
        self.take_census();
        self.account_for_ghosts(token)
    }
}
