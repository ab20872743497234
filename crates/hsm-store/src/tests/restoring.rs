//! The mark of a restore, and the gate that keeps older releases from dropping it.

use futures::StreamExt;
use hsm_core::{RecordFormat, Versioned};

use super::{
    members::{formed, standings},
    rack::{Plug, Rack, path, read, rest, secret},
};
use crate::{
    Advice, Condition, Edit, Error, Event, SetChange, SetRefusal, Staleness, Standing, Store,
};

async fn import(store: &Store, name: &str) {
    let saved = Edit::Import(Versioned::imported(secret("saved"), 7, 1).into());
    store.write(&path(name), saved, Condition::Absent).await.unwrap();
}

fn format_of(rack: &Rack, at: usize) -> u8 {
    rack.record(at, "").unwrap().encode()[0]
}

#[tokio::test(start_paused = true)]
async fn half_a_store_proves_no_absence_and_takes_only_imports_even_after_a_restart() {
    let (rack, store) = formed(3, 3).await;
    assert_eq!(store.begin_restore("first").await, Ok("first".into()));
    import(&store, "restored").await;
    drop(store);

    let store = rack.store(0..3).await;
    assert_eq!(read(&store, "restored").await, Ok(Some("saved".into())));
    assert_eq!(read(&store, "not-yet").await, Err(Error::Restoring));
    assert_eq!(store.put(&path("not-yet"), secret("generated")).await, Err(Error::Restoring));
    assert_eq!(store.delete(&path("db")).await, Err(Error::Restoring));
    assert_eq!(store.list_with("", Staleness::Refuse).await, Err(Error::Restoring));
    assert!(store.list("").await.unwrap().stale);
    assert_eq!(store.advice().await.unwrap(), [Advice::FinishRestore]);
    assert_eq!(store.begin_restore("second").await, Ok("first".into()));

    let mut events = store.watch("");
    store.end_restore().await.unwrap();
    assert_eq!(events.next().await, Some(Event::Resync));
    assert_eq!(read(&store, "not-yet").await, Ok(None));
    store.put(&path("not-yet"), secret("generated")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn blank_devices_take_the_place_of_a_missing_set_only_for_a_restore() {
    let (rack, _) = formed(3, 6).await;
    let replica = rack.installation(0..3).await;
    rest(&replica).await;
    let old = rack.shelf().binding.clone().unwrap();
    replica.replace_devices((3..6).map(|at| rack.device(at))).await.unwrap();
    let store = rack.installation(3..6).await;
    assert_eq!(store.put(&path("db"), secret("no")).await, Err(Error::SetMissing(old.set)));

    rack.plug(5, Plug::Out);
    assert!(matches!(store.begin_restore("id").await, Err(Error::NotBlank { .. })));
    rack.plug(5, Plug::In);
    assert_eq!(store.check_restore(Vec::new(), [].into()).await, Ok(true));
    assert_eq!(rack.writes()[3..], [0; 3]);
    store.begin_restore("id").await.unwrap();
    import(&store, "db").await;

    let new = rack.shelf().binding.clone().unwrap();
    assert_ne!(new.set, old.set);
    replica.follow(new).await.unwrap();
    for store in [replica, rack.installation(0..6).await] {
        assert_eq!(read(&store, "db").await, Ok(Some("saved".into())));
        assert_eq!(read(&store, "other").await, Err(Error::Restoring));
    }
}

#[tokio::test(start_paused = true)]
async fn the_mark_waits_for_every_member_and_then_keeps_older_agents_out() {
    let rack = Rack::new(4, 1);
    let older = |name: String| Err(SetRefusal::OlderMember(name).into());
    rack.shelf().sticks[2].is_older = true;
    let store = rack.store(0..3).await;
    store.put(&path("db"), secret("old")).await.unwrap();
    rest(&store).await;
    assert_eq!(store.begin_restore("id").await, older("2".into()));
    rack.shelf().sticks[2].is_older = false;
    rack.plug(2, Plug::Out);
    let store = rack.store(0..4).await;
    assert_eq!(store.begin_restore("id").await, older(rack.id(2).unwrap().to_string()));
    assert_eq!(format_of(&rack, 0), RecordFormat::V1 as u8);

    rack.plug(2, Plug::In);
    store.begin_restore("id").await.unwrap();
    store.end_restore().await.unwrap();
    rest(&store).await;
    assert_eq!(format_of(&rack, 0), RecordFormat::V2 as u8);
    [2, 3].into_iter().for_each(|at| rack.shelf().sticks[at].is_older = true);
    let (before, store) = (rack.writes(), rack.store(0..4).await);
    assert_eq!(standings(&store).await[2..], [Standing::Outdated; 2]);
    assert!(matches!(
        store.configure(SetChange::Add("3".into())).await,
        Err(Error::Set(SetRefusal::CannotJoin { standing: Standing::Outdated, .. }))
    ));
    store.begin_restore("with-a-member-out").await.unwrap();
    assert_eq!(rack.writes()[2..], before[2..]);
}

#[tokio::test(start_paused = true)]
async fn what_passes_the_check_of_the_room_fits() {
    let rack = Rack::new(3, 1);
    rack.shelf().sticks[1].object_bytes = 500.try_into().unwrap();
    rack.limit(1, 20, 0);
    let store = rack.store(0..3).await;
    let sizes = |count| (0..count).map(|number| (path(&format!("app-{number}")), 100)).collect();
    let refused = store.check_restore(sizes(15), [].into()).await;
    assert!(matches!(refused, Err(Error::NoRoom { needed: 17, free: 16, .. })), "{refused:?}");
    assert_eq!(store.check_restore(sizes(14), [].into()).await, Ok(true));
    assert_eq!(rack.writes(), [0; 3]);
    store.begin_restore("id").await.unwrap();
    for number in 0..14 {
        import(&store, &format!("app-{number}")).await;
    }
    assert_eq!(
        store.check_restore(sizes(14), [].into()).await,
        Ok(false),
        "what is there needs no more room"
    );
}
