//! The life of a set.

use std::time::Duration;

use hsm_core::{Blindspots, DeviceState, Ledger, Policy, SessionId};
use tokio::time::sleep;

use super::rack::{DAY, Plug, Rack, path, read, rest, secret};
use crate::{Error, SetChange, SetRefusal, Staleness, Standing, Store};

/// A set of the first `members` devices in which `db` holds `old`, and an operator for all.
pub(super) async fn formed(members: usize, devices: usize) -> (Rack, Store) {
    let rack = Rack::new(devices, 1);
    let founder = rack.store(0..members).await;
    founder.put(&path("db"), secret("old")).await.unwrap();
    rest(&founder).await;
    let store = rack.store(0..devices).await;
    (rack, store)
}

pub(super) async fn change(store: &Store, change: SetChange) {
    store.configure(change).await.unwrap();
    rest(store).await;
}

pub(super) async fn standings(store: &Store) -> Vec<Standing> {
    store.report().await.unwrap().devices.iter().map(|device| device.standing).collect()
}

pub(super) fn lost(rack: &Rack, devices: &[usize]) -> SetChange {
    SetChange::RemoveLost(devices.iter().map(|at| rack.id(*at).unwrap()).collect())
}

fn cannot_join(result: Result<(), Error>) -> Option<Standing> {
    let Err(Error::Set(SetRefusal::CannotJoin { standing, .. })) = result else { return None };
    Some(standing)
}

#[tokio::test(start_paused = true)]
async fn a_set_forms_only_when_every_device_answers_and_is_blank() {
    let rack = Rack::new(3, 1);
    rack.plug(2, Plug::Out);
    let store = rack.store(0..3).await;
    assert!(
        matches!(read(&store, "db").await, Err(Error::NotBlank { device, .. }) if device == "2")
    );
    assert!(matches!(store.put(&path("db"), secret("v")).await, Err(Error::NotBlank { .. })));
    rack.plug(2, Plug::In);
    assert_eq!(store.configure(SetChange::Add("2".into())).await, Err(SetRefusal::Unformed.into()));
    let twice = rack.store([0, 1, 0]).await.put(&path("db"), secret("v")).await;
    assert_eq!(twice, Err(Error::SameDevice("0".into())));
    assert_eq!(rack.writes(), [0, 0, 0]);
    store.put(&path("db"), secret("v")).await.unwrap();
    assert_eq!(standings(&store).await, [Standing::Member; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_device_gets_nothing_until_it_is_approved_and_can_then_replace_every_founder() {
    let (rack, store) = formed(1, 4).await;
    store.put(&path("db"), secret("new")).await.unwrap();
    rest(&store).await;
    assert_eq!(rack.writes()[1..], [0, 0, 0]);
    for at in 1..4 {
        change(&store, SetChange::Add(at.to_string())).await;
    }
    change(&store, SetChange::Remove(rack.id(0).unwrap())).await;
    assert_eq!(
        standings(&store).await,
        [Standing::Removed, Standing::Member, Standing::Member, Standing::Member]
    );

    let before = rack.writes()[0];
    store.put(&path("later"), secret("v")).await.unwrap();
    rest(&store).await;
    assert!(
        rack.writes()[0] == before && rack.record(0, "db").is_some(),
        "it is neither fed nor erased"
    );
    assert_eq!(read(&rack.store(2..4).await, "db").await, Ok(Some("new".into())));
}

#[tokio::test(start_paused = true)]
async fn a_removed_device_that_joins_again_brings_back_nothing_deleted() {
    let (rack, store) = formed(2, 2).await;
    change(&store, SetChange::Remove(rack.id(1).unwrap())).await;
    assert_eq!(
        store.configure(SetChange::Remove(rack.id(0).unwrap())).await,
        Err(SetRefusal::LastMember.into())
    );
    store.delete(&path("db")).await.unwrap();
    rack.shelf().leap += 2 * DAY;
    sleep(Duration::from_secs(120)).await;
    assert!(rack.record(0, "db").is_none() && rack.record(1, "db").is_some());

    change(&store, SetChange::Add("1".into())).await;
    assert_eq!(read(&rack.store(1..2).await, "db").await.ok().flatten(), None);
    assert_eq!(read(&store, "db").await, Ok(None));
}

#[tokio::test(start_paused = true)]
async fn a_device_that_is_too_small_never_votes_and_can_be_withdrawn() {
    let (rack, store) = formed(3, 4).await;
    for number in 0..20 {
        store.put(&path(&format!("app-{number}")), secret("v")).await.unwrap();
    }
    rack.limit(3, 12, 0);
    store.configure(SetChange::Add("3".into())).await.unwrap();
    store.delete(&path("db")).await.unwrap();
    sleep(Duration::from_secs(120)).await;
    assert_eq!(standings(&store).await[3], Standing::Joining);
    assert!(rack.record(0, "db").is_some(), "nothing is purged while a device is filled");
    assert_eq!(
        store.configure(SetChange::Policy(Policy::Any)).await,
        Err(SetRefusal::Changing.into())
    );
    store.put(&path("more"), secret("v")).await.unwrap();
    change(&store, SetChange::Remove(rack.id(3).unwrap())).await;
    assert_eq!(store.report().await.unwrap().set.unwrap().voters.members.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_minority_goes_on_once_the_rest_are_given_up_and_keeps_its_newest_copies() {
    let (rack, store) = formed(4, 5).await;
    rack.plug(0, Plug::Out);
    store.put(&path("db"), secret("new")).await.unwrap();
    store.put(&path("only-on-1"), secret("new")).await.unwrap();
    drop(store);
    for (at, plug) in [(2, Plug::Out), (3, Plug::Out), (0, Plug::In)] {
        rack.plug(at, plug);
    }
    let store = rack.store(0..5).await;
    assert!(matches!(store.put(&path("db"), secret("refused")).await, Err(Error::NoQuorum { .. })));
    assert!(matches!(
        store.configure(SetChange::Remove(rack.id(2).unwrap())).await,
        Err(Error::NoQuorum { .. })
    ));
    assert!(matches!(
        store.configure(lost(&rack, &[1, 2])).await,
        Err(Error::Set(SetRefusal::NotLost(_)))
    ));
    change(&store, lost(&rack, &[2, 3])).await;
    for name in ["db", "only-on-1"] {
        assert_eq!(rack.record(0, name), rack.record(1, name));
        assert_eq!(read(&store, name).await, Ok(Some("new".into())));
    }
    change(&store, SetChange::Add("4".into())).await;

    // A lost device may hold writes that the set lacks, so it is neither heard nor overwritten.
    let before = rack.writes();
    [2, 3].into_iter().for_each(|at| rack.plug(at, Plug::In));
    let store = rack.store(0..5).await;
    assert_eq!(standings(&store).await[2..4], [Standing::Lost; 2]);
    assert_eq!(
        cannot_join(store.configure(SetChange::Add("2".into())).await),
        Some(Standing::Lost)
    );
    store.put(&path("db"), secret("newest")).await.unwrap();
    assert_eq!(rack.writes()[2..4], before[2..4]);
}

#[tokio::test(start_paused = true)]
async fn one_survivor_of_three_is_enough() {
    let (rack, store) = formed(3, 3).await;
    [1, 2].into_iter().for_each(|at| rack.plug(at, Plug::Out));
    assert!(matches!(store.configure(lost(&rack, &[1])).await, Err(Error::NoQuorum { .. })));
    change(&store, lost(&rack, &[1, 2])).await;
    change(&store, lost(&rack, &[1, 2])).await;
    assert_eq!(read(&store, "db").await, Ok(Some("old".into())));
    store.put(&path("db"), secret("new")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn strangers_and_damaged_devices_neither_vote_nor_get_written() {
    let (rack, store) = formed(3, 4).await;
    rack.store(3..4).await.put(&path("db"), secret("a stranger's")).await.unwrap();
    assert_eq!(read(&rack.store(0..4).await, "db").await, Err(Error::SeveralSets));
    rack.shelf().sticks[0].ledger =
        Ledger::new(SessionId::random(), DeviceState::Damaged, [], Blindspots::All);

    let before = rack.writes();
    store.put(&path("db"), secret("new")).await.unwrap();
    rest(&store).await;
    assert_eq!(
        standings(&store).await,
        [Standing::Damaged, Standing::Member, Standing::Member, Standing::Stranger]
    );
    assert_eq!(
        cannot_join(store.configure(SetChange::Add("0".into())).await),
        Some(Standing::Damaged)
    );
    assert_eq!(
        cannot_join(store.configure(SetChange::Add("3".into())).await),
        Some(Standing::Stranger)
    );
    assert_eq!([rack.writes()[0], rack.writes()[3]], [before[0], before[3]]);
    rack.plug(1, Plug::Out);
    assert!(matches!(read(&store, "db").await, Err(Error::NoQuorum { present: 1, .. })));
}

#[tokio::test(start_paused = true)]
async fn two_devices_with_one_id_count_once_and_are_both_kept_current() {
    let (rack, store) = formed(3, 4).await;
    let clone = rack.shelf().sticks[0].clone();
    store.put(&path("db"), secret("new")).await.unwrap();
    rest(&store).await;
    rack.shelf().sticks[3] = clone;
    rack.shelf().restart(3, None);
    rest(&store).await;
    assert_eq!(rack.record(3, "db"), rack.record(1, "db"));
    assert!(store.report().await.unwrap().devices[3].twin);

    [1, 2].into_iter().for_each(|at| rack.plug(at, Plug::Out));
    for store in [store, rack.store([0, 0]).await] {
        assert!(matches!(read(&store, "db").await, Err(Error::NoQuorum { present: 1, .. })));
        assert!(matches!(store.delete(&path("db")).await, Err(Error::NoQuorum { .. })));
    }
}

#[tokio::test(start_paused = true)]
async fn a_set_of_two_reads_from_one_device_but_writes_to_both() {
    let (rack, _) = formed(2, 2).await;
    rack.plug(0, Plug::Out);
    let store = rack.store(0..2).await;
    assert!(store.get(&path("db")).await.is_ok_and(|found| found.stale));
    assert!(matches!(
        store.get_with(&path("db"), Staleness::Refuse).await,
        Err(Error::NoQuorum { .. })
    ));
    assert_eq!(
        read(&store, "never").await,
        Ok(None),
        "each write is on both, so one proves an absence"
    );
    assert!(matches!(store.delete(&path("db")).await, Err(Error::NoQuorum { .. })));
}

#[tokio::test(start_paused = true)]
async fn under_any_one_device_takes_writes_and_the_latest_wins() {
    let (rack, store) = formed(3, 3).await;
    change(&store, SetChange::Policy(Policy::Any)).await;
    drop(store);
    for (alone, value) in [(0, "earlier"), (1, "later")] {
        (0..3).for_each(|at| rack.plug(at, if at == alone { Plug::In } else { Plug::Out }));
        sleep(Duration::from_secs(10)).await;
        let store = rack.store(0..3).await;
        store.put(&path("db"), secret(value)).await.unwrap();
        store.put(&path(value), secret(value)).await.unwrap();
        assert!(store.get(&path("db")).await.unwrap().stale);
        assert!(matches!(read(&store, "never").await, Err(Error::NoQuorum { .. })));
        let changed = store.configure(SetChange::Policy(Policy::Majority)).await;
        assert!(matches!(changed, Err(Error::NoQuorum { .. })), "{changed:?}");
    }
    (0..3).for_each(|at| rack.plug(at, Plug::In));
    change(&rack.store(0..3).await, SetChange::Policy(Policy::Majority)).await;
    let store = rack.store(1..3).await;
    assert_eq!(read(&store, "db").await, Ok(Some("later".into())));
    assert_eq!(store.list("").await.unwrap().paths, ["db", "earlier", "later"].map(path));
}
