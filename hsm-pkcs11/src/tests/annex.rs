//! What a card leaves to its agent's disk, and what happens when that disk fails it.

use std::{fs, time::Duration};

use hsm_core::*;
use hsm_store::{Error, SetChange};

use super::{
    bench::{EPOCH, Seat, fence, put_back, record, set_record, stamp, store, until, with_history},
    card::Card,
    rack::{Rack, path, secret, small, three, value},
};

fn allowing(pattern: &str) -> SetChange {
    SetChange::Annex([pattern.parse().unwrap()].into())
}

#[tokio::test]
async fn an_annex_that_is_deleted_cut_swapped_or_rolled_back_gives_nothing_wrong() {
    let pair = || [record("large", 5000).in_annex(true), with_history("db")];
    let (set, [old_large, old_db], [large, db]) = (set_record(), pair(), pair());
    let original = Seat::holding(Card::new(), &[&set, &old_large, &old_db]).await;
    let (earlier, client) = (original.annex(), original.open().await);
    for record in [&large, &db] {
        store(&client, record).await.unwrap();
    }
    client.close().await.unwrap();
    let foreign = Seat::holding(Card::new(), &[&set, &large, &db]).await.annex();

    for damage in 0..7 {
        let seat = original.duplicate();
        let files = seat.annex();
        assert_eq!(files.len(), 2, "the files of the old copies are gone");
        for (at, (file, bytes)) in files.iter().enumerate() {
            match damage {
                0 => fs::remove_file(file),
                1 => fs::write(file, &bytes[..bytes.len() - 1]),
                2 => fs::write(file, b""),
                3 => fs::write(file, &files[1 - at].1),
                4 => fs::write(file, &earlier[at].1),
                5 => fs::write(file, &foreign[at].1),
                _ => fs::remove_file(file).and_then(|()| {
                    fs::write(
                        file.with_file_name(earlier[at].0.file_name().unwrap()),
                        &earlier[at].1,
                    )
                }),
            }
            .unwrap();
        }
        let client = seat.open().await;
        assert_eq!(client.read(large.key()).await, Err(DeviceError::Unreadable), "{damage}");
        assert_eq!(client.read(record("never", 1).key()).await, Ok(None));
        let head = client.read(db.key()).await.unwrap().unwrap();
        let (read, stored) = (head.secret().unwrap(), db.secret().unwrap());
        assert!(head.is_incomplete() && read.history.is_empty() && read.secret == stored.secret);

        // Giving both back takes no write to the card.
        let writes = seat.card.chip().counts.writes;
        for record in [&large, &db] {
            store(&client, record).await.unwrap();
            client.scrub().await.unwrap();
            assert_eq!(client.read(record.key()).await, Ok(Some(record.clone())));
        }
        assert_eq!((seat.card.chip().counts.writes, seat.annex().len()), (writes, 2));
    }
}

#[tokio::test]
async fn the_annex_shows_no_path_key_or_value() {
    let secret = Secret::new([("marker-key", "marker-value")]).unwrap();
    let marked = Record::new_secret("marker".parse().unwrap(), stamp(), secret, 1, 0);
    let seat = Seat::holding(Card::new(), &[&set_record(), &marked.in_annex(true)]).await;
    let [(file, bytes)] = &seat.annex()[..] else { panic!("there is not one file") };
    assert!(!format!("{file:?} {}", String::from_utf8_lossy(bytes)).contains("marker"));
}

/// A set with history, in which `db/..` was written twice and `large/..` lies in the annex.
async fn with_both() -> ([Seat; 3], [Secret; 2]) {
    let (seats, values) = (three(Card::new), [small(), secret(50_000)]);
    let rack = Rack::on(&seats).await;
    rack.store.put(&path("db", 0), secret(9000)).await.unwrap();
    rack.store.configure(SetChange::History(10)).await.unwrap();
    rack.store.configure(allowing("large/**")).await.unwrap();
    rack.store.put(&path("db", 0), values[0].clone()).await.unwrap();
    rack.store.put(&path("large", 0), values[1].clone()).await.unwrap();
    rack.settle().await;
    assert_eq!(rack.store.in_annex().await.unwrap(), [path("large", 0)]);
    rack.stop().await;
    (seats, values)
}

#[tokio::test]
async fn a_lost_annex_is_filled_again_by_the_others() {
    let (seats, _) = with_both().await;
    seats[0].delete_annex();
    let _rack = Rack::on(&seats).await;
    until(async || seats[0].annex().len() == 2).await;
}

#[tokio::test]
async fn the_last_annex_gives_history_back_and_values_once_the_user_agrees() {
    let (seats, [_, large]) = with_both().await;
    seats[..2].iter().for_each(Seat::delete_annex);
    let rack = Rack::on(&seats).await;
    until(async || seats[..2].iter().all(|seat| seat.annex().len() == 1)).await;
    // One device alone can't prove that its copy is the newest.
    assert!(rack.store.get(&path("large", 0)).await.is_err());
    rack.store.configure(SetChange::AcceptLoss).await.unwrap();
    until(async || seats.iter().all(|seat| seat.annex().len() == 2)).await;
    rack.settle().await;
    rack.stop().await;
    let store = Rack::on(&seats[..2]).await.store;
    assert_eq!(value(&store, &path("large", 0)).await, large);
    assert_eq!(store.get(&path("db", 0)).await.unwrap().secret.unwrap().history.len(), 1);
}

#[tokio::test]
async fn with_no_annex_two_sticks_give_back_all_that_was_not_allowed_there() {
    let (seats, [db, _]) = with_both().await;
    let moved = seats.map(|seat| Seat::new(seat.card));
    let rack = Rack::on(&moved[1..]).await;
    assert_eq!(value(&rack.store, &path("db", 0)).await, db);
    assert!(rack.store.get(&path("db", 1)).await.unwrap().secret.is_none());
    assert!(rack.store.get(&path("large", 0)).await.is_err());
    rack.store.put(&path("db", 0), small()).await.unwrap();
    rack.stop().await;

    let store = Rack::on(&moved).await.store;
    store.configure(SetChange::AcceptLoss).await.unwrap();
    until(async || store.list("").await.is_ok_and(|it| it.paths == [path("db", 0)])).await;
}

#[tokio::test]
async fn values_move_to_the_annex_and_back_under_their_revisions_if_they_fit() {
    let seats = three(Card::new);
    let rack = Rack::on(&seats).await;
    let (store, tls) = (&rack.store, path("tls", 0));
    let written = store.put(&tls, secret(9000)).await.unwrap().secret;
    for (change, objects) in [(allowing("tls/*"), 4), (allowing("other"), 11)] {
        store.configure(change).await.unwrap();
        assert_eq!(store.relocate(Duration::MAX).await, Ok(0));
        rack.settle().await;
        assert_eq!(store.get(&tls).await.unwrap().secret, written);
        assert!(seats[0].card.chip().flash.len().abs_diff(objects) <= 1);
        assert_eq!(seats[0].annex().len(), usize::from(objects == 4));
    }
    store.configure(allowing("**")).await.unwrap();
    store.put(&tls, secret(200_000)).await.unwrap();
    store.configure(SetChange::Annex([].into())).await.unwrap();
    assert!(matches!(store.relocate(Duration::MAX).await, Err(Error::NoRoom { .. })));
    assert_eq!(store.in_annex().await.unwrap(), [tls]);
}

#[tokio::test]
async fn with_the_annex_a_card_holds_a_thousand_secrets_and_one_of_a_mebibyte() {
    let seats = three(Card::new);
    let (rack, huge) = (Rack::on(&seats).await, secret(1 << 20));
    rack.store.put(&path("lab", 0), small()).await.unwrap();
    rack.store.configure(allowing("**")).await.unwrap();
    for number in 0..1000 {
        rack.store.put(&path("lab", number), small()).await.unwrap();
    }
    rack.store.put(&path("huge", 0), huge.clone()).await.unwrap();
    rack.settle().await;
    rack.stop().await;
    println!("1,001 secrets take {} objects", seats[0].card.chip().flash.len());
    let store = Rack::on(&seats[1..]).await.store;
    assert_eq!(store.list("").await.unwrap().paths.len(), 1001);
    assert!(value(&store, &path("huge", 0)).await == huge);
}

#[tokio::test]
async fn an_annex_that_is_mounted_late_is_found_and_not_given_up() {
    let large = record("large", 5000).in_annex(true);
    for is_given_up in [false, true] {
        let seat = Seat::holding(Card::new(), &[&set_record(), &large]).await;
        let files = seat.annex();
        seat.delete_annex();
        let client = seat.open().await;
        let fence = fence(&client, EPOCH).await;
        put_back(&files);
        if is_given_up {
            let lifted = client.purge(fence, &RecordKey::Unreadable, stamp()).await;
            assert_eq!(lifted, Err(DeviceError::Late));
        }
        until(async || client.read(large.key()).await == Ok(Some(large.clone()))).await;
    }
}

#[tokio::test]
async fn an_annex_that_cannot_be_written_refuses_the_write_by_its_cause() {
    let seat = Seat::holding(Card::new(), &[&set_record(), &with_history("db")]).await;
    let folder = seat.annex()[0].0.parent().unwrap().to_owned();
    seat.delete_annex();
    fs::write(folder, "no folder").unwrap();
    let refusal = store(&seat.open().await, &with_history("db")).await;
    assert!(
        matches!(&refusal, Err(DeviceError::DiskFull(it)) if it.contains("annex")),
        "{refusal:?}"
    );
}

#[tokio::test]
async fn a_card_that_is_full_of_stubs_catches_up_on_deletes() {
    let seats = three(Card::new);
    let (rack, mut count) = (Rack::on(&seats).await, 0);
    rack.store.put(&path("db", 0), small()).await.unwrap();
    rack.store.configure(allowing("**")).await.unwrap();
    while rack.store.put(&path("lab", count), small()).await.is_ok() {
        count += 1;
    }
    rack.settle().await;
    rack.stop().await;
    let rack = Rack::on(&seats[..2]).await;
    for number in 0..100 {
        rack.store.delete(&path("lab", number)).await.unwrap();
    }
    rack.stop().await;
    Rack::on(&seats).await.settle().await;
}
