//! Random histories of the whole store under faults. Each is decided by its seed alone.

mod clients;
mod history;
mod nemesis;

use std::{panic::catch_unwind, sync::Arc, thread, time::Duration};

use hsm_testkit::setting;
use tokio::time::sleep;

use self::{
    clients::{Clients, PATHS},
    history::{Entry, failed_writes_stay_buried, is_linearizable},
    nemesis::Nemesis,
};
use super::rack::{Plug, Rack, path, rest, secret};

const HISTORIES: u64 = 1000;
const CLIENTS: usize = 3;
const REQUESTS_EACH: usize = 15;

#[test]
fn no_history_breaks_a_promise() {
    let (first, count) =
        (setting("HSM_SEED").unwrap_or(0), setting("HSM_HISTORIES").unwrap_or(HISTORIES));
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let share = |thread: usize| {
        let (mut answered, mut unknown) = (0, 0);
        for seed in (first..first + count).skip(thread).step_by(threads) {
            let Ok(history) = catch_unwind(|| simulate(seed)) else {
                panic!("replay it with: cargo xtask test mirror --seed {seed} --histories 1");
            };
            answered += history.iter().filter(|entry| !entry.unknown).count() as u64;
            unknown += history.iter().filter(|entry| entry.unknown).count() as u64;
        }
        (answered, unknown)
    };
    let (answered, unknown) = thread::scope(|scope| {
        let shares: Vec<_> =
            (0..threads).map(|thread| scope.spawn(move || share(thread))).collect();
        shares
            .into_iter()
            .map(|it| it.join().unwrap())
            .fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1))
    });
    println!("{count} histories: {answered} answers, {unknown} writes of unknown outcome");
    // A store that refuses everything, or faults that never bite, would prove nothing.
    assert!(count < 100 || answered > 20 * count && unknown > count / 4);
}

#[test]
fn a_seed_replays_its_history() {
    for seed in 0..10 {
        assert_eq!(simulate(seed), simulate(seed));
    }
    assert_ne!(simulate(0), simulate(1));
}

fn simulate(seed: u64) -> Vec<Entry> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let history = runtime.unwrap().block_on(run(seed));
    for path in 0..PATHS.len() {
        let entries = || {
            history
                .iter()
                .filter(|entry| entry.path == path)
                .map(|it| format!("{it:?}\n"))
                .collect::<String>()
        };
        assert!(is_linearizable(&history, path), "not linearizable:\n{}", entries());
    }
    assert!(failed_writes_stay_buried(&history), "a failed write has surfaced: {history:?}");
    history
}

async fn run(seed: u64) -> Vec<Entry> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let members = rng.choice([2, 3, 3, 3, 4, 5]).unwrap();
    let devices = members + rng.usize(0..=2);
    let rack = Rack::new(devices, rng.u64(..));
    if rng.bool() {
        // So little room that each tombstone is purged at once.
        (0..devices).for_each(|at| rack.limit(at, 1000, 900));
    }
    if devices > members || rng.bool() {
        rack.store(0..members).await.put(&path("first"), secret("")).await.unwrap();
    }

    let clients = Arc::new(Clients::new(&rack, devices, rng.usize(1..=2)).await);
    rack.shelf().unruliness = rng.choice([0, 5, 20, 50]).unwrap();
    let nemesis = Nemesis::start(&rack, &clients, rng.fork());
    let workers: Vec<_> = (0..CLIENTS)
        .map(|_| tokio::spawn(clients.clone().work(rng.fork(), REQUESTS_EACH)))
        .collect();
    for worker in workers {
        worker.await.unwrap();
    }
    drop(nemesis);

    // When the faults end, a new operator must serve every path, and mend every device.
    clients.kill_all();
    rack.shelf().unruliness = 0;
    (0..devices).for_each(|at| rack.plug(at, Plug::In));
    sleep(Duration::from_secs(15)).await;
    let store = rack.store(0..devices).await;
    clients.read_all(&store).await;
    if store.report().await.unwrap().set.is_some() {
        rest(&store).await;
    }
    drop(store);

    let writes = rack.writes();
    let store = rack.store(0..devices).await;
    clients.read_all(&store).await;
    sleep(Duration::from_secs(2)).await;
    assert_eq!(rack.writes(), writes, "a restart has written to a device");
    clients.history()
}
