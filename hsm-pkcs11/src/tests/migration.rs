//! Migrating Pico-sized cards from the Go operator's layout.

use std::{sync::Arc, time::Duration};

use hsm_core::Secret;
use hsm_store::{Error, Store};

use super::{
    bench::{config, open_with},
    card::{Card, Cut, Stored},
    pico::store_on,
};

fn metadata(name: &str, labels: &str) -> Stored {
    Stored::legacy(&format!("{name}/_metadata"), format!(r#"{{"labels":{{{labels}}}}}"#).as_bytes())
}

/// Three objects for each secret.
fn card_with(secrets: usize) -> Card {
    let card = Card::new();
    for name in (0..secrets).map(|number| format!("app-{number}")) {
        let keys = ["user", "password"].map(|key| {
            Stored::legacy(&format!("{name}/{key}"), format!("{name} {key}").as_bytes())
        });
        card.chip()
            .flash
            .extend(keys.into_iter().chain([metadata(&name, r#""sync.version":"7""#)]));
    }
    card
}

async fn assert_serves(store: &Store, secrets: usize) {
    let paths = store.list("").await.unwrap().paths;
    assert_eq!(paths.len(), secrets, "{paths:?}");
    for path in paths {
        let found = store.get(&path).await.unwrap().secret.unwrap();
        let expected =
            Secret::new(["user", "password"].map(|key| (key, format!("{path} {key}")))).unwrap();
        assert_eq!((&found.secret, found.version), (&expected, 7));
    }
}

fn legacy_left(card: &Card) -> usize {
    let is_left = |it: &&Stored| {
        it.value.is_some() && it.label.as_ref().is_some_and(|label| !label.starts_with("HSMS"))
    };
    card.chip().flash.iter().filter(is_left).count()
}

#[tokio::test]
async fn a_full_card_is_served_untouched_and_then_migrated_in_place() {
    let cards = [card_with(40), card_with(40), Card::new()];
    let store = store_on(&cards).await;
    assert_serves(&store, 40).await;
    let path = "app-0".parse().unwrap();
    assert!(
        store
            .delete(&path)
            .await
            .is_err_and(|error| error.to_string().contains("kubectl hsm migrate"))
    );
    let plan = store.migration_plan().await.unwrap();
    assert_eq!((plan.paths.len(), plan.blockers.len()), (40, 0));
    assert!(cards.iter().all(|card| card.chip().counts.writes == 0));

    while store.migrate(Duration::ZERO).await.unwrap().is_some() {
        assert_eq!(store.delete(&path).await, Err(Error::NotMigrated));
        assert_serves(&store, 40).await;
    }
    assert!(cards.iter().all(|card| legacy_left(card) == 0 && card.chip().flash.len() < 12));
    assert_serves(&store_on(&[cards[1].duplicate(), cards[2].duplicate()]).await, 40).await;
    store.delete(&path).await.unwrap();
}

#[tokio::test]
async fn without_room_or_without_every_card_nothing_is_written() {
    let crowded = [card_with(42)];
    let refusal = store_on(&crowded).await.migrate(Duration::MAX).await.unwrap_err().to_string();
    assert!(refusal.contains("\"pico-0\" has 1 objects free"), "{refusal}");

    let pair = [card_with(2), card_with(2)];
    let store = store_on(&pair).await;
    pair[1].chip().pull();
    super::bench::until(async || !store.report().await.unwrap().devices[1].present).await;
    assert!(store.get(&"app-0".parse().unwrap()).await.unwrap().stale);
    let absent = store.get(&"absent".parse().unwrap()).await;
    assert!(matches!(absent, Err(Error::Device { .. })), "{absent:?}");
    assert!(matches!(store.migrate(Duration::MAX).await, Err(Error::MigrationBlocked(_))));
    assert!(crowded.iter().chain(&pair).all(|card| card.chip().counts.writes == 0));
}

#[tokio::test]
async fn a_migration_resumes_after_a_cut_at_any_call() {
    for (cut, victim) in [(Cut::Before, 0), (Cut::Before, 1), (Cut::After, 0), (Cut::After, 1)] {
        for call in 0.. {
            // The second card has missed a delete, and holds an object of other software.
            let cards = [card_with(2), card_with(2)];
            cards[0].chip().flash.push(metadata(
                "gone",
                r#""sync.deleted":"true","sync.timestamp":"2026-01-02T00:00:00Z""#,
            ));
            cards[1].chip().flash.extend([
                Stored::legacy("gone/k", b"v"),
                metadata("gone", ""),
                Stored::data("not ours", b"v"),
            ]);
            let (mut builder, mut clients) = (Store::builder(), Vec::new());
            for (name, card) in ["a", "b"].into_iter().zip(&cards) {
                clients.push(Arc::new(open_with(card, config()).await.unwrap()));
                builder = builder.device(name, clients[clients.len() - 1].clone());
            }
            let store = builder.start().await;
            cards[victim].chip().cut = Some((call, cut));
            let finished = store.migrate(Duration::MAX).await.is_ok();
            drop(store);
            for client in clients {
                client.close().await.unwrap();
            }
            let was_cut = cards[victim].chip().cut.take().is_none();
            assert!(was_cut || finished);
            cards[victim].chip().plugged = true;

            let store = store_on(&cards).await;
            assert_serves(&store, 2).await;
            assert_eq!(
                store.migrate(Duration::MAX).await,
                Ok(None),
                "{cut:?} call {call} of {victim}"
            );
            assert_serves(&store, 2).await;
            assert_eq!(cards.each_ref().map(legacy_left), [0, 1]);
            if !was_cut {
                assert!(call > 40);
                break;
            }
        }
    }
}
