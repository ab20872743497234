//! Whose word counts, and when to stop waiting for more.

use std::collections::BTreeSet;

use hsm_core::{DeviceError, DeviceId, Group, Policy, RecordKey, SetConfig, Stamp};

use super::{
    Arrival, Halt, Mirror,
    survivors::{quorum_for, survivors},
};
use crate::{
    Error, LinkId, Standing, Verdict, Vote, decide,
    link::{Link, Mark},
};

/// How good a view must be to count as an answer.
#[derive(Clone, Copy)]
pub(super) enum Grade<'a> {
    /// As last heard under the present voters. Good for hints and reports only.
    Heard,
    /// Taken after the request arrived. Good for reading.
    Fresh(&'a Arrival),
    /// Exact, as this owner alone changes the device. Good for building on.
    Owned,
    /// Both of those.
    FreshAndOwned(&'a Arrival),
}

impl Grade<'_> {
    pub(super) fn admits(self, at: LinkId, link: &Link) -> bool {
        link.is_up()
            && match self {
                Self::Heard => link.was_tried_since(Mark::default()),
                Self::Fresh(arrival) => link.was_tried_since(arrival.mark(at)),
                Self::Owned => link.is_owned(),
                Self::FreshAndOwned(arrival) => {
                    link.is_owned() && link.was_tried_since(arrival.mark(at))
                }
            }
    }

    /// What the device holds under a key, if that counts as an answer.
    pub(super) fn answer(self, at: LinkId, link: &Link, key: &RecordKey) -> Option<Option<Stamp>> {
        let in_flux = !matches!(self, Self::Fresh(_)) && link.is_pending(key);
        link.view.as_ref().filter(|_| self.admits(at, link) && !in_flux)?.answer(key)
    }
}

/// A member that can't read the set's record may be hiding a newer list of members.
pub(super) fn may_vote(link: &Link) -> bool {
    link.standing == Standing::Member
        && link.view.as_ref().is_some_and(|view| view.answer(&RecordKey::Set).is_some())
}

/// Whether one device takes a write, even if too few answer to prove what a path holds.
pub(super) fn writes_alone(config: &SetConfig) -> bool {
    config.voters.policy == Policy::Any && config.previous.is_none()
}

impl Mirror {
    pub(super) fn links(&self) -> impl Iterator<Item = (LinkId, &Link)> {
        self.links.iter().enumerate()
    }

    /// The devices in reach that have this id: one, unless a token was cloned.
    pub(super) fn twins(&self, id: DeviceId) -> impl Iterator<Item = (LinkId, &Link)> {
        self.links().filter(move |(_, link)| link.takes_part() && link.id() == Some(id))
    }

    /// Whether the member is in reach, and `test` holds for each device that has its id.
    pub(super) fn member_is(&self, id: DeviceId, test: impl Fn(LinkId, &Link) -> bool) -> bool {
        let mut twins = self.twins(id).peekable();
        twins.peek().is_some() && twins.all(|(at, link)| test(at, link))
    }

    /// Whether [`Mirror::member_is`] holds for each member that was not given up.
    pub(super) fn all_members(
        &self,
        config: &SetConfig,
        test: impl Fn(LinkId, &Link) -> bool,
    ) -> bool {
        survivors(config).all(|id| self.member_is(id, &test))
    }

    pub(super) fn check_write_quorum(
        &self,
        config: &SetConfig,
        test: impl Fn(LinkId, &Link) -> bool,
    ) -> Result<(), Error> {
        self.check_quorum(config, Group::write_quorum, test)
    }

    pub(super) fn check_read_quorum(
        &self,
        config: &SetConfig,
        test: impl Fn(LinkId, &Link) -> bool,
    ) -> Result<(), Error> {
        self.check_quorum(config, Group::read_quorum, |at, link| may_vote(link) && test(at, link))
    }

    fn check_quorum(
        &self,
        config: &SetConfig,
        quorum: fn(&Group) -> usize,
        test: impl Fn(LinkId, &Link) -> bool,
    ) -> Result<(), Error> {
        for group in config.groups() {
            let present = group.members.iter().filter(|id| self.member_is(**id, &test)).count();
            let (needed, members) = (quorum(group), group.members.len());
            if present < needed {
                return Err(Error::NoQuorum { present, needed, members });
            }
        }
        Ok(())
    }

    pub(super) fn vote(&self, id: DeviceId, key: &RecordKey, grade: Grade) -> Vote {
        let votes = self.twins(id).map(|(at, link)| {
            let earlier = || link.entry(key).map_or(Vote::Unknown, |entry| Vote::Held(entry.stamp));
            let answer = grade.answer(at, link, key).filter(|_| may_vote(link));
            match answer.or_else(|| self.excused_answer(link, key, grade)) {
                Some(answer) => answer.map_or(Vote::Lacks, Vote::Holds),
                None => earlier(),
            }
        });
        // Either of two clones may be the one that a later quorum meets.
        let merge = |one: Vote, other: Vote| match (one.answer(), other.answer()) {
            _ if one == other => one,
            (Some(one), Some(other)) => one.max(other).map_or(Vote::Lacks, Vote::Split),
            _ => Vote::Unknown,
        };
        if let Some(vote) = votes.reduce(merge) {
            return vote;
        }
        let away = self.links.iter().filter(|link| link.standing == Standing::Member);
        let entry = away.filter(|link| link.id() == Some(id)).find_map(|link| link.entry(key));
        entry.map_or(Vote::Unknown, |entry| Vote::Held(entry.stamp))
    }

    pub(super) fn verdict(&self, config: &SetConfig, key: &RecordKey, grade: Grade) -> Verdict {
        let verdict = match key {
            RecordKey::Set => self.set_verdict(config, grade),
            _ => self.path_verdict(config, key, grade),
        };
        #[cfg(test)]
        if let (true, Verdict::Unsettled(stamp)) = (self.skips_settling, verdict) {
            return Verdict::Settled(Some(stamp));
        }
        verdict
    }

    fn path_verdict(&self, config: &SetConfig, key: &RecordKey, grade: Grade) -> Verdict {
        let vote = |id| self.vote(id, key, grade);
        match decide(config.groups(), vote) {
            // A secret that only a few hold is a write that was cut short, which may take effect,
            // or the last copy of one that others have lost without a trace. So it is kept.
            Verdict::Settled(None) => {
                let held = survivors(config).filter_map(|id| match vote(id) {
                    Vote::Holds(stamp) => Some(stamp),
                    _ => None,
                });
                let newest = held.max().filter(|stamp| self.has_values(key, Some(*stamp)));
                newest.map_or(Verdict::Settled(None), Verdict::Unsettled)
            }
            Verdict::Settled(Some(copy)) if !self.survivors_agree(config) => {
                Verdict::Unsettled(copy)
            }
            verdict => verdict,
        }
    }

    /// As [`Mirror::verdict`], but under [`Policy::Any`] the newest copy in reach is good enough.
    pub(super) fn working_verdict(
        &self,
        config: &SetConfig,
        key: &RecordKey,
        grade: Grade,
    ) -> Verdict {
        match self.verdict(config, key, grade) {
            Verdict::Undecided(Some(newest)) if writes_alone(config) => {
                Verdict::Settled(Some(newest))
            }
            verdict => verdict,
        }
    }

    /// The set's newest record is already being gone by, so no older one can be the verdict.
    fn set_verdict(&self, config: &SetConfig, grade: Grade) -> Verdict {
        let key = &RecordKey::Set;
        let Some(newest) = self.set.as_ref().map(|record| record.stamp()) else {
            return Verdict::Undecided(None);
        };
        let holds = |id: &&DeviceId| {
            [Vote::Holds(newest), Vote::Held(newest)].contains(&self.vote(**id, key, grade))
        };
        let is_held = |group: &Group| {
            group.members.iter().filter(holds).count() >= quorum_for(key, config, group)
        };
        match decide(config.groups(), |id| self.vote(id, key, grade)) {
            Verdict::Undecided(seen) => Verdict::Undecided(seen.and(Some(newest))),
            _ if config.groups().all(is_held) => Verdict::Settled(Some(newest)),
            _ => Verdict::Unsettled(newest),
        }
    }

    /// Every key that a device of the set lists.
    pub(super) fn known_keys(&self) -> BTreeSet<RecordKey> {
        let views = self.links.iter().filter(|link| link.takes_part()).flat_map(|link| &link.view);
        views.flat_map(|view| view.entries.keys().cloned()).collect()
    }

    /// Checks that a quorum proves the absence of every key but these.
    pub(super) fn check_complete(
        &self,
        config: &SetConfig,
        keys: &BTreeSet<RecordKey>,
        grade: Grade,
    ) -> Result<(), Error> {
        self.check_read_quorum(config, |at, link| grade.admits(at, link))?;
        self.check_read_quorum(config, |at, link| {
            grade.admits(at, link)
                && link.view.as_ref().is_some_and(|view| view.blindspots.lie_within(keys))
        })
        .map_err(|_| Error::Unlistable)
    }

    /// Waits until each device that answers has done so since the request arrived.
    pub(super) fn hear_those_present(&mut self, arrival: &Arrival) -> Result<(), Halt> {
        self.hear(arrival, |link| !matches!(link.contact, Some(Err(_))))
    }

    /// Before giving up, tries the absent devices too, but not those that would make it wait.
    pub(super) fn hear_everyone(&mut self, arrival: &Arrival) -> Result<(), Halt> {
        self.hear_those_present(arrival)?;
        self.hear(arrival, |link| link.contact != Some(Err(DeviceError::Timeout)))
    }

    fn hear(&mut self, arrival: &Arrival, wanted: impl Fn(&Link) -> bool) -> Result<(), Halt> {
        let mut heard = Ok(());
        for (at, link) in self.links.iter_mut().enumerate() {
            if wanted(link) && !link.was_tried_since(arrival.mark(at)) {
                link.poll_after(arrival.mark(at));
                heard = Err(Halt::Wait);
            }
        }
        heard
    }

    /// Passes a check on, or fails with it once no device is left to hear.
    pub(super) fn insist(
        &mut self,
        arrival: &Arrival,
        check: Result<(), Error>,
    ) -> Result<(), Halt> {
        if check.is_err() {
            self.hear_everyone(arrival)?;
        }
        Ok(check?)
    }
}
