//! The user who, after a history, does just what the advice says.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;
use hsm_core::{Record, RecordKey, SecretPath};
use hsm_mirror::Mirror;
use tokio::time::sleep;

use super::plot::{Harm, Plot, SPARES};
use crate::{
    Advice, Error, SetChange, Staleness, Standing, Store,
    tests::rack::{Plug, Rack, path},
};

/// Far more than any way out takes.
const STEPS: usize = 80;

pub(super) struct Recovery {
    pub(super) store: Store,
    /// The devices of that store, the spares that were bought included.
    pub(super) devices: usize,
    /// False once the user has agreed to a loss, or the last copy of a write has died.
    pub(super) has_lost_nothing: bool,
    /// What was deleted to make room.
    pub(super) deleted: BTreeSet<SecretPath>,
}

fn all(rack: &Rack) -> std::ops::Range<usize> {
    0..rack.writes().len()
}

/// The voters of the set's newest record, but for those that were given up.
pub(super) fn voters(rack: &Rack) -> BTreeSet<usize> {
    let newest = all(rack).filter_map(|at| rack.record(at, "")).max_by_key(Record::stamp);
    let Some(config) = newest.as_ref().and_then(Record::set) else { return BTreeSet::new() };
    let given_up = rack.shelf().binding.clone().map(|it| it.given_up).unwrap_or_default();
    let votes = |id| config.voters.members.contains(&id) && !given_up.contains(&id);
    all(rack).filter(|at| rack.id(*at).is_some_and(votes)).collect()
}

/// Whether each record's newest copy is on one of these devices.
pub(super) fn hold_the_newest(rack: &Rack, devices: &BTreeSet<usize>) -> bool {
    let entries = |at: usize| rack.shelf().sticks[at].ledger.inventory(None).entries;
    let stamp = |at: &usize, key: &RecordKey| rack.record(*at, key.as_str()).map(|it| it.stamp());
    let mut copies = all(rack).flat_map(entries);
    copies.all(|copy| devices.iter().any(|at| stamp(at, &copy.key) >= Some(copy.stamp)))
}

fn is_healthy(mirror: &Mirror) -> bool {
    let report = mirror.report();
    let mut members = report.devices.iter().zip(mirror.lag());
    mirror.is_stable()
        && report.missing.is_empty()
        && (report.reads, report.writes) == (Ok(()), Ok(()))
        && members
            .all(|(it, lag)| it.standing != Standing::Member || !it.in_doubt && lag == Some(0))
}

/// Gives `None` if all that is left is to export the devices, and restore that.
pub(super) async fn recover(rack: &Rack, plot: Plot, rng: &mut Rng) -> Option<Recovery> {
    let (dead, alive): (BTreeSet<_>, BTreeSet<_>) =
        voters(rack).into_iter().partition(|_| plot.has_deaths && rng.u8(..3) == 0);
    let dead = if alive.is_empty() { BTreeSet::new() } else { dead };
    dead.iter().for_each(|at| rack.plug(*at, Plug::Out));
    let mut recovery = Recovery {
        has_lost_nothing: dead.is_empty() || hold_the_newest(rack, &alive),
        store: plot.operator(rack, plot.devices).await,
        devices: plot.devices,
        deleted: BTreeSet::new(),
    };
    let mut followed = Vec::new();
    for _ in 0..STEPS {
        sleep(Duration::from_millis(1100)).await;
        let (store, report) = (&recovery.store, recovery.store.report().await.unwrap());
        match store.advice().await.unwrap().into_iter().next() {
            Some(Advice::Salvage(_)) => {
                let is_hopeless = plot.damage == Harm::Anywhere || !recovery.has_lost_nothing;
                assert!(is_hopeless, "the set is gone: {plot:?} {report:#?}");
                return None;
            }
            Some(advice) => {
                followed.push((recovery.follow(rack, plot, rng, &advice).await, advice))
            }
            None if report.set.is_none() => {
                let holds_any = |at: &usize| rack.record(*at, "").is_some();
                assert!(!alive.iter().any(holds_any), "no set and no advice: {plot:?} {report:#?}");
                return report.reads.is_ok().then_some(recovery);
            }
            None if store.look(is_healthy).await.unwrap() => {
                store.delete(&path("first")).await.unwrap();
                // On the paused clock, this ends only when everything due before it is done. A
                // tombstone that found no room waits for the next look at every key.
                sleep(Duration::from_secs(if plot.fills_up { 62 } else { 2 })).await;
                return Some(recovery);
            }
            None => {}
        }
    }
    let (report, lag) = (recovery.store.report().await, recovery.store.lag().await);
    panic!("the set is stuck: {plot:?}\n{report:#?}\n{lag:?}\n{followed:?}");
}

impl Recovery {
    async fn follow(
        &mut self,
        rack: &Rack,
        plot: Plot,
        rng: &mut Rng,
        advice: &Advice,
    ) -> Result<(), Error> {
        let remove = |name: &str| SetChange::Remove(rack.id(name.parse().unwrap()).unwrap());
        let change = match advice {
            Advice::GiveUp(missing) => SetChange::RemoveLost(missing.clone()),
            Advice::AcceptLoss(_) => {
                assert_eq!(plot.damage, Harm::Anywhere, "no loss needs accepting: {plot:?}");
                self.has_lost_nothing = false;
                SetChange::AcceptLoss
            }
            Advice::AwayWhileJoining(id) => SetChange::Remove(*id),
            Advice::Withdraw(device) => remove(device),
            Advice::Replace { .. } if rng.bool() => return self.delete_fillers().await,
            Advice::Replace { device, .. } => {
                self.add_a_spare(rack, plot).await?;
                remove(device)
            }
            other => panic!("{other:?} is no advice for this history"),
        };
        self.store.configure(change).await
    }

    async fn delete_fillers(&mut self) -> Result<(), Error> {
        for filler in self.store.list_with("filler", Staleness::Accept).await?.paths {
            self.store.delete(&filler).await?;
            self.deleted.insert(filler);
        }
        Ok(())
    }

    /// Buys one unless the last is still blank, and gives it some time to join.
    async fn add_a_spare(&mut self, rack: &Rack, plot: Plot) -> Result<(), Error> {
        let has_joined = voters(rack).contains(&(self.devices - 1));
        if self.devices == plot.devices || has_joined && self.devices < plot.devices + SPARES {
            self.devices += 1;
            self.store.replace_devices((0..self.devices).map(|at| rack.device(at))).await?;
        }
        self.store.configure(SetChange::Add((self.devices - 1).to_string())).await?;
        sleep(Duration::from_secs(2)).await;
        Ok(())
    }
}
