//! What a write to a page costs, and what the loss of one means.

use hsm_core::*;

use super::{
    bench::{EPOCH, Seat, fence, lift, open_with, record, set_record, stamp, store},
    card::{Card, Stored},
};
use crate::{OpenError, Pkcs11Client};

const UNKNOWN: Result<Option<Record>, DeviceError> = Err(DeviceError::Unreadable);

/// A card whose last page holds just `db`.
async fn with_two() -> (Seat, [Record; 2]) {
    let [other, db] = [record("other", 50), record("db", 900)];
    (Seat::holding(Card::new(), &[&set_record(), &other, &db]).await, [db, other])
}

/// Takes out the last object of a page, 0 being the header.
fn take(card: &Card, page: u32) -> Stored {
    let (mut chip, prefix) = (card.chip(), format!("HSMS2.{page:08X}."));
    let at = chip.flash.iter().rposition(|it| it.label.as_ref().unwrap().starts_with(&prefix));
    chip.flash.remove(at.unwrap())
}

async fn read(client: &Pkcs11Client, path: &str) -> Result<Option<Record>, DeviceError> {
    client.read(record(path, 1).key()).await
}

#[tokio::test]
async fn a_read_costs_no_call_and_small_overwrites_one_object_even_several_at_once() {
    let (seat, _) = with_two().await;
    let client = seat.open().await;
    store(&client, &record("third", 10)).await.unwrap();
    let before = seat.card.chip().counts;
    assert!(read(&client, "other").await.unwrap().is_some());
    assert_eq!(seat.card.chip().counts, before);

    let mut stores = Vec::new();
    for path in ["other", "third", "new"] {
        stores.push((fence(&client, EPOCH).await, record(path, 10)));
    }
    stores.insert(1, stores[0].clone());
    let answers = client.store_many(stores).await;
    assert_eq!(answers, [Ok(()), Err(DeviceError::Late), Ok(()), Ok(())]);
    // The key that came twice has split them into two writes.
    assert_eq!(seat.card.chip().counts.created.0 - before.created.0, 2);
}

#[tokio::test]
async fn a_page_that_is_gone_without_a_trace_is_unknown_until_the_loss_is_accepted() {
    for is_moved in [false, true] {
        let (seat, [_, other]) = with_two().await;
        let seat = if is_moved { Seat::new(seat.card) } else { seat };
        take(&seat.card, 3);
        for _restart in 0..2 {
            let client = seat.open().await;
            assert_eq!(read(&client, "db").await, UNKNOWN);
            assert_eq!(read(&client, "never").await, if is_moved { UNKNOWN } else { Ok(None) });
            assert_eq!(read(&client, "other").await.as_ref(), Ok(&Some(other.clone())));
            store(&client, &record("new", 900)).await.unwrap();
            client.renew().await.unwrap();
            client.close().await.unwrap();
        }
        let client = seat.open().await;
        lift(&client, EPOCH).await.unwrap();
        client.close().await.unwrap();
        let moved = Seat::new(seat.card);
        assert_eq!(read(&moved.open().await, "db").await, Ok(None));
    }
}

#[tokio::test]
async fn a_page_that_returns_is_served_again_unless_its_record_was_deleted_meanwhile() {
    for is_deleted in [false, true] {
        let (seat, [db, _]) = with_two().await;
        let page = take(&seat.card, 3);
        let client = seat.open().await;
        if is_deleted {
            let tombstone = Record::new_tombstone("db".parse().unwrap(), stamp(), 1, 0);
            store(&client, &tombstone).await.unwrap();
            client.purge(fence(&client, EPOCH).await, db.key(), tombstone.stamp()).await.unwrap();
        }
        // After the delete, this takes the number of the page that is away.
        let new = record("new", 900);
        store(&client, &new).await.unwrap();
        seat.card.chip().flash.push(page);
        client.scrub().await.unwrap();
        assert_eq!(read(&client, "db").await, Ok(Some(db).filter(|_| !is_deleted)));
        assert_eq!(read(&client, "new").await, Ok(Some(new)));
        assert_eq!(client.inventory(None).await.unwrap().blindspots, Blindspots::None);
    }
}

#[tokio::test]
async fn without_its_header_a_card_gives_what_its_pages_hold_and_is_left_untouched() {
    let (seat, [db, _]) = with_two().await;
    take(&seat.card, 0);
    let flash = seat.card.chip().flash.clone();
    let client = seat.open().await;
    assert_eq!(client.inventory(None).await.unwrap().state, DeviceState::Damaged);
    assert_eq!((read(&client, "db").await, read(&client, "never").await), (Ok(Some(db)), UNKNOWN));
    assert!(client.renew().await.is_err() && seat.card.chip().flash == flash);
}

#[tokio::test]
async fn whatever_byte_of_a_card_decays_a_record_is_right_or_unknown() {
    let (original, records) = with_two().await;
    let flash = original.card.chip().flash.clone();
    for (object, stored) in flash.iter().enumerate().skip(2) {
        let label = stored.label.as_ref().unwrap().len();
        for at in 0..label + 40 {
            let moved = Seat::new(original.card.duplicate());
            match &mut moved.card.chip().flash[object] {
                Stored { label: Some(it), .. } if at < label => it.replace_range(at..=at, "1"),
                other => other.value.as_mut().unwrap()[at - label] ^= 1,
            }
            let client = match open_with(&moved.card, moved.config()).await {
                // The label's format has turned into 21.
                Err(OpenError::LaterFormat) if at == 5 => continue,
                opened => opened.unwrap(),
            };
            for record in &records {
                let read = client.read(record.key()).await;
                assert!(read == UNKNOWN || read == Ok(Some(record.clone())), "{object}, {at}");
            }
        }
    }
}
