//! Changing the set: its members, its policy and its settings.
//!
//! A new device is first named as joining, and filled. The voters then change in two steps. The
//! first record names the old and the new voters, and needs a quorum of each for everything. The
//! second names the new alone, and is written once every record is on a quorum of them. Each step
//! is a record on the devices, so whoever owns them next carries on.

use std::{collections::BTreeSet, sync::Arc};

use hsm_core::{DeviceId, Group, Record, RecordFormat, RecordKey, SetConfig};

use super::{Arrival, Halt, Mirror, rounds::Waiter, survivors::of_survivors, votes::Grade};
use crate::{
    MAX_ANNEX_BYTES, MAX_HISTORY, MAX_TRASH_SECONDS, Reply, RequestId, SetChange, SetRefusal,
    Standing, Verdict, link::Link,
};

/// How near the records are to allowing the next step.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Readiness {
    Ready,
    /// The old voters have no room to settle every secret, so the survivors must stand in for them.
    Crowded,
    /// Only changes in flight are in the way.
    Draining,
    Blocked,
}

/// The first step from `config` to these voters.
pub(super) fn moving_to(config: &SetConfig, voters: Group) -> SetConfig {
    let mut next = config.clone();
    next.previous = Some(std::mem::replace(&mut next.voters, voters));
    next.joining = None;
    next
}

pub(super) fn without(group: &Group, gone: &BTreeSet<DeviceId>) -> Group {
    Group { members: &group.members - gone, policy: group.policy }
}

impl Mirror {
    pub(super) fn configure(
        &mut self,
        id: RequestId,
        arrival: &Arrival,
        change: &SetChange,
    ) -> Result<Reply, Halt> {
        let config = self.config_to_change(arrival)?;
        let mut next = SetConfig::clone(&config);
        match change {
            SetChange::RemoveLost(lost) => return self.remove_lost(id, arrival, &config, lost),
            SetChange::AcceptLoss => return self.accept_loss(id, arrival, &config),
            SetChange::History(keep) if *keep > MAX_HISTORY => {
                return Err(SetRefusal::HistoryTooLong(*keep).into());
            }
            SetChange::History(keep) => next.history = *keep,
            SetChange::Trash(seconds) if *seconds > MAX_TRASH_SECONDS => {
                return Err(SetRefusal::TrashTooLong.into());
            }
            SetChange::Trash(seconds) if *seconds == config.trash_seconds => {}
            SetChange::Trash(seconds) => {
                self.older_member(&config).map_or(Ok(()), |it| Err(SetRefusal::OlderMember(it)))?;
                (next.format, next.trash_seconds) = (next.format.max(RecordFormat::V2), *seconds);
            }
            SetChange::Annex(patterns) if *patterns == config.annex => {}
            SetChange::Annex(patterns) => {
                let bytes = patterns.iter().map(|pattern| pattern.to_string().len()).sum();
                if bytes > MAX_ANNEX_BYTES {
                    return Err(SetRefusal::AnnexTooLong(bytes).into());
                }
                self.older_member(&config).map_or(Ok(()), |it| Err(SetRefusal::OlderMember(it)))?;
                (next.format, next.annex) = (next.format.max(RecordFormat::V2), patterns.clone());
            }
            SetChange::Add(name) => match self.leaving(&config, name) {
                Some(device) => {
                    let mut voters = config.voters.clone();
                    voters.members.insert(device);
                    return self.change_voters(id, arrival, &config, voters);
                }
                None => next.joining = self.approve(arrival, &config, name)?,
            },
            SetChange::Remove(device) if config.joining == Some(*device) => next.joining = None,
            SetChange::Policy(policy) if *policy == config.voters.policy => {}
            SetChange::Policy(policy) => {
                let voters = Group { policy: *policy, ..config.voters.clone() };
                return self.change_voters(id, arrival, &config, voters);
            }
            SetChange::Remove(device) if !config.is_changing() && !config.has_voter(*device) => {
                return Err(SetRefusal::NotAMember(*device).into());
            }
            SetChange::Remove(device) => {
                let voters = without(&config.voters, &[*device].into());
                return self.change_voters(id, arrival, &config, voters);
            }
        }
        self.propose(id, arrival, &config, next)
    }

    /// The set's record, once every device was asked and no change of it is on its way.
    pub(super) fn config_to_change(&mut self, arrival: &Arrival) -> Result<Arc<SetConfig>, Halt> {
        self.hear_everyone(arrival)?;
        let config = self.config_for(arrival)?.ok_or(SetRefusal::Unformed)?;
        if self.is_in_flux(&RecordKey::Set) {
            return Err(Halt::Wait);
        }
        Ok(config)
    }

    /// Whether a change of voters can't end, because a new voter is too small. Another change may
    /// then take its place.
    fn is_stuck(&self, config: &SetConfig) -> bool {
        config.previous.is_some() && config.joining.is_none() && !self.too_small(config).is_empty()
    }

    /// The id of the named device, if a change that is stuck was to remove it.
    fn leaving(&self, config: &SetConfig, name: &str) -> Option<DeviceId> {
        let link = self.links.iter().find(|link| link.name == name && link.takes_part())?;
        link.id().filter(|id| !config.voters.members.contains(id) && self.is_stuck(config))
    }

    fn change_voters(
        &mut self,
        id: RequestId,
        arrival: &Arrival,
        config: &SetConfig,
        voters: Group,
    ) -> Result<Reply, Halt> {
        if self.is_stuck(config) && voters != config.voters {
            self.check_none_is_missing(config, &BTreeSet::new())?;
            return self.go_on_with_survivors(id, arrival, config, moving_to(config, voters));
        }
        if config.is_changing() {
            return Err(SetRefusal::Changing.into());
        }
        let too_small = &self.too_small(config) & &voters.members;
        if let Some(device) = too_small.first()
            && voters.members.len() - too_small.len() < voters.write_quorum()
        {
            return Err(SetRefusal::TooSmall(*device).into());
        }
        self.propose(id, arrival, config, moving_to(config, voters))
    }

    pub(super) fn propose(
        &mut self,
        id: RequestId,
        arrival: &Arrival,
        config: &SetConfig,
        next: SetConfig,
    ) -> Result<Reply, Halt> {
        if next.voters.members.is_empty() {
            return Err(SetRefusal::LastMember.into());
        }
        // A change that could not be finished now would leave the set needing more devices.
        self.check_read_quorum(&next, |_, _| true)?;
        self.check_write_quorum(&next, |_, _| true)?;
        self.own(arrival, config)?;
        if next == *config {
            return Ok(Reply::Done);
        }
        self.write_config(next, Some((id, Reply::Done)))
    }

    /// Who is joining once the named device is approved.
    fn approve(
        &mut self,
        arrival: &Arrival,
        config: &SetConfig,
        name: &str,
    ) -> Result<Option<DeviceId>, Halt> {
        let named = self.links().find(|(_, link)| link.name == name);
        let (at, link) = named.ok_or_else(|| SetRefusal::UnknownDevice(name.into()))?;
        match if link.is_up() { link.standing } else { Standing::Unknown } {
            Standing::Member | Standing::Joining => return Ok(config.joining),
            Standing::Blank | Standing::Removed => {}
            standing => return Err(SetRefusal::CannotJoin { device: name.into(), standing }.into()),
        }
        if config.is_changing() && !self.is_stuck(config) {
            return Err(SetRefusal::Changing.into());
        }
        self.own(arrival, config)?;
        self.own_each(arrival, &[at])?;
        Ok(self.links[at].id())
    }

    pub(super) fn write_config<T>(
        &mut self,
        next: SetConfig,
        waiter: Option<Waiter>,
    ) -> Result<T, Halt> {
        let record = Record::new_set(self.ownership.next_stamp()?, next.clone());
        self.begin_round(&next, record, None, waiter)
    }

    /// Takes the next step of a change of members, if the records allow it.
    pub(super) fn advance_membership(&mut self) {
        let config = self.config().filter(|config| config.is_changing()).cloned();
        let Some(config) = config else {
            self.repair.draining = false;
            return;
        };
        let mut next = SetConfig::clone(&config);
        match config.joining {
            Some(joining) => {
                next = moving_to(&config, config.voters.clone());
                next.voters.members.insert(joining);
            }
            None => next.previous = None,
        }
        // Judged first as heard, so that a change that is stuck costs a restart no takeover.
        let mut readiness = self.readiness(&config, &next, Grade::Heard);
        if readiness != Readiness::Blocked {
            readiness = match self.own_unasked(&config) {
                true => self.readiness(&config, &next, Grade::Owned),
                false => Readiness::Blocked,
            };
        }
        self.repair.draining = readiness == Readiness::Draining;
        if readiness == Readiness::Crowded {
            next.previous = Some(of_survivors(&config));
        }
        if matches!(readiness, Readiness::Ready | Readiness::Crowded) {
            // If it can't be sent now, the next heartbeat tries again.
            drop::<Result<(), Halt>>(self.write_config(next, None));
        }
    }

    fn readiness(&self, config: &SetConfig, next: &SetConfig, grade: Grade) -> Readiness {
        let admitted = |at, link: &Link| grade.admits(at, link);
        if self.repair.has_backlog()
            || self.check_write_quorum(next, admitted).is_err()
            || config.joining.is_some_and(|id| !self.member_is(id, admitted))
        {
            return Readiness::Blocked;
        }
        let keys = self.known_keys();
        // A member that is too small can't be vouched for before a larger one has joined.
        let is_excused = config.joining.is_some() && self.all_doubt_is_excused(grade);
        if !is_excused && self.check_complete(config, &keys, grade).is_err() {
            return Readiness::Blocked;
        }
        let joiner_has = |key: &RecordKey, copy| {
            let agrees = |at, link: &Link| {
                grade.answer(at, link, key).is_some_and(|held| self.agrees(key, held, copy))
            };
            // A tombstone that beats nothing can be purged after the join, but not before it.
            let is_clear = |at, link: &Link| self.holds_no_values(at, link, key, grade);
            let is_needless =
                |id| self.member_is(id, is_clear) && self.all_members(config, is_clear);
            config.joining.is_none_or(|id| {
                self.member_is(id, agrees) || key.path().is_some() && is_needless(id)
            })
        };
        let all_answer = self.all_members(config, admitted);
        let (mut draining, mut crowded) = (!self.rounds.is_empty(), false);
        for key in &keys {
            match self.verdict(config, key, grade) {
                Verdict::Settled(copy) if joiner_has(key, copy) => {}
                _ if self.is_in_flux(key) => draining = true,
                Verdict::Unsettled(newest)
                    if all_answer
                        && self.is_crowded_out(config, key, newest)
                        && (config.joining.is_some()
                            || !self.is_crowded_out(next, key, newest))
                        && joiner_has(key, Some(newest)) =>
                {
                    crowded = true;
                }
                _ => return Readiness::Blocked,
            }
        }
        match (draining, crowded) {
            (true, _) => Readiness::Draining,
            (false, true) => Readiness::Crowded,
            (false, false) => Readiness::Ready,
        }
    }
}
