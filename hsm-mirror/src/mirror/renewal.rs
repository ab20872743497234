//! Which stick is emptied and written anew, and when.
//!
//! During its renewal a stick's records are only on its node's disk. So one is renewed at a time,
//! and unless it is stuck, only while the others hold everything.

use hsm_core::{Blindspots, DeviceError, RecordFormat, Renewal, SetConfig};

use super::{Halt, Mirror, survivors::survivors, votes::may_vote};
use crate::{Error, LinkId, SetRefusal, link::Link};

impl Mirror {
    /// The device to call `renew` on now, if any. The answer goes to [`Mirror::renewed`].
    pub fn next_renewal(&mut self) -> Option<LinkId> {
        let wants = |link: &Link| link.renewal() != Renewal::Needless;
        if !self.links.iter().any(wants) || self.check_none_is_renewed().is_err() {
            return None;
        }
        let config = self.config()?;
        let ready =
            self.links().filter(|(_, it)| !it.renewing.is_resting() && self.may_renew(config, it));
        let (at, link) = ready.max_by_key(|(_, link)| is_stuck(link))?;
        if !is_stuck(link) {
            // A device that was given the last write a moment ago is behind on nothing else.
            if self.repair.is_busy() {
                return None;
            }
            let others = self.backlog().into_iter().enumerate().filter(|(other, _)| *other != at);
            if others.filter_map(|(_, it)| it).any(|it| it.records > it.in_flight) {
                // That look at every record is too dear for each step.
                self.links[at].renewing.await_heartbeat();
                return None;
            }
        }
        self.links[at].renewing.begin();
        Some(at)
    }

    /// As [`Mirror::next_renewal`], for a device that the user names, whether it needs it or not.
    pub fn begin_renewal(&mut self, name: &str) -> Result<LinkId, Error> {
        let named = self.links().find(|(_, link)| link.name == name);
        let (at, link) = named.ok_or_else(|| SetRefusal::UnknownDevice(name.into()))?;
        if let Some(Err(cause)) = &link.contact {
            return Err(Error::of_device(name.into(), cause.clone()));
        }
        if !link.takes_part() {
            let standing = link.standing;
            return Err(SetRefusal::NotRenewed { device: name.into(), standing }.into());
        }
        self.check_none_is_renewed()?;
        self.links[at].renewing.begin();
        Ok(at)
    }

    /// Takes the answer to a renewal.
    pub fn renewed(&mut self, at: LinkId, answer: Result<(), DeviceError>) {
        if let Some(link) = self.links.get_mut(at) {
            link.renewed(answer);
            (self.repair.rescan, self.stirred) = (true, true);
        }
    }

    fn check_none_is_renewed(&self) -> Result<(), Error> {
        if self.ownership.is_standing_by() {
            return Err(Error::NotOwner);
        }
        let mut running = self.links.iter().filter(|link| link.renewal() == Renewal::Running);
        let running = running.find(|link| link.takes_part() || link.renewing.is_called());
        running.map_or(Ok(()), |link| Err(SetRefusal::Renewing(link.name.clone()).into()))
    }

    /// Whether a device is to be renewed unasked, once the others have caught up.
    fn may_renew(&self, config: &SetConfig, link: &Link) -> bool {
        let mut others = survivors(config).filter(|id| link.id() != Some(*id));
        let is_sound = |_, other: &Link| {
            may_vote(other)
                && other.last_failure.is_none()
                && other.view.as_ref().is_some_and(|view| view.blindspots == Blindspots::None)
        };
        link.takes_part()
            && !needs_the_user(config, link)
            && match link.renewal() {
                Renewal::Stuck | Renewal::CutOff => {
                    others.any(|id| self.member_is(id, |_, _| true))
                }
                // From then on the first release can't open the token.
                Renewal::Conversion if config.format < RecordFormat::V2 => false,
                Renewal::Conversion | Renewal::Due => others.all(|id| self.member_is(id, is_sound)),
                _ => false,
            }
    }

    /// Waits while a device that is too full is about to get pages.
    pub(super) fn await_conversion(&self, config: &SetConfig, link: &Link) -> Result<(), Halt> {
        let has_pages = link.room().is_some_and(|room| room.pages.is_some());
        let is_coming = link.renewal() == Renewal::Running
            || link.renewing.failure.is_none() && self.may_renew(config, link);
        if self.seed.has_upkeep && !has_pages && is_coming { Err(Halt::Wait) } else { Ok(()) }
    }

    /// Before a write, takes the set to format 2, if every member is there and keeps it.
    pub(super) fn raise_format(&mut self, config: &SetConfig) -> Result<(), Halt> {
        if config.format >= RecordFormat::V2
            || !self.seed.has_upkeep
            || config.is_changing()
            || self.older_member(config).is_some()
            || !self.missing(config).is_empty()
        {
            return Ok(());
        }
        let mut next = config.clone();
        next.format = RecordFormat::V2;
        match self.write_config(next, None) {
            // The write itself may still be possible.
            Err(Halt::Fail(_)) => Ok(()),
            sent => sent,
        }
    }
}

fn is_stuck(link: &Link) -> bool {
    matches!(link.renewal(), Renewal::Stuck | Renewal::CutOff)
}

/// The only stick of a set would leave every secret to one disk. A token with no limit on its room
/// is converted beside its old records, so that takes no risk.
pub(super) fn needs_the_user(config: &SetConfig, link: &Link) -> bool {
    survivors(config).all(|id| link.id() == Some(id)) && link.room().is_some()
}
