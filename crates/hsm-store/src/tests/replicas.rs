//! Replicas that stand by, and devices that come and go.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use futures::{StreamExt, future::join_all};

use super::rack::{Plug, Rack, path, read, rest, secret};
use crate::{Error, Event, SetChange, Store};

async fn replica(rack: &Rack, is_owner: bool) -> (Store, Arc<AtomicBool>) {
    let switch = Arc::new(AtomicBool::new(is_owner));
    let asked = switch.clone();
    (rack.builder(0..3).owner_while(move || asked.load(Ordering::Relaxed)).start().await, switch)
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_stands_by_reads_but_neither_writes_nor_repairs() {
    let rack = Rack::new(3, 1);
    let (first, first_owns) = replica(&rack, true).await;
    let (second, second_owns) = replica(&rack, false).await;
    assert_eq!(second.put(&path("db"), secret("no")).await, Err(Error::NotOwner));
    first.put(&path("db"), secret("old")).await.unwrap();
    rest(&first).await;
    rack.plug(2, Plug::Out);
    first.put(&path("db"), secret("new")).await.unwrap();
    assert_eq!(read(&second, "db").await, Ok(Some("new".into())));

    first_owns.store(false, Ordering::Relaxed);
    let before = rack.writes();
    rack.plug(2, Plug::In);
    assert_eq!(first.put(&path("db"), secret("late")).await, Err(Error::NotOwner));
    tokio::time::sleep(std::time::Duration::from_secs(60)).await;
    rack.plug(0, Plug::Out);
    assert_eq!(read(&replica(&rack, false).await.0, "db").await, Err(Error::NotOwner));
    assert_eq!(rack.writes(), before);

    rack.plug(0, Plug::In);
    second_owns.store(true, Ordering::Relaxed);
    rest(&second).await;
    assert_eq!(rack.record(2, "db"), rack.record(1, "db"));
    assert_eq!(read(&first, "db").await, Ok(Some("new".into())));
}

#[tokio::test(start_paused = true)]
async fn devices_come_and_go_without_failing_a_request() {
    let rack = Rack::new(4, 1);
    let store = rack.store([]).await;
    assert_eq!(read(&store, "db").await, Err(Error::NoDevices));
    let mut events = store.watch("");
    store.replace_devices((0..3).map(|at| rack.device(at))).await.unwrap();
    assert_eq!(events.next().await, Some(Event::Resync));
    store.put(&path("db"), secret("kept")).await.unwrap();

    let paths: Vec<_> = (0..100).map(|number| path(&format!("app-{number}"))).collect();
    let writes = join_all(paths.iter().map(|path| store.put(path, secret("new"))));
    let (written, replaced) =
        tokio::join!(writes, store.replace_devices([3, 2, 1, 0].map(|at| rack.device(at))));
    assert!(replaced.is_ok() && written.iter().all(Result::is_ok));
    store.configure(SetChange::Add("3".into())).await.unwrap();
    rest(&store).await;
    assert!(rack.record(3, "app-99").is_some());

    // The set stays pinned, so a blank device is no empty store.
    store.replace_devices([Rack::new(1, 2).device(0)]).await.unwrap();
    assert!(matches!(read(&store, "db").await, Err(Error::SetMissing(_))));
}
