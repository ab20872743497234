//! Random histories of the whole store under faults. Each is decided by its seed alone.

mod clients;
mod history;
mod nemesis;
mod plot;
mod recovery;

use std::{panic::catch_unwind, sync::Arc, thread, time::Duration};

use hsm_testkit::setting;
use tokio::time::sleep;

use self::{
    clients::{Clients, PATHS},
    history::{Entry, Trash, failed_writes_stay_buried, is_linearizable, no_value_is_invented},
    nemesis::Nemesis,
    plot::{Harm, Mend, Plot},
    recovery::{Recovery, recover},
};
use super::rack::{Plug, path};
use crate::Staleness;

const HISTORIES: u64 = 1000;
const CLIENTS: usize = 3;
const REQUESTS_EACH: usize = 15;
const NOT_LINEARIZABLE: &str = "not linearizable";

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

/// Long runs found these: a small member in doubt beside a joining one, an only copy on a device
/// that has lost the set's record, and the death of the only member while another joins.
#[test]
fn rare_histories_break_no_promise() {
    for seed in [28323, 41271, 73708] {
        play(Plot { undoes: false, ..Plot::new(seed) });
    }
}

/// A joining device that has room for every secret, but not for a tombstone.
#[test]
fn a_tombstone_holds_up_no_join() {
    for seed in [21894, 34258] {
        simulate(seed);
    }
}

#[test]
fn a_seed_replays_its_history() {
    for seed in 0..10 {
        assert_eq!(simulate(seed), simulate(seed));
    }
    assert_ne!(simulate(0), simulate(1));
}

/// Says what the first history that breaks a promise has to say, with this mend taken out.
fn first_flaw_without(mend: Mend) -> String {
    let broken = |seed| {
        let plot = Plot { without: Some(mend), ..Plot::new(seed) };
        catch_unwind(|| play(plot)).err()?.downcast::<String>().ok()
    };
    let suits = |seed: &u64| match mend {
        Mend::Doubt => Plot::new(*seed).damage != Harm::Nowhere,
        Mend::Binding => Plot::new(*seed).gives_up,
    };
    *(0..20 * HISTORIES).filter(suits).find_map(broken).expect("no history shows it")
}

#[test]
fn a_history_fails_if_a_device_hides_its_damage() {
    let flaw = first_flaw_without(Mend::Doubt);
    assert!(flaw.starts_with(NOT_LINEARIZABLE), "{flaw}");
}

#[test]
fn a_history_fails_if_the_installation_forgets_whom_it_gave_up() {
    let flaw = first_flaw_without(Mend::Binding);
    assert!(flaw.starts_with(NOT_LINEARIZABLE), "{flaw}");
}

fn simulate(seed: u64) -> Vec<Entry> {
    play(Plot::new(seed))
}

fn play(plot: Plot) -> Vec<Entry> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(run(plot))
}

fn check(plot: Plot, trash: Trash, history: &[Entry]) {
    assert!(no_value_is_invented(history), "a value that nobody wrote: {plot:?} {history:?}");
    if !plot.is_linearizable() {
        return;
    }
    for path in 0..PATHS.len() {
        let entries = || {
            history
                .iter()
                .filter(|entry| entry.path == path)
                .map(|it| format!("{it:?}\n"))
                .collect::<String>()
        };
        assert!(
            is_linearizable(history, path, trash),
            "{NOT_LINEARIZABLE}: {plot:?}\n{}",
            entries()
        );
    }
    assert!(failed_writes_stay_buried(history), "a failed write has surfaced: {history:?}");
}

async fn run(plot: Plot) -> Vec<Entry> {
    let mut rng = fastrand::Rng::with_seed(!plot.seed);
    let rack = plot.rack(&mut rng).await;
    let clients = Arc::new(Clients::new(&rack, plot).await);
    rack.shelf().unruliness = rng.choice([0, 5, 20, 50]).unwrap();
    let nemesis = Nemesis::start(&rack, &clients, plot, rng.fork());
    let workers: Vec<_> = (0..CLIENTS)
        .map(|_| tokio::spawn(clients.clone().work(rng.fork(), REQUESTS_EACH)))
        .collect();
    for worker in workers {
        worker.await.unwrap();
    }
    drop(nemesis);
    clients.kill_all();
    check(plot, plot.trash(&rack), &clients.history());

    // When the faults end, a new operator and its advice must lead back to a healthy set.
    rack.shelf().unruliness = 0;
    (0..plot.devices).for_each(|at| rack.plug(at, Plug::In));
    sleep(Duration::from_secs(15)).await;
    let Some(recovery) = recover(&rack, plot, &mut rng).await else { return clients.history() };
    let Recovery { store, devices, has_lost_nothing, deleted } = recovery;
    let before_the_loss = (!has_lost_nothing).then(|| clients.history());
    clients.read_all(&store).await;
    let listed = store.list_with("filler", Staleness::Refuse).await.unwrap().paths;
    for filler in clients.fillers().iter().map(|name| path(name)).filter(|_| has_lost_nothing) {
        assert_ne!(listed.contains(&filler), deleted.contains(&filler), "{filler}: {plot:?}");
    }
    drop(store);

    let writes = rack.writes();
    let store = plot.operator(&rack, devices).await;
    clients.read_all(&store).await;
    sleep(Duration::from_secs(2)).await;
    assert_eq!(rack.writes(), writes, "a restart has written to a device: {plot:?}");
    let history = before_the_loss.unwrap_or_else(|| clients.history());
    check(plot, plot.trash(&rack), &history);
    history
}
