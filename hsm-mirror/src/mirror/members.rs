//! Changing the set: its members, its policy and its settings.
//!
//! A new device is first named as joining, and filled. The voters then change in two steps. The
//! first record names the old and the new voters, and needs a quorum of each for everything. The
//! second names the new alone, and is written once every record is on a quorum of them. Each step
//! is a record on the devices, so whoever owns them next carries on.

use std::collections::BTreeSet;

use hsm_core::{DeviceId, Group, Policy, Record, RecordKey, SetConfig};

use super::{
    Arrival, Halt, Mirror,
    rounds::Waiter,
    votes::{Grade, may_vote},
};
use crate::{MAX_HISTORY, Reply, RequestId, SetChange, SetRefusal, Standing, Verdict, link::Link};

/// How near the records are to allowing the next step.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Readiness {
    Ready,
    /// Only changes in flight are in the way.
    Draining,
    Blocked,
}

/// The first step from `config` to these voters.
fn moving_to(config: &SetConfig, voters: Group) -> SetConfig {
    let mut next = config.clone();
    next.previous = Some(std::mem::replace(&mut next.voters, voters));
    next.joining = None;
    next
}

fn without(group: &Group, gone: &BTreeSet<DeviceId>) -> Group {
    Group { members: &group.members - gone, policy: group.policy }
}

impl Mirror {
    pub(super) fn configure(
        &mut self,
        id: RequestId,
        arrival: &Arrival,
        change: &SetChange,
    ) -> Result<Reply, Halt> {
        self.hear_everyone(arrival)?;
        let config = self.config_for(arrival)?.ok_or(SetRefusal::Unformed)?;
        if self.is_in_flux(&RecordKey::Set) {
            return Err(Halt::Wait);
        }
        let mut next = SetConfig::clone(&config);
        match change {
            SetChange::RemoveLost(lost) => return self.remove_lost(id, arrival, &config, lost),
            SetChange::History(keep) if *keep > MAX_HISTORY => {
                return Err(SetRefusal::HistoryTooLong(*keep).into());
            }
            SetChange::History(keep) => next.history = *keep,
            SetChange::Add(name) => next.joining = self.approve(arrival, &config, name)?,
            SetChange::Remove(device) if config.joining == Some(*device) => next.joining = None,
            SetChange::Policy(policy) if *policy == config.voters.policy => {}
            _ if config.is_changing() => return Err(SetRefusal::Changing.into()),
            SetChange::Policy(policy) => {
                next = moving_to(&config, Group { policy: *policy, ..config.voters.clone() });
            }
            SetChange::Remove(device) if !config.has_voter(*device) => {
                return Err(SetRefusal::NotAMember(*device).into());
            }
            SetChange::Remove(device) => {
                next = moving_to(&config, without(&config.voters, &[*device].into()));
            }
        }
        self.propose(id, arrival, &config, next)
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
        if config.is_changing() {
            return Err(SetRefusal::Changing.into());
        }
        self.own(arrival, config)?;
        self.own_each(arrival, &[at])?;
        Ok(self.links[at].id())
    }

    fn remove_lost(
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
            {
                return Err(SetRefusal::NotAMember(device).into());
            }
        }
        if lost.is_subset(&config.lost) && !lost.iter().any(|device| config.has_voter(*device)) {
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

        // With no quorum, the newest copy on any survivor is the best that there is: just what
        // a group of them under the policy `any` decides.
        let survivors = self.links().filter(|(_, link)| link.takes_part() && may_vote(link));
        let (links, members): (Vec<_>, BTreeSet<_>) =
            survivors.filter_map(|(at, link)| Some((at, link.id()?))).unzip();
        if next.voters.members.is_empty() {
            next.voters.members = members.clone();
        }
        if members.is_empty() {
            return Err(SetRefusal::LastMember.into());
        }
        next.previous = Some(Group { members, policy: Policy::Any });
        self.check_write_quorum(&next, present)?;
        self.own_each(arrival, &links)?;
        self.write_config(next, Some((id, Reply::Done)))
    }

    fn write_config<T>(&mut self, next: SetConfig, waiter: Option<Waiter>) -> Result<T, Halt> {
        let record = Record::new_set(self.ownership.next_stamp()?, next.clone());
        self.begin_round(&next, record, None, waiter)
    }

    /// Takes the next step of a change of members, if the records allow it.
    pub(super) fn advance_membership(&mut self) {
        let config = self.config().filter(|config| config.is_changing()).cloned();
        let progressed = std::mem::take(&mut self.repair.progressed);
        let Some(config) = config else {
            self.repair.draining = false;
            return;
        };
        if !progressed {
            return;
        }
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
        if readiness == Readiness::Ready {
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
        if self.check_complete(config, &keys, grade).is_err() {
            return Readiness::Blocked;
        }
        let is_in_place = |key: &RecordKey| {
            let Verdict::Settled(settled) = self.verdict(config, key, grade) else { return false };
            let agrees = |at, link: &Link| {
                grade.answer(at, link, key).is_some_and(|held| self.agrees(key, held, settled))
            };
            config.joining.is_none_or(|id| self.member_is(id, agrees))
        };
        let mut readiness =
            if self.rounds.is_empty() { Readiness::Ready } else { Readiness::Draining };
        for key in keys.iter().filter(|key| !is_in_place(key)) {
            if !self.is_in_flux(key) {
                return Readiness::Blocked;
            }
            readiness = Readiness::Draining;
        }
        readiness
    }
}
