//! Conditions, patches, history and renames.

use futures::future::join_all;
use hsm_core::{InvalidSecret, Metadata, Secret};

use super::rack::{Plug, Rack, path, read, rest, secret, value_of};
use crate::{Condition, Edit, Error, Patch, SetChange, SetRefusal, Store, Written};

async fn write(store: &Store, edit: Edit) -> Result<Written, Error> {
    store.write(&path("db"), edit, Condition::Always).await
}

async fn history(store: &Store) -> Vec<String> {
    store.get(&path("db")).await.unwrap().secret.unwrap().history.iter().map(value_of).collect()
}

#[tokio::test(start_paused = true)]
async fn of_many_conditional_writes_one_wins() {
    let store = Rack::new(3, 1).store(0..3).await;
    let (db, mut condition) = (path("db"), Condition::Absent);
    assert!(matches!(
        store.write(&db, Edit::Delete, Condition::Present).await,
        Err(Error::ConditionFailed { current: None, .. })
    ));
    for round in 1..4 {
        let writes = (0..10).map(|n| {
            store.write(&db, Edit::Put(secret(&format!("{round}-{n}"))), condition.clone())
        });
        let (won, lost): (Vec<_>, Vec<_>) =
            join_all(writes).await.into_iter().partition(Result::is_ok);
        let [Ok(Written { secret: Some(winner), .. })] = &won[..] else { panic!("{won:?}") };
        assert_eq!(winner.version, round);
        assert!(lost.iter().all(|it| matches!(it, Err(Error::ConditionFailed { current, .. }) if *current == Some(winner.revision))));
        condition = Condition::Revision(winner.revision);
    }
}

#[tokio::test(start_paused = true)]
async fn patches_at_once_all_count_and_keep_the_rest() {
    let store = Rack::new(3, 1).store(0..3).await;
    let mut metadata = Metadata::default();
    metadata.description = "kept".into();
    let first = Secret::new([("kept", "1"), ("dropped", "2")])
        .unwrap()
        .with_metadata(metadata.clone())
        .unwrap();
    store.put(&path("db"), first).await.unwrap();
    let patches = (0..20).map(|n| {
        write(&store, Edit::Patch(Patch::default().set(format!("k{n}"), "v").remove("dropped")))
    });
    assert!(join_all(patches).await.iter().all(Result::is_ok));
    let now = store.get(&path("db")).await.unwrap().secret.unwrap();
    assert_eq!((now.secret.iter().len(), now.version, now.secret.metadata()), (21, 21, &metadata));
    assert!(now.secret.get("kept").is_some() && now.secret.get("dropped").is_none());
}

#[tokio::test(start_paused = true)]
async fn a_key_is_deleted_only_if_it_exists_and_is_not_the_last() {
    let store = Rack::new(3, 1).store(0..3).await;
    let delete = |key: &str| write(&store, Edit::DeleteKey(key.into()));
    assert_eq!(delete("a").await, Err(Error::NotFound));
    store.put(&path("db"), Secret::new([("a", "1"), ("b", "2")]).unwrap()).await.unwrap();
    assert_eq!(delete("a").await.unwrap().secret.unwrap().version, 2);
    assert_eq!(delete("a").await, Err(Error::KeyNotFound("a".into())));
    assert_eq!(delete("b").await, Err(Error::Invalid(InvalidSecret::Empty)));
}

#[tokio::test(start_paused = true)]
async fn history_is_kept_on_request_and_goes_with_the_secret() {
    let rack = Rack::new(3, 1);
    let store = rack.store(0..3).await;
    let put = async |value: &str| {
        store.put(&path("db"), secret(value)).await.unwrap().secret.unwrap().revision
    };
    let (first, _) = (put("1").await, put("2").await);
    assert!(history(&store).await.is_empty());
    assert_eq!(
        store.configure(SetChange::History(33)).await,
        Err(SetRefusal::HistoryTooLong(33).into())
    );
    store.configure(SetChange::History(2)).await.unwrap();
    let (third, _, _) = (put("3").await, put("4").await, put("5").await);
    assert_eq!(history(&store).await, ["4", "3"]);

    assert_eq!(write(&store, Edit::Rollback(first)).await, Err(Error::RevisionNotFound));
    let restored = write(&store, Edit::Rollback(third)).await.unwrap().secret.unwrap();
    assert!(value_of(&restored) == "3" && restored.version == 6 && restored.revision != third);
    assert_eq!(history(&rack.store(1..3).await).await, ["5", "4"]);

    store.delete(&path("db")).await.unwrap();
    put("7").await;
    assert!(history(&store).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn history_gives_way_where_room_is_short() {
    let rack = Rack::new(3, 1);
    rack.limit(0, 16, 0);
    let store = rack.store(0..3).await;
    store.put(&path("db"), secret("first")).await.unwrap();
    store.configure(SetChange::History(32)).await.unwrap();
    for round in 0..40 {
        let noise = hsm_core::random_bytes::<20>().map(|byte| char::from(b'!' + byte % 90));
        store
            .put(&path("db"), secret(&format!("{round}{}", String::from_iter(noise))))
            .await
            .unwrap();
    }
    assert!((1..32).contains(&history(&store).await.len()));
    store.put(&path("new"), secret("still fits")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_rename_never_overwrites_or_loses_a_secret() {
    let rack = Rack::new(3, 1);
    let store = rack.store(0..3).await;
    let [a, b, c] = ["a", "b", "c"].map(path);
    store.put(&a, secret("moving")).await.unwrap();
    store.put(&b, secret("in the way")).await.unwrap();
    for taken in [&a, &b] {
        assert!(matches!(store.rename(&a, taken).await, Err(Error::ConditionFailed { .. })));
    }
    assert_eq!(store.rename(&c, &a).await, Err(Error::NotFound));

    // Cut short after its first half, and then sent again, as is a rename the other way.
    store.put(&c, secret("moving")).await.unwrap();
    rack.plug(0, Plug::Out);
    let (there, back) = tokio::join!(store.rename(&a, &c), store.rename(&c, &a));
    assert!(there.is_ok());
    assert!(matches!(back, Err(Error::NotFound | Error::ConditionFailed { .. })), "{back:?}");
    rest(&store).await;
    assert_eq!(store.list("").await.unwrap().paths, [b, c]);
    assert_eq!(read(&store, "c").await, Ok(Some("moving".into())));
}
