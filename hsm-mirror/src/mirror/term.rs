//! Becoming the owner, and ceasing to be.

use hsm_core::{DeviceError, Epoch, RecordKey, SetConfig, Stamp};

use super::{
    Arrival, Halt, Mirror,
    rounds::{Outcome, refusal},
    votes::Grade,
};
use crate::{Error, LinkId, Verdict, link::Link};

/// Heartbeats after being fenced in which only a user's request starts a takeover.
const COOLDOWN: u32 = 5;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Ownership {
    /// The last stamp of the current term.
    term: Option<Stamp>,
    /// The highest epoch that was claimed or met.
    highest: Epoch,
    pub(super) claims: u64,
    cooldown: u32,
    standing_by: bool,
}

impl Ownership {
    pub(super) fn epoch(&self) -> Option<Epoch> {
        self.term.map(|stamp| stamp.epoch)
    }

    pub(super) fn is_standing_by(&self) -> bool {
        self.standing_by
    }

    /// The stamp of the next round.
    pub(super) fn next_stamp(&self) -> Result<Stamp, Error> {
        let last = self.term.ok_or(Error::Fenced)?;
        Ok(Stamp { counter: last.counter + 1, ..last })
    }

    pub(super) fn use_stamp(&mut self, stamp: Stamp) {
        self.term = Some(stamp);
    }

    pub(super) fn heartbeat(&mut self) {
        self.cooldown = self.cooldown.saturating_sub(1);
    }
}

impl Mirror {
    /// Steps down, and changes nothing until [`Mirror::stand_for_owner`]. What is settled can still
    /// be read; other requests get [`Error::NotOwner`].
    pub fn stand_by(&mut self) {
        if !std::mem::replace(&mut self.ownership.standing_by, true) {
            self.step_down();
            self.stirred = true;
        }
    }

    /// Takes over whenever something must be written, as a new mirror does.
    pub fn stand_for_owner(&mut self) {
        if std::mem::take(&mut self.ownership.standing_by) {
            (self.repair.rescan, self.stirred) = (true, true);
        }
    }

    fn claim(&mut self) {
        let promised = self.links.iter().flat_map(|link| &link.view).map(|view| view.promised());
        let highest = promised.fold(self.ownership.highest, Epoch::max);
        let number = highest.number.saturating_add(1).max(self.now_ms);
        let epoch = Epoch { number, owner: self.seed.owner };
        self.ownership.term = Some(Stamp { epoch, counter: 0 });
        self.ownership.highest = epoch;
        self.ownership.claims += 1;
        self.keep_promises();
    }

    /// Takes over for a repair, unless a rival was just seen. Says whether a term is running.
    pub(super) fn claim_unasked(&mut self) -> bool {
        let Ownership { term, cooldown, standing_by, .. } = self.ownership;
        if term.is_none() && cooldown == 0 && !standing_by {
            self.claim();
        }
        self.ownership.term.is_some()
    }

    /// Takes over for a request, but only once, so that two rivals don't duel for ever.
    fn claim_for(&mut self, arrival: &Arrival) -> Result<(), Halt> {
        match self.ownership.term {
            Some(_) => {}
            None if self.ownership.standing_by => return Err(Error::NotOwner.into()),
            None if self.ownership.claims > arrival.claims => return Err(Error::Fenced.into()),
            None => self.claim(),
        }
        Ok(())
    }

    /// Extends the term to each device of the set that comes into reach.
    pub(super) fn keep_promises(&mut self) {
        if self.ownership.term.is_some() {
            let links = self.links.iter_mut();
            links
                .filter(|link| link.takes_part() && !link.is_resting())
                .for_each(Link::ask_for_promise);
        }
    }

    pub(super) fn notice_rivals(&mut self) {
        let ours = self.links.iter().filter(|link| link.takes_part() || link.is_promised());
        if let Some(epoch) = ours.flat_map(|link| &link.view).map(|view| view.promised()).max() {
            self.yield_to(epoch);
        }
    }

    /// Steps down, if the epoch is above that of the term.
    pub(super) fn yield_to(&mut self, rival: Epoch) {
        if self.ownership.epoch().is_some_and(|epoch| rival > epoch) {
            self.ownership.highest = rival;
            self.ownership.cooldown = COOLDOWN;
            self.step_down();
        }
    }

    fn step_down(&mut self) {
        self.ownership.term = None;
        self.repair.rescan = true;
        (0..self.links.len()).for_each(|at| self.release(at));
    }

    /// Stops changing a device until it has promised anew.
    pub(super) fn release(&mut self, at: LinkId) {
        let cause = match self.ownership.term {
            Some(_) => DeviceError::Unavailable("it dropped out before its turn".into()),
            None => DeviceError::Fenced(self.ownership.highest),
        };
        for unsent in self.links[at].release() {
            self.count_outcome(at, &unsent, Outcome::Untouched(cause.clone()));
        }
    }

    /// Waits until this mirror owns a write quorum, on which the set's record is settled.
    pub(super) fn own(&mut self, arrival: &Arrival, config: &SetConfig) -> Result<(), Halt> {
        self.own_quorum(arrival, config)?;
        let grade = Grade::FreshAndOwned(arrival);
        let key = &RecordKey::Set;
        if self.rounds.contains_key(key) {
            return Err(Halt::Wait);
        }
        match self.working_verdict(config, key, grade) {
            Verdict::Settled(_) => {
                self.introduce_the_set();
                Ok(())
            }
            Verdict::Unsettled(newest) => {
                self.await_owned(arrival, key)?;
                self.rewrite(config, key, Some(newest), None)
            }
            Verdict::Undecided(_) => {
                self.await_owned(arrival, key)?;
                let check = self.check_read_quorum(config, |at, link| grade.admits(at, link));
                self.insist(arrival, check).and(Err(Halt::Wait))
            }
        }
    }

    pub(super) fn own_quorum(&mut self, arrival: &Arrival, config: &SetConfig) -> Result<(), Halt> {
        // A takeover writes to flash, so it starts only when it can succeed.
        let fresh = |at, link: &Link| Grade::Fresh(arrival).admits(at, link);
        self.insist(arrival, self.check_write_quorum(config, fresh))?;
        self.claim_for(arrival)?;
        let willing =
            |at, link: &Link| link.is_promised() || !link.has_failed_since(arrival.mark(at));
        for (at, link) in self.links.iter_mut().enumerate() {
            if link.takes_part() && willing(at, link) {
                link.ask_for_promise();
            }
        }
        let able = self.check_write_quorum(config, willing).map_err(|too_few| {
            let mut failing =
                self.links().filter(|(at, link)| link.takes_part() && !willing(*at, link));
            failing
                .find_map(|(_, link)| Some(refusal(link, link.last_failure.clone()?)))
                .unwrap_or(too_few)
        });
        self.insist(arrival, able)?;
        let owned = |at, link: &Link| Grade::FreshAndOwned(arrival).admits(at, link);
        if self.check_write_quorum(config, owned).is_err() {
            self.hear_those_present(arrival)?;
            return Err(Halt::Wait);
        }
        Ok(())
    }

    /// Waits until this mirror owns each of these devices, whether they are members or not.
    pub(super) fn own_each(&mut self, arrival: &Arrival, links: &[LinkId]) -> Result<(), Halt> {
        self.claim_for(arrival)?;
        let mut owned = Ok(());
        for &at in links {
            let link = &mut self.links[at];
            let failure =
                link.last_failure.clone().filter(|_| link.has_failed_since(arrival.mark(at)));
            if let Some(cause) = link.contact.clone().and_then(Result::err).or(failure) {
                return Err(Error::Device { device: link.name.clone(), cause }.into());
            }
            link.ask_for_promise();
            if !link.is_owned() || !link.is_idle() {
                owned = Err(Halt::Wait);
            }
        }
        owned
    }

    /// Waits for each answer about a key that is about to become exact.
    pub(super) fn await_owned(&mut self, arrival: &Arrival, key: &RecordKey) -> Result<(), Halt> {
        self.hear_those_present(arrival)?;
        let in_flux = |link: &Link| link.is_pending(key) || link.is_promised() && !link.is_owned();
        if self.links.iter().any(in_flux) { Err(Halt::Wait) } else { Ok(()) }
    }
}
