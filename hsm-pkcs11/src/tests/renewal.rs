//! Winning back the flash that a Pico leaks, and converting cards of format 1.

use hsm_core::*;
use hsm_store::{Advice, Error, Store};

use super::{
    bench::{Seat, put_back, record, set_record, store, until},
    card::{Card, Cut},
    rack::{Rack, path, secret, small, three, value},
};

/// A client repeats a write that has failed. The stuck cards are renewed meanwhile.
async fn put_in_the_end(store: &Store, path: &SecretPath, secret: Secret) {
    until(async || store.put(path, secret.clone()).await.is_ok()).await;
}

#[tokio::test]
async fn five_thousand_overwrites_of_a_certificate_leave_flash_to_spare() {
    let seats = three(Card::leaking);
    let rack = Rack::on(&seats).await;
    for number in 0..10 {
        rack.store.put(&path("db", number), small()).await.unwrap();
    }
    let (mut most, mut last) = (0, small());
    for _ in 0..5000 {
        last = secret(5000);
        rack.store.put(&path("tls", 0), last.clone()).await.unwrap();
        most = seats.iter().map(|seat| seat.card.flash_in_use()).fold(most, usize::max);
    }
    rack.settle().await;
    let wear = rack.store.report().await.unwrap().devices[0].wear.unwrap();
    println!("at most {} KiB were in use; {wear:?}", most >> 10);
    // The key pair and the first header are not counted.
    assert!(
        most < 900 << 10 && wear.writes.abs_diff(seats[0].card.chip().counts.created.0 as u64) < 9
    );
    rack.stop().await;
    assert_eq!(value(&Rack::on(&seats[1..]).await.store, &path("tls", 0)).await, last);
}

#[tokio::test]
async fn on_a_full_card_renewal_adds_under_a_third_to_small_overwrites() {
    let seat = Seat::holding(Card::leaking(), &[&set_record()]).await;
    let (client, mut count) = (seat.open().await, 0);
    while store(&client, &record(&format!("db-{count:03}"), 170)).await.is_ok() {
        count += 1;
    }
    client.renew().await.unwrap();
    let (created, mut own, mut renewals) = (|| seat.card.chip().counts.created, 0, 0);
    let began = created();
    for number in (0..count).cycle() {
        let before = created();
        store(&client, &record(&format!("db-{number:03}"), 170)).await.unwrap();
        assert_eq!(created().0, before.0 + 1);
        own += created().1 - before.1;
        if client.inventory(None).await.unwrap().renewal == Renewal::Due {
            client.renew().await.unwrap();
            assert!(seat.card.flash_in_use() < 160 << 10);
            renewals += 1;
        }
        if renewals == 2 {
            break;
        }
    }
    let percent = (created().1 - began.1 - own) * 100 / own;
    println!("renewal adds {percent}% on a card with {count} secrets");
    assert!(percent < 30);
}

#[tokio::test]
async fn sticks_that_the_first_release_has_used_up_take_writes_again() {
    let seats = three(Card::leaking);
    let rack = Rack::with_released(&seats, 3).await;
    let (kept, mut writes) = (small(), 0);
    rack.store.put(&path("db", 0), kept.clone()).await.unwrap();
    while rack.store.put(&path("tls", 0), secret(5000)).await.is_ok() {
        writes += 1;
    }
    assert!((250..400).contains(&writes), "{writes}");
    rack.stop().await;

    let rack = Rack::on(&seats).await;
    put_in_the_end(&rack.store, &path("tls", 0), secret(5000)).await;
    rack.settle().await;
    assert!(
        seats.iter().all(|it| it.card.flash_in_use() < 32 << 10 && !it.card.has_loose_objects())
    );
    assert_eq!(value(&rack.store, &path("db", 0)).await, kept);
}

#[tokio::test]
async fn full_cards_keep_format_1_beside_a_released_agent_and_until_the_first_write_after_it() {
    let seats = three(Card::new);
    let rack = Rack::with_released(&seats, 1).await;
    let mut count = 0;
    while rack.store.put(&path("db", count), small()).await.is_ok() {
        count += 1;
    }
    assert_eq!(count, 114);
    rack.settle().await;
    rack.stop().await;

    let rack = Rack::on(&seats).await;
    let (kept, writes) =
        (value(&rack.store, &path("db", 7)).await, || seats[0].card.chip().counts.writes);
    let before = writes();
    assert!(rack.store.scrub().await.iter().all(|(_, it)| it.is_ok()) && writes() == before);
    assert!(seats.iter().all(|seat| seat.card.has_loose_objects()));
    rack.store.put(&path("db", count), small()).await.unwrap();
    rack.settle().await;
    assert!(seats.iter().all(|it| it.card.chip().flash.len() < 40 && !it.card.has_loose_objects()));
    assert_eq!(rack.store.list("").await.unwrap().paths.len(), 115);
    assert_eq!(value(&rack.store, &path("db", 7)).await, kept);
}

#[tokio::test]
async fn the_only_stick_of_a_set_is_renewed_when_its_user_says_so() {
    let seats = [Seat::new(Card::leaking())];
    let (store, tls) = (Rack::on(&seats).await.store, path("tls", 0));
    while store.advice().await.unwrap().is_empty() {
        store.put(&tls, secret(5000)).await.unwrap();
    }
    assert_eq!(store.advice().await.unwrap(), [Advice::Renew("pico-0".into())]);
    let mut last = secret(5000);
    while let next = secret(5000)
        && store.put(&tls, next.clone()).await.is_ok()
    {
        last = next;
    }
    assert!(matches!(store.renew("nobody").await, Err(Error::Set(_))));
    store.renew("pico-0").await.unwrap();
    assert!(seats[0].card.flash_in_use() < 16 << 10);
    assert_eq!((value(&store, &tls).await, store.advice().await.unwrap()), (last, Vec::new()));
    store.put(&tls, secret(5000)).await.unwrap();
}

/// Cuts the power of a card once its renewal has emptied it.
async fn cut_off(seat: &Seat) -> Seat {
    for call in 0.. {
        let seat = seat.duplicate();
        let client = seat.open().await;
        seat.card.chip().cut = Some((call, Cut::Before));
        assert!(client.renew().await.is_err());
        client.close().await.unwrap();
        seat.card.chip().plugged = true;
        if seat.card.chip().flash.len() == 3 {
            return seat;
        }
    }
    unreachable!()
}

async fn holding_one(seats: &[Seat]) -> Secret {
    let (rack, kept) = (Rack::on(seats).await, small());
    rack.store.put(&path("db", 0), kept.clone()).await.unwrap();
    rack.settle().await;
    rack.stop().await;
    kept
}

#[tokio::test]
async fn a_stick_that_is_moved_in_mid_renewal_is_refilled_by_the_others() {
    let mut seats = three(Card::new);
    let kept = holding_one(&seats).await;
    seats[0] = Seat::new(cut_off(&seats[0]).await.card);
    let rack = Rack::on(&seats).await;
    until(async || {
        let device = &rack.store.report().await.unwrap().devices[0];
        device.records == 2 && device.unreadable == Some(0)
    })
    .await;
    rack.stop().await;
    assert_eq!(value(&Rack::on(&seats[..2]).await.store, &path("db", 0)).await, kept);
}

#[tokio::test]
async fn an_only_stick_that_is_moved_in_mid_renewal_stays_as_it_is_until_it_is_back() {
    let seats = [Seat::new(Card::new())];
    let kept = holding_one(&seats).await;
    let home = [cut_off(&seats[0]).await];
    let (away, flash) = ([Seat::new(home[0].card.clone())], home[0].card.chip().flash.clone());
    let rack = Rack::on(&away).await;
    assert!(rack.store.get(&path("db", 0)).await.is_err());
    assert!(rack.store.put(&path("db", 1), small()).await.is_err());
    rack.stop().await;
    assert_eq!(home[0].card.chip().flash, flash);
    assert_eq!(value(&Rack::on(&home).await.store, &path("db", 0)).await, kept);
}

#[tokio::test]
async fn a_stick_that_is_cut_off_goes_on_once_its_copy_is_brought() {
    let db = record("db", 10);
    let seat = cut_off(&Seat::holding(Card::new(), &[&set_record(), &db]).await).await;
    let files = seat.annex();
    seat.delete_annex();
    let client = seat.open().await;
    assert_eq!(client.inventory(None).await.unwrap().renewal, Renewal::CutOff);
    put_back(&files);
    until(async || client.read(db.key()).await == Ok(Some(db.clone()))).await;
}

#[tokio::test]
async fn a_copy_is_of_no_use_once_the_card_has_changed_elsewhere() {
    let home = Seat::holding(Card::new(), &[&set_record(), &record("db", 10)]).await;
    let client = home.open().await;
    home.card.chip().cut = Some((1, Cut::Before));
    assert!(client.renew().await.is_err() && home.annex().len() == 1);
    client.close().await.unwrap();
    home.card.chip().plugged = true;

    let (away, newer) = (Seat::new(home.card.clone()), record("db", 10));
    let client = away.open().await;
    store(&client, &newer).await.unwrap();
    client.close().await.unwrap();
    assert_eq!(home.open().await.read(newer.key()).await, Ok(Some(newer)));
    assert_eq!(home.annex(), []);
}

#[tokio::test]
async fn a_card_that_keeps_no_write_at_all_is_not_emptied() {
    let records: Vec<_> = (0..20).map(|number| record(&format!("db-{number}"), 900)).collect();
    let set = set_record();
    let seat =
        Seat::holding(Card::new(), &Vec::from_iter([&set].into_iter().chain(&records))).await;
    seat.card.chip().forgets = true;
    let client = seat.open().await;
    for _ in 0..3 {
        assert!(client.renew().await.is_err());
        assert_eq!(seat.card.chip().flash.len(), 24 - 8);
    }
    assert_eq!(client.inventory(None).await.unwrap().entries.len(), 21);
}
