//! Changing the voters when the old ones have no quorum, or no room for one.
//!
//! Every member that is left must answer. The newest copy on any of them is then the best that
//! there is, which is just what a group of them under the policy `any` decides. So that group
//! stands in as the old voters, and the change goes on like any other.

use std::collections::BTreeSet;

use hsm_core::{DeviceId, Group, Policy, Record, RecordFormat, RecordKey, SetConfig};

use super::{
    Arrival, Halt, Mirror,
    members::{moving_to, without},
};
use crate::{Reply, RequestId, SetRefusal, link::Link};

/// The members of either group that were not given up. One that is in both comes twice.
pub(super) fn survivors(config: &SetConfig) -> impl Iterator<Item = DeviceId> {
    let members = config.groups().flat_map(|group| group.members.iter().copied());
    members.filter(|id| !config.lost.contains(id))
}

pub(super) fn of_survivors(config: &SetConfig) -> Group {
    Group { members: survivors(config).collect(), policy: Policy::Any }
}

/// How many of a group must store a record under this key.
///
/// A step of the usual kind needs a quorum of the step before it, so nobody can go by that one any
/// more. This step has no such quorum, so every survivor must hold it instead.
pub(super) fn quorum_for(key: &RecordKey, config: &SetConfig, group: &Group) -> usize {
    let is_of_survivors = group.policy == Policy::Any && config.previous.as_ref() == Some(group);
    match key {
        RecordKey::Set if is_of_survivors => (&group.members - &config.lost).len(),
        _ => group.write_quorum(),
    }
}

impl Mirror {
    /// The members that don't answer, and were not given up.
    pub(super) fn missing(&self, config: &SetConfig) -> BTreeSet<DeviceId> {
        let listed = survivors(config).filter(|id| self.twins(*id).next().is_none());
        // With no quorum, the record in sight may be from before these joined.
        let answers =
            |id: &DeviceId| self.links.iter().any(|it| it.is_up() && it.id() == Some(*id));
        let known = self.seed.last_members.keys().filter(|id| !self.seed.given_up.contains(id));
        let later = known.filter(|id| !answers(id));
        listed.chain(later.copied()).collect()
    }

    pub(super) fn check_none_is_missing(
        &self,
        config: &SetConfig,
        lost: &BTreeSet<DeviceId>,
    ) -> Result<(), SetRefusal> {
        let away = &self.missing(config) - lost;
        if away.is_empty() { Ok(()) } else { Err(SetRefusal::MembersAway(away)) }
    }

    /// Whether the set's record is safe to decide paths by: see [`quorum_for`].
    pub(super) fn survivors_agree(&self, config: &SetConfig) -> bool {
        let Some(group) = config.previous.as_ref().filter(|it| it.policy == Policy::Any) else {
            return true;
        };
        let newest = self.set.as_ref().map(Record::stamp);
        let holds = |_, link: &Link| link.entry(&RecordKey::Set).map(|it| it.stamp) == newest;
        group.members.iter().all(|id| self.member_is(*id, holds))
    }

    pub(super) fn remove_lost(
        &mut self,
        id: RequestId,
        arrival: &Arrival,
        config: &SetConfig,
        lost: &BTreeSet<DeviceId>,
    ) -> Result<Reply, Halt> {
        for &device in lost {
            if self.twins(device).next().is_some() {
                return Err(SetRefusal::NotLost(device).into());
            }
            if !config.has_voter(device)
                && config.joining != Some(device)
                && !config.lost.contains(&device)
                && !self.seed.last_members.contains_key(&device)
            {
                return Err(SetRefusal::NotAMember(device).into());
            }
        }
        if lost.is_subset(&config.lost) {
            return self.propose(id, arrival, config, config.clone());
        }
        let mut next = moving_to(config, without(&config.voters, lost));
        next.lost.extend(lost);
        let present = |_, _: &Link| true;
        let quorum =
            self.check_read_quorum(config, present).and(self.check_write_quorum(config, present));
        if quorum.is_ok() && config.previous.is_none() {
            return self.propose(id, arrival, config, next);
        }
        if !next.voters.members.is_empty() {
            next.previous = None;
            self.check_write_quorum(&next, present)?;
        }
        // A member that is only away may hold the last copy of an acknowledged write.
        self.check_none_is_missing(config, lost)?;
        if self.check_read_quorum(config, present).is_err() {
            self.count_a_loss(&mut next);
        }
        self.go_on_with_survivors(id, arrival, config, next)
    }

    /// Notes in the set's next record that writes may be gone, if every member can keep that note.
    pub(super) fn count_a_loss(&self, next: &mut SetConfig) {
        if self.older_member(next).is_none() {
            next.format = next.format.max(RecordFormat::V2);
            next.losses = next.losses.wrapping_add(1);
        }
    }

    /// Moves to the voters of `next`. Every member that is not lost there must be in reach.
    pub(super) fn go_on_with_survivors(
        &mut self,
        id: RequestId,
        arrival: &Arrival,
        config: &SetConfig,
        mut next: SetConfig,
    ) -> Result<Reply, Halt> {
        let survivors = without(&of_survivors(config), &next.lost);
        // The last new voters are lost, so those that were to leave stay.
        if next.voters.members.is_empty() && next.lost != config.lost {
            next.voters.members.clone_from(&survivors.members);
        }
        if next.voters.members.is_empty() {
            return Err(SetRefusal::LastMember.into());
        }
        let twins = survivors.members.iter().flat_map(|id| self.twins(*id));
        let links: Vec<_> = twins.map(|(at, _)| at).collect();
        next.previous = Some(survivors);
        self.own_each(arrival, &links)?;
        self.write_config(next, Some((id, Reply::Done)))
    }
}
