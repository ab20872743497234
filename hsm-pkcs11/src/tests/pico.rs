//! A whole store on three cards of 120 objects.

use std::sync::Arc;

use hsm_core::{Secret, SecretPath, random_bytes};
use hsm_store::{Error, Store};

use super::{
    bench::{open, until},
    card::Card,
};

pub(super) async fn store_on(cards: &[Card]) -> Store {
    let mut builder = Store::builder();
    for (number, card) in cards.iter().enumerate() {
        builder = builder.device(format!("pico-{number}"), Arc::new(open(card).await));
    }
    builder.start().await
}

fn path(number: usize) -> SecretPath {
    format!("application-{number}").parse().unwrap()
}

fn small() -> Secret {
    let password = hex::encode(random_bytes::<32>());
    Secret::new([("username", "application"), ("password", &password), ("host", "db.example.test")])
        .unwrap()
}

/// Writes until there is no room, and gives the count and the refusal.
async fn fill(store: &Store) -> (usize, Error) {
    for number in 0.. {
        if let Err(error) = store.put(&path(number), small()).await {
            return (number, error);
        }
    }
    unreachable!()
}

#[tokio::test]
async fn a_card_holds_over_110_small_secrets_and_stays_usable_when_full() {
    let cards = [(); 3].map(|()| Card::new());
    let store = store_on(&cards).await;
    let (count, refusal) = fill(&store).await;
    assert_eq!(count, 114);
    let message = refusal.to_string();
    assert!(
        matches!(refusal, Error::NoRoom { .. })
            && message.contains("\"pico-")
            && message.contains("2 objects free"),
        "{message}"
    );

    for number in 0..count {
        assert!(store.put(&path(number), small()).await.unwrap().changed);
    }
    store.delete(&path(0)).await.unwrap();
    store.put(&path(count), small()).await.unwrap();
    assert!(matches!(store.put(&path(0), small()).await, Err(Error::NoRoom { .. })));

    until(async || store.lag().await.unwrap().iter().all(|(_, lag)| *lag == 0)).await;
    let copies = [cards[0].duplicate(), cards[2].duplicate()];
    assert_eq!(store_on(&copies).await.list("").await.unwrap().paths.len(), count);
}

#[tokio::test]
async fn five_thousand_creates_and_deletes_never_fill_it() {
    let cards = [(); 3].map(|()| Card::new());
    let store = store_on(&cards).await;
    for cycle in 0..5000 {
        // The last thousand have the card nearly full of secrets that stay.
        if cycle == 4000 {
            assert_eq!(fill(&store).await.0, 114, "tombstones must give way");
            store.delete(&path(0)).await.unwrap();
        }
        store.put(&path(1000 + cycle), small()).await.unwrap();
        store.delete(&path(1000 + cycle)).await.unwrap();
    }
    assert!(
        cards.iter().all(|card| card.chip().flash.len() <= 120 && card.chip().counts.logins == 2)
    );
}
