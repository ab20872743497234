//! Telling the ghosts of a harmless cut from the remains of a lost record.
//!
//! The census tells them apart. Where there is none, the header does. In format 2 it lists the
//! pages. In format 1 the top byte of its generation is one more than the nameless objects that are
//! known to be harmless.

use std::collections::BTreeSet;

use hsm_core::{Blindspots, Doubt, Tag};

use super::{
    Volume,
    census::Census,
    generation::Live,
    label::{HEADER, PAGED_HEADER, Unit},
    shelf::Shelf,
};
use crate::{
    connection::Connection,
    module::{Fault, tolerate},
};

/// The first generation of the header that accounts for this many nameless objects.
fn accounting_for(nameless: u64) -> u64 {
    (nameless + 1).min(0xFF) << 24
}

impl Volume {
    pub(crate) fn is_in_doubt(&self) -> bool {
        self.has_lost_records() || !self.paging.valueless.is_empty()
    }

    /// Whether the token itself may have lost a record, whatever its annex has.
    pub(super) fn has_lost_records(&self) -> bool {
        self.has_suspects || !self.unreadable.is_empty()
    }

    fn live_header(&self) -> Option<Live> {
        self.live.get(if self.has_pages { &PAGED_HEADER } else { &HEADER }).copied()
    }

    fn header_generation(&self) -> u64 {
        self.live.get(&HEADER).map_or(0, |header| header.generation)
    }

    /// `None` if the header takes no note of nameless objects.
    fn accounted(&self) -> Option<u64> {
        (self.header_generation() >> 24).checked_sub(1)
    }

    fn has_unaccounted(&self) -> bool {
        self.nameless > self.accounted().unwrap_or(0)
    }

    /// The least generation for a new header. In doubt, the nameless objects are the evidence.
    pub(super) fn least_header_generation(&self) -> u64 {
        if self.is_in_doubt() { 0 } else { accounting_for(self.nameless) }
    }

    /// The tags of the records that are there.
    pub(super) fn tags(&self) -> BTreeSet<Tag> {
        let loose = self.live.keys().filter_map(|unit| match unit {
            Unit::Loose(tag) if *unit != HEADER => Some(*tag),
            _ => None,
        });
        loose.chain(self.paging.layout.entries().filter_map(|it| self.tag(it.key()).ok())).collect()
    }

    /// Compares a token that has a header with its census, and finds what it may have lost.
    pub(super) fn look_for_losses(&mut self, remembered: Option<&Census>) {
        let Some(((id, _), header)) = self.header.zip(self.live_header()) else { return };
        self.census = Census::find(self.state_dir.as_deref(), remembered, id, header.fingerprint);
        let shows_a_loss =
            if self.has_pages { self.paging.shows_a_loss() } else { self.has_unaccounted() };
        match &self.census {
            Some(census) => self.unreadable.extend(census.tags().difference(&self.tags())),
            None => self.has_suspects = shows_a_loss || self.is_overfull(),
        }
    }

    /// Brings the census up to date, or begins one where that hides no doubt.
    pub(super) fn take_census(&mut self) {
        let Some(((id, _), header)) = self.header.zip(self.live_header()) else { return };
        if !self.has_suspects {
            let found = self.tags().into_iter().chain(self.unreadable.iter().copied());
            let census =
                self.census.get_or_insert_with(|| Census::new(self.state_dir.as_deref(), id));
            census.take_in(header.fingerprint, found);
        }
    }

    /// What kind of loss the token itself may have had.
    pub(super) fn loss(&self) -> Option<Doubt> {
        let is_inherited = match self.has_pages {
            true => self.paging.loss == Some(Doubt::Inherited) && self.paging.missing.is_empty(),
            false => self.accounted().is_none(),
        };
        let is_inherited = is_inherited && self.unreadable.is_empty();
        self.has_lost_records().then_some(if is_inherited {
            Doubt::Inherited
        } else {
            Doubt::Damage
        })
    }

    /// What a token with a header, and all its objects in sight, can't vouch for.
    pub(super) fn doubt(&self) -> (Blindspots, Doubt) {
        let valueless = &self.paging.valueless;
        match &self.sealer {
            _ if !self.is_in_doubt() => (Blindspots::None, Doubt::Lasting),
            Some(sealer) if !self.has_suspects => {
                let mut tags = self.unreadable.clone();
                tags.extend(valueless.iter().map(|key| sealer.tagger.tag(key)));
                (Blindspots::Tags(sealer.tagger.clone(), tags), Doubt::Damage)
            }
            _ => {
                let loss = self.loss().filter(|_| valueless.is_empty());
                (Blindspots::All, loss.unwrap_or(Doubt::Damage))
            }
        }
    }

    /// Destroys what it can of the nameless objects, unless they are the evidence of a loss.
    pub(super) fn clear_ghosts(&mut self, token: &mut Connection) -> Result<(), Fault> {
        if self.has_lost_records() || self.is_overfull() || !self.has_unaccounted() {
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

    /// Writes the header again if it tells of a loss that is none, or no longer one.
    pub(super) fn account_for_ghosts(&mut self, token: &mut Connection) -> Result<(), Fault> {
        if !self.has_pages && self.header_generation() < self.least_header_generation() {
            self.rewrite_header(token)?;
        }
        if self.paging.shows_a_loss() && !self.has_lost_records() {
            (self.paging.missing, self.paging.loss) = (BTreeSet::new(), None);
            self.rewrite_header(token)?;
            self.clear_debris(token)?;
        }
        Ok(())
    }

    /// Comes before a tag is added or removed. Another agent may have a census of this token, and
    /// a new header tells it that this is out of date.
    pub(super) fn outdate_other_censuses(&mut self, token: &mut Connection) -> Result<(), Fault> {
        if self.state_dir.is_some() && !self.has_written_header {
            self.rewrite_header(token)?;
        }
        Ok(())
    }

    /// Gives up all that can't be read. After a cut at any step, some of the doubt is left or none.
    pub(crate) fn lift_doubt(&mut self, token: &mut Connection) -> Result<(), Fault> {
        let lost = Vec::from_iter(self.unreadable.clone());
        if self.has_pages {
            self.remove_valueless(token)?;
            self.strike_off(token, &lost)?;
        } else {
            lost.into_iter().try_for_each(|tag| self.remove_loose(token, tag))?;
        }
        (self.unreadable, self.has_suspects) = (BTreeSet::new(), false);
        self.clear_ghosts(token)?;
        // With a census first, a cut in the header's writing is known to be harmless.
        self.take_census();
        self.account_for_ghosts(token)
    }
}
