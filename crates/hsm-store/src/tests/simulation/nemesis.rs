//! What goes wrong during a history, besides the network.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use fastrand::Rng;
use hsm_core::{Policy, RecordKey};
use tokio::{task::JoinSet, time::sleep};

use super::{
    clients::{Clients, PATHS},
    plot::{Harm, Mend, Plot},
    recovery::{hold_the_newest, voters},
};
use crate::{
    SetChange,
    tests::rack::{DAY, Damage, Plug, Rack, path},
};

/// Does harm until it is dropped.
pub(super) struct Nemesis(#[expect(dead_code, reason = "dropping it ends the tasks")] JoinSet<()>);

#[derive(Clone)]
struct Stage {
    rack: Rack,
    clients: Arc<Clients>,
    plot: Plot,
    /// Devices that stay out while they are being given up.
    in_a_drawer: Arc<Mutex<BTreeSet<usize>>>,
}

impl Nemesis {
    pub(super) fn start(rack: &Rack, clients: &Arc<Clients>, plot: Plot, mut rng: Rng) -> Self {
        let stage = Stage {
            rack: rack.clone(),
            clients: clients.clone(),
            plot,
            in_a_drawer: Arc::default(),
        };
        let mut tasks = JoinSet::new();
        tasks.spawn(stage.clone().harm(rng.fork()));
        if plot.changes_members {
            tasks.spawn(stage.clone().change_members(rng.fork()));
        }
        if plot.gives_up {
            tasks.spawn(stage.clone().give_up(rng.fork()));
        }
        if plot.fills_up {
            tasks.spawn(stage.fill(rng.fork()));
        }
        Self(tasks)
    }
}

impl Stage {
    async fn harm(self, mut rng: Rng) {
        let Self { rack, clients, plot, .. } = &self;
        let longest_pause = rng.choice([50, 300, 1500]).unwrap();
        loop {
            sleep(Duration::from_millis(rng.u64(1..longest_pause))).await;
            let at = rng.usize(..plot.devices);
            match rng.u8(..20) {
                5..7 => clients.restart_one(&mut rng).await,
                7 => rack.shelf().leap += 2 * DAY,
                8..11 if plot.damage == Harm::OneDevice => self.damage(0, &mut rng),
                8 if plot.damage == Harm::Anywhere => self.damage(at, &mut rng),
                _ if self.in_a_drawer.lock().unwrap().contains(&at) => {}
                0..3 => rack
                    .plug(at, rng.choice([Plug::Out, Plug::Out, Plug::Hung, Plug::Worn]).unwrap()),
                3..5 => rack.shelf().restart(at, None),
                _ => rack.plug(at, Plug::In),
            }
        }
    }

    fn damage(&self, at: usize, rng: &mut Rng) {
        let key = match rng.u8(..4) {
            0 => RecordKey::Set,
            _ => path(rng.choice(PATHS).unwrap()).into(),
        };
        // Until the set has formed, device 0 may hold the only copy of its record.
        if self.plot.damage == Harm::OneDevice && self.rack.record(1, "").is_none() {
            return;
        }
        let damage = match rng.u8(..8) {
            0..3 => Damage::Corrupt(&key),
            3..6 if self.plot.without == Some(Mend::Doubt) && key != RecordKey::Set => {
                Damage::Traceless(&key)
            }
            3..6 => Damage::Nameless(Some(&key)),
            6 => Damage::Nameless(None),
            _ => Damage::InheritedGhost,
        };
        self.rack.shelf().reopen(at, Some(damage));
    }

    async fn configure(&self, rng: &mut Rng, change: SetChange) {
        drop(self.clients.on_operator(rng, async |store| store.configure(change).await).await);
    }

    async fn change_members(self, mut rng: Rng) {
        loop {
            sleep(Duration::from_millis(rng.u64(1..400))).await;
            let at = rng.usize(..self.plot.devices);
            let must_stay = self.plot.damage == Harm::OneDevice && at == 1;
            let change = match self.rack.id(at) {
                _ if self.plot.policy_any && rng.u8(..4) == 0 => {
                    SetChange::Policy(rng.choice([Policy::Any, Policy::Majority]).unwrap())
                }
                Some(id) if rng.bool() && !must_stay => SetChange::Remove(id),
                _ if rng.u8(..5) == 0 => SetChange::History(rng.u32(..3)),
                _ => SetChange::Add(at.to_string()),
            };
            self.configure(&mut rng, change).await;
        }
    }

    /// Gives up only what costs no write, so that the history must still be linearizable. The last
    /// copy may well be on a member that is away at the time, while those in reach are behind.
    async fn give_up(self, mut rng: Rng) {
        loop {
            self.keep_out(BTreeSet::new());
            sleep(Duration::from_millis(rng.u64(1..400))).await;
            let (lost, kept): (BTreeSet<_>, BTreeSet<_>) =
                voters(&self.rack).into_iter().partition(|_| rng.u8(..5) < 2);
            let (away, in_reach): (BTreeSet<_>, BTreeSet<_>) =
                kept.iter().partition(|_| rng.u8(..4) == 0);
            if lost.is_empty() || kept.is_empty() {
                continue;
            }
            if rng.bool() {
                self.keep_out(in_reach);
                sleep(Duration::from_millis(rng.u64(1..800))).await;
            }
            if !hold_the_newest(&self.rack, &(&kept & &voters(&self.rack))) {
                continue;
            }
            self.keep_out(&lost | &away);
            self.clients.share_binding().await;
            let ids = lost.iter().filter_map(|at| self.rack.id(*at)).collect();
            self.configure(&mut rng, SetChange::RemoveLost(ids)).await;
            sleep(Duration::from_millis(rng.u64(5..400))).await;
            self.clients.share_binding().await;
        }
    }

    /// Puts just these devices in the drawer, and plugs in those that were there.
    fn keep_out(&self, devices: BTreeSet<usize>) {
        let mut in_a_drawer = self.in_a_drawer.lock().unwrap();
        in_a_drawer.difference(&devices).for_each(|at| self.rack.plug(*at, Plug::In));
        devices.iter().for_each(|at| self.rack.plug(*at, Plug::Out));
        *in_a_drawer = devices;
    }

    async fn fill(self, mut rng: Rng) {
        loop {
            sleep(Duration::from_millis(rng.u64(1..100))).await;
            self.clients.fill(&mut rng).await;
        }
    }
}
