//! Catching up, purging, running out of room, and what all that costs.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::join_all};
use hsm_core::{MemoryClient, MockHsmClient, RecordKey};
use tokio::time::{Instant, sleep};

use super::rack::{DAY, Plug, Rack, path, read, rest, secret};
use crate::{Error, Event, Staleness, Store};

async fn three_with(paths: &[&str]) -> (Rack, Store) {
    let rack = Rack::new(3, 1);
    let store = rack.store(0..3).await;
    for name in paths {
        store.put(&path(name), secret("old")).await.unwrap();
    }
    rest(&store).await;
    (rack, store)
}

#[tokio::test(start_paused = true)]
async fn a_dead_or_hung_device_costs_no_waiting() {
    for plug in [Plug::Out, Plug::Hung] {
        let (rack, store) = three_with(&["db"]).await;
        rack.plug(0, plug);
        for round in 0..200 {
            // The clock is simulated: it moves only by the network's few milliseconds, or a deadline.
            let began = Instant::now();
            store.put(&path(&format!("new-{round}")), secret("new")).await.unwrap();
            assert_eq!(read(&store, "db").await, Ok(Some("old".into())));
            assert!(began.elapsed() < Duration::from_millis(100));
        }
        rack.plug(0, Plug::In);
        rest(&store).await;
        assert!(rack.record(0, "new-199").is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn catching_up_sends_only_what_was_missed_even_after_a_restart() {
    let names: Vec<_> = (0..300).map(|number| format!("app-{number}")).collect();
    let (rack, store) = three_with(&names.iter().map(String::as_str).collect::<Vec<_>>()).await;
    rack.plug(2, Plug::Out);
    for name in names.iter().map(String::as_str).take(9).chain(["new"]) {
        store.put(&path(name), secret("new")).await.unwrap();
    }
    drop(store);
    let before = rack.writes();
    rack.plug(2, Plug::In);
    rest(&rack.store(0..3).await).await;
    // The one write on each is the new owner's promise.
    assert_eq!(rack.writes(), [before[0] + 1, before[1] + 1, before[2] + 1 + 10]);
}

#[tokio::test(start_paused = true)]
async fn idling_restarting_and_writing_the_same_write_nothing() {
    let (rack, store) = three_with(&["db"]).await;
    let before = rack.writes();
    assert!(!store.put(&path("db"), secret("old")).await.unwrap().changed);
    drop(store);
    (0..3).for_each(|at| rack.shelf().restart(at, None));
    let store = rack.store(0..3).await;
    assert!(!store.put(&path("db"), secret("old")).await.unwrap().changed);
    assert!(!store.delete(&path("absent")).await.unwrap().changed);
    sleep(Duration::from_secs(600)).await;
    assert_eq!(rack.writes(), before);
}

#[tokio::test(start_paused = true)]
async fn writing_the_old_value_again_buries_a_write_of_unknown_outcome() {
    let (rack, store) = three_with(&["db"]).await;
    let revision = store.get(&path("db")).await.unwrap().secret.unwrap().revision;
    [1, 2].into_iter().for_each(|at| rack.plug(at, Plug::Worn));
    assert_eq!(store.put(&path("db"), secret("unwanted")).await, Err(Error::OutcomeUnknown));
    sleep(Duration::from_millis(100)).await;
    let refused = store.delete(&path("other")).await.unwrap_err().to_string();
    assert!(refused.contains("worn out"), "{refused}");
    drop(store);

    [(0, Plug::Out), (1, Plug::In), (2, Plug::In)]
        .into_iter()
        .for_each(|(at, plug)| rack.plug(at, plug));
    let written = rack.store(0..3).await.put(&path("db"), secret("old")).await.unwrap();
    assert_eq!((written.changed, written.secret.unwrap().revision), (false, revision));
    [(0, Plug::In), (1, Plug::Out)].into_iter().for_each(|(at, plug)| rack.plug(at, plug));
    assert_eq!(read(&rack.store(0..3).await, "db").await, Ok(Some("old".into())));
}

#[tokio::test(start_paused = true)]
async fn a_tombstone_goes_after_a_day_but_only_once_every_member_has_it() {
    let (rack, store) = three_with(&["db"]).await;
    rack.plug(2, Plug::Out);
    store.delete(&path("db")).await.unwrap();
    rack.shelf().leap += 2 * DAY;
    sleep(Duration::from_secs(120)).await;
    assert!(rack.record(0, "db").unwrap().deleted_at_ms().is_some());
    rack.plug(2, Plug::In);
    rest(&store).await;
    assert!((0..3).all(|at| rack.record(at, "db").is_none()));

    let first = store.put(&path("db"), secret("new")).await.unwrap().secret.unwrap();
    store.delete(&path("db")).await.unwrap();
    sleep(Duration::from_secs(120)).await;
    assert!((0..3).all(|at| rack.record(at, "db").is_some()), "it is too young to go");
    let second = store.put(&path("db"), secret("new")).await.unwrap().secret.unwrap();
    assert!(second.version == 2 && second.revision != first.revision);
}

#[tokio::test(start_paused = true)]
async fn writes_at_once_never_overfill_the_smallest_member() {
    let (rack, store) = three_with(&["db"]).await;
    rack.limit(1, 20, 0);
    rest(&store).await;
    let paths: Vec<_> = (0..40).map(|number| path(&format!("app-{number}"))).collect();
    let results = join_all(paths.iter().map(|path| store.put(path, secret("v")))).await;
    rest(&store).await;
    assert!(results.iter().filter(|result| result.is_ok()).count() >= 10);
    for (path, result) in paths.iter().zip(results) {
        assert!((0..3).all(|at| rack.record(at, path.as_str()).is_some() == result.is_ok()));
        assert!(
            result.is_ok() || matches!(&result, Err(Error::NoRoom { device, .. }) if device == "1")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_corrupt_copy_is_mended_and_two_are_an_error_with_a_way_out() {
    let (rack, store) = three_with(&["db", "other"]).await;
    let key = RecordKey::from(path("db"));
    rack.shelf().restart(0, Some(&key));
    rest(&store).await;
    assert_eq!(rack.record(0, "db"), rack.record(1, "db"));

    [0, 1].into_iter().for_each(|at| rack.shelf().restart(at, Some(&key)));
    assert_eq!(read(&store, "db").await, Err(Error::Unreadable(path("db"))));
    assert_eq!(store.list("").await, Err(Error::Unreadable(path("db"))));
    assert_eq!(read(&store, "other").await, Ok(Some("old".into())));
    assert_eq!(store.report().await.unwrap().devices[0].unreadable, Some(1));
    let last_copy = store.get_with(&path("db"), Staleness::Accept).await.unwrap();
    assert!(last_copy.stale);
    store.put(&path("db"), last_copy.secret.unwrap().secret.clone()).await.unwrap();
    assert_eq!(read(&store, "db").await, Ok(Some("old".into())));

    [0, 1, 2].into_iter().for_each(|at| rack.shelf().restart(at, Some(&key)));
    sleep(Duration::from_secs(2)).await;
    assert_eq!(store.list("").await, Err(Error::Unlistable));
}

#[tokio::test(start_paused = true)]
async fn a_stale_read_is_marked_and_is_never_an_absence() {
    let (rack, store) = three_with(&["db", "deleted"]).await;
    store.delete(&path("deleted")).await.unwrap();
    rest(&store).await;
    [0, 1].into_iter().for_each(|at| rack.plug(at, Plug::Out));
    let stale = async |name| store.get_with(&path(name), Staleness::Accept).await;
    assert!(matches!(read(&store, "db").await, Err(Error::NoQuorum { present: 1, needed: 2, .. })));
    assert!(stale("db").await.is_ok_and(|found| found.stale && found.secret.is_some()));
    for absent in ["deleted", "never"] {
        assert!(matches!(stale(absent).await, Err(Error::NoQuorum { .. })));
    }
    let listing = store.list_with("", Staleness::Accept).await.unwrap();
    assert_eq!((listing.paths, listing.stale), (vec![path("db")], true));

    rack.plug(2, Plug::Out);
    assert_eq!(stale("db").await, Err(Error::NoDevices));
    let memory = store.when(|mirror| Some(format!("{mirror:?}"))).await.unwrap();
    assert!(!memory.contains("SecretPath"), "with no device left, nothing may be remembered");
}

#[tokio::test(start_paused = true)]
async fn a_device_that_fails_every_change_is_not_worn_down() {
    let (rack, store) = three_with(&["db"]).await;
    rack.plug(0, Plug::Worn);
    let before = rack.writes()[0];
    store.put(&path("db"), secret("new")).await.unwrap();
    sleep(Duration::from_secs(600)).await;
    assert!((2..20).contains(&(rack.writes()[0] - before)));
    assert!(store.report().await.unwrap().devices[0].error.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_watch_is_filtered_and_sees_a_rivals_writes() {
    let (rack, store) = three_with(&["app/a", "other"]).await;
    let mut events = store.watch("app/");
    store.put(&path("other"), secret("new")).await.unwrap();
    store.put(&path("app/a"), secret("old")).await.unwrap();
    store.put(&path("app/b"), secret("new")).await.unwrap();
    assert_eq!(events.next().await, Some(Event::Written(path("app/b"))));
    rest(&store).await;
    rack.store(0..3).await.delete(&path("app/a")).await.unwrap();
    assert_eq!(events.next().await, Some(Event::Deleted(path("app/a"))));
    rest(&store).await;
    assert_eq!(events.next().now_or_never(), None);

    for round in 0..1100 {
        store.put(&path("app/b"), secret(&round.to_string())).await.unwrap();
    }
    assert_eq!(events.next().await, Some(Event::Resync), "a watcher that fell behind must be told");
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_panics_is_one_failed_device() {
    let mut broken = MockHsmClient::new();
    broken.expect_inventory().returning(|_| panic!("a bug in a backend"));
    let store = Store::builder()
        .device("broken", Arc::new(broken))
        .device("sound", Arc::new(MemoryClient::new()));
    let store = store.start().await;
    let present: Vec<_> =
        store.report().await.unwrap().devices.iter().map(|it| it.present).collect();
    assert_eq!(present, [false, true]);
    assert!(
        matches!(read(&store, "db").await, Err(Error::NotBlank { device, .. }) if device == "broken")
    );
}
