//! A whole store on three cards of 120 objects.

use std::sync::Arc;

use hsm_core::SecretPath;
use hsm_store::{Condition, Edit, Error, Staleness, Store};

use super::{
    bench::{open, until},
    card::Card,
    rack::{Rack, secret, small, three},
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
async fn a_card_holds_over_400_small_secrets_and_stays_usable_when_full() {
    let seats = three(Card::new);
    let store = Rack::on(&seats).await.store;
    store.put(&path(0), small()).await.unwrap();
    let promised = store.report().await.unwrap().devices[0].capacity.unwrap().small_secrets();
    let (count, refusal) = fill(&store).await;
    println!("{count} small secrets fit, and {promised} more were promised after the first");
    assert!(count >= 400 && promised.abs_diff(count as u64) < 10);
    let message = refusal.to_string();
    assert!(
        matches!(refusal, Error::NoRoom { .. })
            && message.contains("\"pico-")
            && message.contains("objects free"),
        "{message}"
    );

    for number in 0..count {
        assert!(store.put(&path(number), small()).await.unwrap().changed);
    }
    store.delete(&path(count - 1)).await.unwrap();
    store.put(&path(count), small()).await.unwrap();
    let last = store.put(&path(count - 1), small()).await;
    assert!(matches!(last, Err(Error::NoRoom { .. })), "{last:?}");

    until(async || store.lag().await.unwrap().iter().all(|(_, lag)| *lag == 0)).await;
    let copies = [seats[0].card.duplicate(), seats[2].card.duplicate()];
    assert_eq!(store_on(&copies).await.list("").await.unwrap().paths.len(), count);
}

#[tokio::test]
async fn five_thousand_creates_and_deletes_never_fill_it() {
    let seats = three(Card::new);
    let store = Rack::on(&seats).await.store;
    for cycle in 0..5000 {
        // The last thousand have the card nearly full of secrets that stay.
        if cycle == 4000 {
            let trash = store.list_trash("", Staleness::Refuse).await.unwrap().paths;
            println!("the last {} deletes can be taken back", trash.len());
            assert!(trash.len() > 500 && trash[0] == path(5000 - trash.len()));
            assert!(fill(&store).await.0 >= 400, "tombstones must give way");
            store.delete(&path(400)).await.unwrap();
        }
        store.put(&path(1000 + cycle), small()).await.unwrap();
        store.delete(&path(1000 + cycle)).await.unwrap();
    }
    store.write(&path(5999), Edit::Undelete(None), Condition::Absent).await.unwrap();
    let wear = store.report().await.unwrap().devices[0].wear.unwrap();
    println!("that has written {} objects", wear.writes);
    assert!(seats.iter().all(|seat| seat.card.chip().flash.len() <= 120));
}

#[tokio::test]
async fn a_large_lab_takes_at_most_70_objects_whatever_its_history_and_fits_a_nitrokey() {
    let sizes = [&[9000; 3][..], &[4000], &[2000; 7], &[150; 73]].concat();
    for maker in ["Pol Henarejos", "Nitrokey"] {
        let seats = three(Card::new);
        for seat in &seats {
            seat.card.chip().maker = maker;
            // That is its 76 KB, less what describes 70 objects.
            seat.card.chip().memory_bytes = if maker == "Nitrokey" { 68_000 } else { usize::MAX };
        }
        let (rack, mut most) = (Rack::on(&seats).await, 0);
        for round in 0..6 {
            // Every other round leaves holes: small secrets shrink, grow or go.
            for number in (0..84).map(|step| (step * 25 + round * 11) % 84) {
                let written = match (round % 2, sizes[number], (number + round) % 4) {
                    (1, 150, 0) => rack.store.delete(&path(number)).await,
                    (1, 150, kind) => {
                        rack.store.put(&path(number), secret([10, 60, 450][kind - 1])).await
                    }
                    (_, bytes, _) => rack.store.put(&path(number), secret(bytes)).await,
                };
                written.unwrap();
            }
            rack.settle().await;
            if round % 2 == 0 {
                most = seats.iter().map(|seat| seat.card.chip().flash.len()).fold(most, usize::max);
            }
        }
        println!("a large lab takes at most {most} objects of a card by {maker}");
        assert!(most <= 70);
    }
}
