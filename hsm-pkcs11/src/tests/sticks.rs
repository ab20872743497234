//! What only real sticks do: leak, tear, crawl, and hide that they are gone.

use std::time::Duration;

use hsm_core::*;

use super::{
    bench::{Seat, claim, config, open_with, record, store, until},
    card::{Card, Cut, Stored},
    pico::store_on,
};
use crate::{OpenError, Pins, Pkcs11Config, suspects::PROBATION};

/// The firmware fails at about write 327 of this. It shows that the fake is as bad.
#[tokio::test]
async fn overwriting_a_certificate_uses_up_the_flash_and_loses_nothing() {
    let card = Card::leaking();
    let client = claim(&card).await;
    for number in 0..10 {
        store(&client, &record(&format!("small-{number}"), 100)).await.unwrap();
    }
    let (mut last, mut writes) = (None, 0);
    while let next = record("tls", 3900)
        && writes < 1000
        && store(&client, &next).await.is_ok()
    {
        (last, writes) = (Some(next), writes + 1);
    }
    assert!((250..400).contains(&writes), "{writes}");
    assert_eq!(client.read(record("tls", 0).key()).await, Ok(last));
    assert!(card.flash_in_use() > 1000 << 10);
}

#[tokio::test]
async fn a_card_that_lost_power_in_mid_write_is_verified_anew_until_it_has_proved_sound() {
    let (seat, kept) = (Seat::new(Card::new()), record("db", 10));
    let client = seat.claim().await;
    store(&client, &kept).await.unwrap();
    assert!(!client.info().await.unwrap().suspect);
    seat.card.chip().cut = Some((0, Cut::Before));
    assert!(matches!(store(&client, &record("db", 10)).await, Err(DeviceError::Failed(_))));
    client.close().await.unwrap();

    seat.card.chip().plugged = true;
    seat.card.chip().forgets = true;
    let client = seat.open().await;
    assert!(client.info().await.unwrap().suspect);
    assert!(matches!(store(&client, &record("db", 10)).await, Err(DeviceError::Failed(_))));
    client.scrub().await.unwrap();
    assert_eq!(client.read(kept.key()).await, Ok(Some(kept)));

    seat.card.chip().forgets = false;
    for _ in 0..PROBATION {
        assert!(client.info().await.unwrap().suspect);
        store(&client, &record("db", 10)).await.unwrap();
    }
    let logins = seat.card.chip().counts.logins;
    store(&client, &record("db", 10)).await.unwrap();
    assert!(!client.info().await.unwrap().suspect && seat.card.chip().counts.logins == logins);
}

#[tokio::test]
async fn a_full_card_that_gains_objects_still_takes_overwrites_and_deletes() {
    let cards = [Card::new()];
    let (store, secret) = (store_on(&cards).await, || super::rack::secret(1100));
    let path = |number: usize| format!("app-{number}").parse().unwrap();
    for number in 0..113 {
        store.put(&path(number), secret()).await.unwrap();
    }
    cards[0].chip().flash.extend((0..8).map(|_| Stored::data("someone's", b"value")));
    let store = store_on(&[cards[0].duplicate()]).await;
    store.put(&path(0), super::rack::secret(1050)).await.unwrap();
    let refused = store.put(&path(114), secret()).await;
    assert!(matches!(refused, Err(hsm_store::Error::NoRoom { .. })), "{refused:?}");
    for number in 0..10 {
        store.delete(&path(number)).await.unwrap();
    }
    store.put(&path(114), secret()).await.unwrap();
}

#[tokio::test]
async fn a_card_that_is_slow_to_open_does_not_count_as_hung() {
    let card = Card::new();
    card.chip().start = Duration::from_secs(6);
    open_with(&card, Pkcs11Config { hang_after: Duration::from_secs(4), ..config() })
        .await
        .unwrap();
}

#[tokio::test]
async fn a_yubihsm_takes_its_keys_id_before_the_password_and_is_missed_when_pulled() {
    let (card, pin) = (Card::new(), Pin::from(&*format!("0001{}", "p".repeat(64))));
    card.chip().is_yubihsm = true;
    card.chip().pin = pin.clone();
    let with = |pin| Pkcs11Config::new("fake", Pins::new(pin));
    let short = open_with(&card, with("password".into())).await;
    assert_eq!(short.err(), Some(OpenError::PinLength { min: 12, max: 68 }));
    let client = open_with(&card, with(pin)).await.unwrap();
    card.chip().pull();
    until(async || matches!(client.info().await, Err(DeviceError::Unavailable(_)))).await;
}
