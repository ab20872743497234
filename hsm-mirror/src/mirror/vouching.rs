//! Trusting a device again that may have lost a record.
//!
//! Such a device proves no absence. Once each key that it lacks is settled without its word, and
//! the others prove that there is no further key, it is no different from a member that is behind.
//! The owner then tells it to drop its doubt.
//!
//! Where the others can't prove that, the doubt lasts until it is excused: the user accepts the
//! loss, or the doubt is inherited. With every member in reach, what an excused device lacks then
//! counts as absent for repairs, which spread the newest copy that is left.

use std::collections::BTreeSet;

use hsm_core::{Doubt, RecordKey, SetConfig, Stamp};

use super::{
    Arrival, Halt, Mirror,
    votes::{Grade, may_vote},
};
use crate::{Change, LinkId, Reply, RequestId, Standing, Verdict, link::Link};

impl Mirror {
    pub(super) fn accept_loss(
        &mut self,
        id: RequestId,
        arrival: &Arrival,
        config: &SetConfig,
    ) -> Result<Reply, Halt> {
        self.check_none_is_missing(config, &BTreeSet::new())?;
        if self.doubters().next().is_none() {
            return Ok(Reply::Done);
        }
        let members = self.links().filter(|(_, link)| link.standing == Standing::Member);
        let members: Vec<_> = members.filter(|(_, it)| it.takes_part()).map(|(at, _)| at).collect();
        self.own_each(arrival, &members)?;
        let mut next = config.clone();
        self.count_a_loss(&mut next);
        // Nothing is vouched for until this round has ended, and its failure takes the excuses back.
        let written = self.write_config(next, Some((id, Reply::Done)));
        if matches!(written, Err(Halt::Handed)) {
            self.links.iter_mut().filter(|link| link.takes_part()).for_each(Link::accept_loss);
        }
        written
    }

    /// The devices in reach whose doubt the set can lift.
    pub(super) fn doubters(&self) -> impl Iterator<Item = (LinkId, &Link)> {
        self.links().filter(|(_, link)| link.takes_part() && link.doubt() != Doubt::Lasting)
    }

    /// What an excused device counts as holding. Users' reads never rest on this.
    pub(super) fn excused_answer(
        &self,
        link: &Link,
        key: &RecordKey,
        grade: Grade,
    ) -> Option<Option<Stamp>> {
        let counts = matches!(grade, Grade::Heard | Grade::Owned)
            && !link.is_pending(key)
            && self.is_excused(link, grade);
        counts.then(|| link.entry(key).map(|entry| entry.stamp))
    }

    /// Whether there is doubt, and none of it is waited for.
    pub(super) fn all_doubt_is_excused(&self, grade: Grade) -> bool {
        let mut doubters = self.doubters().peekable();
        doubters.peek().is_some() && doubters.all(|(_, link)| self.is_excused(link, grade))
    }

    fn is_excused(&self, link: &Link, grade: Grade) -> bool {
        let answers =
            |at, link: &Link| grade.admits(at, link) && (may_vote(link) || link.has_excuse());
        link.has_excuse() && self.config().is_some_and(|config| self.all_members(config, answers))
    }

    /// Lifts the doubt of each device that the set can vouch for.
    pub(super) fn vouch(&mut self) {
        let Some(config) = self.config().cloned() else { return };
        let is_due = |mirror: &Self, at: LinkId, grade| {
            let link = &mirror.links[at];
            !link.is_pending(&RecordKey::Unreadable)
                && (link.is_promised() || !link.is_resting())
                && mirror.can_vouch_for(&config, at, grade)
        };
        for at in self.doubters().map(|(at, _)| at).collect::<Vec<_>>() {
            // Judged first as heard, so that a doubt that must last costs a restart no takeover.
            if !self.repair.has_backlog()
                && is_due(self, at, Grade::Heard)
                && self.own_unasked(&config)
                && is_due(self, at, Grade::Owned)
                && let Ok(stamp) = self.ownership.next_stamp()
            {
                self.links[at].enqueue(Change::Purge(RecordKey::Unreadable, stamp), 0);
            }
        }
    }

    pub(super) fn can_vouch_for(&self, config: &SetConfig, at: LinkId, grade: Grade) -> bool {
        let (link, mut keys) = (&self.links[at], self.known_keys());
        if !grade.admits(at, link)
            || !self.is_excused(link, grade) && self.check_complete(config, &keys, grade).is_err()
        {
            return false;
        }
        // A write that no poll has shown yet may count a copy that the device has lost since.
        keys.extend(self.rounds.keys().chain(self.links.iter().flat_map(Link::pending)).cloned());
        keys.iter().all(|key| {
            link.entry(key).is_some()
                || *key == RecordKey::Unreadable
                || link.is_pending(key)
                || *key != RecordKey::Set
                    && !self.is_in_flux(key)
                    && matches!(self.verdict(config, key, grade), Verdict::Settled(_))
        })
    }
}
