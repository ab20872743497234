//! The worst day: damage, devices that were given up, and members that are too small.

use std::time::Duration;

use hsm_core::{Policy, RecordKey};
use tokio::time::sleep;

use super::{
    members::{change, formed, lost, standings},
    rack::{Damage, Plug, Rack, path, read, rest, secret},
};
use crate::{Advice, Binding, Error, SetChange, SetRefusal, Staleness, Standing, Store};

fn db() -> RecordKey {
    path("db").into()
}

fn plug(rack: &Rack, devices: &[usize], plug: Plug) {
    devices.iter().for_each(|at| rack.plug(*at, plug));
}

async fn losses(store: &Store) -> u32 {
    store.report().await.unwrap().set.unwrap().losses
}

/// The advice, once the set has done what it can by itself.
async fn advice(store: &Store) -> Vec<Advice> {
    sleep(Duration::from_secs(5)).await;
    store.advice().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_record_that_one_device_has_lost_is_served_and_repaired_whatever_is_left_of_it() {
    let key = db();
    for damage in [Damage::Corrupt(&key), Damage::Nameless(Some(&key)), Damage::Traceless(&key)] {
        for members in [2, 3, 5] {
            let (rack, _) = formed(members, members).await;
            rack.shelf().reopen(0, Some(damage));
            let store = rack.store(0..members).await;
            assert_eq!(read(&store, "db").await, Ok(Some("old".into())));
            assert_eq!(advice(&store).await, []);
            assert!(rack.record(0, "db").is_some_and(|it| it.secret().is_some()));
            assert!(!rack.is_in_doubt(0));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn under_any_the_loss_of_an_only_copy_is_not_covered_up_with_an_older_one() {
    let (rack, store) = formed(2, 2).await;
    change(&store, SetChange::Policy(Policy::Any)).await;
    rack.plug(1, Plug::Out);
    store.put(&path("db"), secret("new")).await.unwrap();
    drop(store);
    rack.shelf().reopen(0, Some(Damage::Corrupt(&db())));
    rack.plug(1, Plug::In);
    let store = rack.store(0..2).await;
    assert_eq!(advice(&store).await, [Advice::AcceptLoss(vec!["0".into()])]);
    change(&store, SetChange::AcceptLoss).await;
    assert_eq!(read(&store, "db").await, Ok(Some("old".into())));
}

#[tokio::test(start_paused = true)]
async fn a_device_in_doubt_proves_no_absence_while_the_others_are_away() {
    let (rack, _) = formed(2, 2).await;
    rack.shelf().reopen(0, Some(Damage::Nameless(Some(&db()))));
    rack.plug(1, Plug::Out);
    let store = rack.store(0..2).await;
    assert_eq!(read(&store, "db").await, Err(Error::Unreadable(path("db"))));
    assert_eq!(advice(&store).await, [Advice::GiveUp([rack.id(1).unwrap()].into())]);
    assert_eq!(
        store.configure(SetChange::AcceptLoss).await,
        Err(SetRefusal::MembersAway([rack.id(1).unwrap()].into()).into())
    );
    assert!(rack.is_in_doubt(0));
}

#[tokio::test(start_paused = true)]
async fn a_loss_that_nobody_can_rule_out_lasts_until_it_is_accepted() {
    for (members, damaged) in [(1, 1), (2, 2), (3, 2), (3, 3)] {
        let (rack, store) = formed(members, members).await;
        store.put(&path("other"), secret("kept")).await.unwrap();
        rest(&store).await;
        drop(store);
        (0..damaged).for_each(|at| rack.shelf().reopen(at, Some(Damage::Nameless(Some(&db())))));
        let (before, store) = (rack.writes(), rack.store(0..members).await);
        assert_eq!(read(&store, "db").await, Err(Error::Unreadable(path("db"))));
        assert_eq!(read(&store, "other").await, Ok(Some("kept".into())));
        let names = (0..damaged).map(|at| at.to_string()).collect();
        assert_eq!(advice(&store).await, [Advice::AcceptLoss(names)]);
        assert_eq!(rack.writes(), before, "a doubt that must last costs no write");

        change(&store, SetChange::AcceptLoss).await;
        let store = rack.store(0..members).await;
        let last_copy = (damaged < members).then(|| "old".into());
        assert_eq!(read(&store, "db").await, Ok(last_copy));
        assert_eq!(losses(&store).await, 1);
        assert!(store.list_with("", Staleness::Refuse).await.is_ok());
        assert_eq!(advice(&store).await, []);
    }
}

#[tokio::test(start_paused = true)]
async fn ghosts_of_the_first_release_leave_no_lasting_doubt() {
    for members in [1, 2, 3] {
        let (rack, _) = formed(members, members).await;
        (0..members).for_each(|at| rack.shelf().reopen(at, Some(Damage::InheritedGhost)));
        let store = rack.store(0..members).await;
        assert_eq!(advice(&store).await, []);
        assert_eq!(read(&store, "never").await, Ok(None));
        assert_eq!(read(&store, "db").await, Ok(Some("old".into())));
    }
}

#[tokio::test(start_paused = true)]
async fn devices_that_were_given_up_never_pass_for_the_set() {
    let (rack, _) = formed(3, 3).await;
    plug(&rack, &[0, 1], Plug::Out);
    let store = rack.installation(0..3).await;
    change(&store, lost(&rack, &[0, 1])).await;
    store.put(&path("db"), secret("new")).await.unwrap();
    plug(&rack, &[0, 1], Plug::In);
    rack.plug(2, Plug::Out);

    // The same operator with a new list of devices, and its successor.
    store.replace_devices((0..2).map(|at| rack.device(at))).await.unwrap();
    for store in [store, rack.installation(0..3).await] {
        assert_eq!(read(&store, "db").await, Err(Error::GivenUp("0".into())));
        assert_eq!(store.put(&path("db"), secret("lost")).await, Err(Error::GivenUp("0".into())));
        assert_eq!(advice(&store).await, [Advice::Salvage(vec!["0".into(), "1".into()])]);
    }
    rack.plug(2, Plug::In);
    assert_eq!(read(&rack.installation(0..3).await, "db").await, Ok(Some("new".into())));
}

#[tokio::test(start_paused = true)]
async fn a_new_installation_can_go_on_from_one_survivor_while_it_hears_of_its_own_note() {
    let (rack, _) = formed(3, 3).await;
    plug(&rack, &[0, 1], Plug::Out);
    let store = rack.installation(0..3).await;
    let echo = async {
        while rack.shelf().binding.is_none() {
            sleep(Duration::from_millis(1)).await;
        }
        let binding = rack.shelf().binding.clone().unwrap();
        store.follow(binding).await
    };
    assert_eq!(tokio::join!(store.configure(lost(&rack, &[0, 1])), echo), (Ok(()), Ok(())));
}

#[tokio::test(start_paused = true)]
async fn no_device_hears_of_a_loss_that_the_installation_cannot_note() {
    let (rack, _) = formed(3, 3).await;
    plug(&rack, &[0, 1], Plug::Out);
    let store = rack.builder(0..3).bound(None, async |_| Err("the disk is full")).start().await;
    let before = rack.record(2, "");
    assert_eq!(store.configure(lost(&rack, &[0, 1])).await, Err(Error::OutcomeUnknown));
    assert_eq!(rack.record(2, ""), before);
    let error = store.report().await.unwrap().devices[2].error.clone().unwrap();
    assert!(error.to_string().contains("the disk is full"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn without_a_quorum_nobody_is_given_up_while_another_member_is_away() {
    for policy in [Policy::Majority, Policy::Any] {
        let (rack, store) = formed(5, 5).await;
        change(&store, SetChange::Policy(policy)).await;
        plug(&rack, &[3, 4], Plug::Out);
        store.put(&path("db"), secret("new")).await.unwrap();
        rest(&store).await;
        drop(store);
        plug(&rack, &[0, 1, 2], Plug::Out);
        plug(&rack, &[3, 4], Plug::In);
        let store = rack.store(0..5).await;
        let away = SetRefusal::MembersAway([rack.id(2).unwrap()].into());
        assert_eq!(store.configure(lost(&rack, &[0, 1])).await, Err(away.into()));
        rack.plug(2, Plug::In);
        change(&store, lost(&rack, &[0, 1])).await;
        assert_eq!(read(&store, "db").await, Ok(Some("new".into())));
    }
}

#[tokio::test(start_paused = true)]
async fn nor_while_a_member_is_away_that_the_survivor_has_never_heard_of() {
    let (rack, _) = formed(3, 4).await;
    rack.plug(2, Plug::Out);
    let store = rack.installation(0..4).await;
    change(&store, SetChange::Add("3".into())).await;
    store.put(&path("db"), secret("new")).await.unwrap();
    drop(store);
    plug(&rack, &[0, 1, 3], Plug::Out);
    rack.plug(2, Plug::In);
    let store = rack.installation(0..4).await;
    let away = SetRefusal::MembersAway([rack.id(3).unwrap()].into());
    assert_eq!(store.configure(lost(&rack, &[0, 1])).await, Err(away.into()));
    rack.plug(3, Plug::In);
    change(&store, lost(&rack, &[0, 1])).await;
    assert_eq!(read(&store, "db").await, Ok(Some("new".into())));
}

#[tokio::test(start_paused = true)]
async fn giving_up_counts_as_a_loss_only_where_a_write_may_be_gone() {
    for (members, gone, count) in [(2, &[0][..], 0), (3, &[0], 0), (3, &[0, 1], 1)] {
        let (rack, store) = formed(members, members).await;
        plug(&rack, gone, Plug::Out);
        change(&store, lost(&rack, gone)).await;
        assert_eq!(losses(&store).await, count);
    }
}

#[tokio::test(start_paused = true)]
async fn the_installation_knows_a_member_that_is_away_by_its_name_and_its_format() {
    let (rack, _) = formed(3, 3).await;
    rest(&rack.installation(0..3).await).await;
    let binding = rack.shelf().binding.clone().unwrap();
    assert_eq!(Binding::from_text(binding.set, &binding.devices_as_text()), Some(binding));
    rack.plug(2, Plug::Out);
    let store = rack.installation(0..2).await;
    assert_eq!(store.report().await.unwrap().last_members[&rack.id(2).unwrap()].name, "2");
    store.begin_restore("id").await.unwrap();
}

/// Device 2 is too small for the 20 secrets that it has missed, and device 1 has been given up.
async fn crowded() -> (Rack, Store) {
    let (rack, store) = formed(3, 4).await;
    rack.shelf().sticks[2].object_bytes = 500.try_into().unwrap();
    rack.limit(2, 12, 0);
    rack.plug(2, Plug::Out);
    for number in 0..20 {
        store.put(&path(&format!("app-{number}")), secret("v")).await.unwrap();
    }
    rack.plug(2, Plug::In);
    assert!(matches!(advice(&store).await[..], [Advice::Replace { objects: 12, .. }]));
    let too_small = SetRefusal::TooSmall(rack.id(2).unwrap());
    assert_eq!(
        store.configure(SetChange::Remove(rack.id(1).unwrap())).await,
        Err(too_small.into())
    );

    rack.plug(1, Plug::Out);
    store.configure(lost(&rack, &[1])).await.unwrap();
    assert!(matches!(&advice(&store).await[..], [Advice::Replace { device, .. }] if device == "2"));
    let (before, store) = (rack.writes(), rack.store(0..4).await);
    sleep(Duration::from_secs(5)).await;
    assert_eq!(rack.writes(), before, "a change that is stuck costs a restart no write");
    (rack, store)
}

async fn count(store: &Store) -> usize {
    rest(store).await;
    assert_eq!(advice(store).await, []);
    store.list_with("app", Staleness::Refuse).await.unwrap().paths.len()
}

#[tokio::test(start_paused = true)]
async fn a_change_that_a_small_member_holds_up_ends_once_a_larger_device_replaces_it() {
    let (rack, store) = crowded().await;
    store.configure(SetChange::Add("3".into())).await.unwrap();
    store.until_stable().await.unwrap();
    assert_eq!(standings(&store).await[2..], [Standing::Member; 2]);
    store.configure(SetChange::Remove(rack.id(2).unwrap())).await.unwrap();
    assert_eq!(count(&store).await, 20);
}

#[tokio::test(start_paused = true)]
async fn it_also_ends_once_that_member_is_removed() {
    let (rack, store) = crowded().await;
    store.configure(SetChange::Remove(rack.id(2).unwrap())).await.unwrap();
    assert_eq!(count(&store).await, 20);
}

#[tokio::test(start_paused = true)]
async fn it_also_ends_once_enough_is_deleted() {
    let (_, store) = crowded().await;
    for number in (5..20).rev() {
        store.delete(&path(&format!("app-{number}"))).await.unwrap();
    }
    assert_eq!(count(&store).await, 5);
}
