//! What goes wrong during a history, besides the network.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use hsm_core::RecordKey;
use tokio::{task::JoinSet, time::sleep};

use super::clients::{Clients, PATHS};
use crate::{
    SetChange,
    tests::rack::{DAY, Plug, Rack, path},
};

/// Does harm until it is dropped.
pub(super) struct Nemesis(#[expect(dead_code, reason = "dropping it ends the tasks")] JoinSet<()>);

impl Nemesis {
    pub(super) fn start(rack: &Rack, clients: &Arc<Clients>, mut rng: Rng) -> Self {
        // Corruption spares all but device 0, and then device 1 stays too, so a copy always remains.
        let corrupts = rng.bool();
        let mut tasks = JoinSet::new();
        tasks.spawn(harm(rack.clone(), clients.clone(), rng.fork(), corrupts));
        if rng.bool() {
            tasks.spawn(change_members(rack.clone(), clients.clone(), rng.fork(), corrupts));
        }
        Self(tasks)
    }
}

async fn harm(rack: Rack, clients: Arc<Clients>, mut rng: Rng, corrupts: bool) {
    let devices = rack.writes().len();
    let longest_pause = rng.choice([50, 300, 1500]).unwrap();
    loop {
        sleep(Duration::from_millis(rng.u64(1..longest_pause))).await;
        let at = rng.usize(..devices);
        match rng.u8(..20) {
            0..3 => {
                rack.plug(at, rng.choice([Plug::Out, Plug::Out, Plug::Hung, Plug::Worn]).unwrap())
            }
            3..5 => rack.shelf().restart(at, None),
            5..7 => clients.restart_one(&mut rng).await,
            7 => rack.shelf().leap += 2 * DAY,
            8..11 if corrupts => {
                let key = if rng.u8(..4) == 0 {
                    RecordKey::Set
                } else {
                    path(rng.choice(PATHS).unwrap()).into()
                };
                // Until the set has formed, device 0 may hold the only copy of its record.
                if rack.record(1, "").is_some() {
                    rack.shelf().restart(0, Some(&key));
                }
            }
            _ => rack.plug(at, Plug::In),
        }
    }
}

async fn change_members(rack: Rack, clients: Arc<Clients>, mut rng: Rng, corrupts: bool) {
    let devices = rack.writes().len();
    loop {
        sleep(Duration::from_millis(rng.u64(1..400))).await;
        let at = rng.usize(..devices);
        let change = match rack.id(at) {
            Some(id) if rng.bool() && !(corrupts && at == 1) => SetChange::Remove(id),
            _ if rng.u8(..5) == 0 => SetChange::History(rng.u32(..3)),
            _ => SetChange::Add(at.to_string()),
        };
        drop(clients.on_operator(&mut rng, async |store| store.configure(change).await).await);
    }
}
