//! Damage that takes a record's label with it.

use std::fs;

use hsm_core::*;

use super::{
    bench::{EPOCH, Seat, claim, fence, lift, open, open_with, record, store},
    card::{Card, Stored},
};
use crate::Pkcs11Client;

/// Where `db` and the header lie in the flash, after the key pair.
const HEADER: usize = 2;
const DB: usize = 3;

type Damage = fn(&mut Vec<Stored>);

const GHOST: Damage = |flash| (flash[DB].label, flash[DB].value) = (None, None);

/// These leave an object behind.
const TRACES: [Damage; 4] = [
    GHOST,
    |flash| flash[DB].label = Some(String::new()),
    |flash| flash[DB].label.iter_mut().for_each(|label| label.replace_range(8..9, "?")),
    |flash| flash[DB].label.iter_mut().for_each(|label| label.replace_range(..1, "I")),
];

/// These only a census can show.
const TRACELESS: [Damage; 2] = [
    |flash| drop(flash.remove(DB)),
    |flash| flash[DB].label.iter_mut().for_each(|it| it.replace_range(6..26, &"7".repeat(20))),
];

async fn with_two() -> (Seat, [Record; 2]) {
    let (seat, records) = (Seat::new(Card::new()), [record("db", 10), record("other", 10)]);
    let client = seat.claim().await;
    for record in &records {
        store(&client, record).await.unwrap();
    }
    client.close().await.unwrap();
    (seat, records)
}

fn add_ghost(card: &Card) {
    let mut ghost = Stored::data("", b"");
    ghost.label = None;
    card.chip().flash.push(ghost);
}

/// The paths among `db` and `never` that the device can't speak for, and why.
async fn doubt_of(client: &Pkcs11Client) -> (Vec<&'static str>, Doubt) {
    let inventory = client.inventory(None).await.unwrap();
    let mut paths = vec!["db", "never"];
    paths.retain(|path| inventory.blindspots.covers(record(path, 1).key()));
    (paths, inventory.doubt)
}

async fn doubt_after_a_restart(seat: &Seat) -> (Vec<&'static str>, Doubt) {
    let client = seat.open().await;
    let doubt = doubt_of(&client).await;
    client.close().await.unwrap();
    doubt
}

fn none() -> (Vec<&'static str>, Doubt) {
    (vec![], Doubt::Lasting)
}

/// Neither restarts nor other changes end the doubt. A purge does, here and on any other machine.
async fn lasts_until_lifted(seat: &Seat, doubt: (Vec<&str>, Doubt)) {
    let flash = seat.card.chip().flash.clone();
    assert_eq!(doubt_after_a_restart(seat).await, doubt);
    assert_eq!(seat.card.chip().flash, flash);

    let (client, later) = (seat.open().await, Epoch { number: 2, ..EPOCH });
    store(&client, &record("new", 10)).await.unwrap();
    client.promise(fence(&client, later).await).await.unwrap();
    client.close().await.unwrap();
    let client = seat.open().await;
    assert_eq!(doubt_of(&client).await, doubt);

    lift(&client, later).await.unwrap();
    assert_eq!(doubt_of(&client).await, none());
    assert_eq!(client.inventory(None).await.unwrap().entries.len(), 2);
    client.close().await.unwrap();
    let writes = seat.card.chip().counts.writes;
    assert_eq!(doubt_after_a_restart(seat).await, none());
    assert_eq!(doubt_after_a_restart(&Seat::new(seat.card.clone())).await, none());
    assert_eq!(seat.card.chip().counts.writes, writes);
}

#[tokio::test]
async fn the_census_names_the_lost_record_whatever_the_damage() {
    let corrupt: Damage = |flash| flash[DB].value = None;
    for damage in TRACES.into_iter().chain(TRACELESS).chain([corrupt]) {
        let (seat, _) = with_two().await;
        damage(&mut seat.card.chip().flash);
        lasts_until_lifted(&seat, (vec!["db"], Doubt::Damage)).await;
    }
}

#[tokio::test]
async fn with_no_census_any_record_may_be_the_nameless_one() {
    for damage in TRACES {
        let moved = Seat::new(with_two().await.0.card);
        damage(&mut moved.card.chip().flash);
        lasts_until_lifted(&moved, (vec!["db", "never"], Doubt::Damage)).await;
    }
}

#[tokio::test]
async fn storing_the_lost_record_again_ends_the_doubt() {
    let (seat, [db, _]) = with_two().await;
    GHOST(&mut seat.card.chip().flash);
    let client = seat.open().await;
    store(&client, &db).await.unwrap();
    client.close().await.unwrap();
    assert_eq!(doubt_after_a_restart(&seat).await, none());
    assert_eq!(doubt_after_a_restart(&Seat::new(seat.card)).await, none());
}

#[tokio::test]
async fn a_harmless_ghost_is_accounted_for_and_hides_no_later_loss() {
    let (seat, _) = with_two().await;
    add_ghost(&seat.card);
    let client = seat.open().await;
    assert_eq!(doubt_of(&client).await, none());
    store(&client, &record("other", 10)).await.unwrap();
    client.close().await.unwrap();
    assert_eq!(doubt_after_a_restart(&Seat::new(seat.card.clone())).await, none());

    seat.card.chip().flash.last_mut().unwrap().label = None;
    let moved = Seat::new(seat.card);
    assert_eq!(doubt_after_a_restart(&moved).await, (vec!["db", "never"], Doubt::Damage));
}

#[tokio::test]
async fn a_cut_or_garbled_census_counts_as_none() {
    let spoilers: [fn(&mut Vec<u8>); 5] = [
        Vec::clear,
        |bytes| bytes.truncate(32),
        |bytes| bytes.truncate(bytes.len() - 1),
        |bytes| bytes[40] ^= 1,
        |bytes| bytes[32..].fill(0),
    ];
    for spoil in spoilers {
        let (seat, _) = with_two().await;
        let (file, mut bytes) = seat.files().pop().unwrap();
        spoil(&mut bytes);
        fs::write(file, bytes).unwrap();
        assert_eq!(doubt_after_a_restart(&seat.duplicate()).await, none());
        GHOST(&mut seat.card.chip().flash);
        assert_eq!(doubt_after_a_restart(&seat).await, (vec!["db", "never"], Doubt::Damage));
    }
}

#[tokio::test]
async fn a_census_is_out_of_date_once_another_agent_has_changed_the_card() {
    let (home, [db, _]) = with_two().await;
    let away = Seat::new(home.card.clone());
    assert_eq!(doubt_after_a_restart(&away).await, none());

    // The owner stays the same, so it asks for no new promise.
    let client = away.open().await;
    client.purge(fence(&client, EPOCH).await, db.key(), db.stamp()).await.unwrap();
    client.close().await.unwrap();
    let client = home.open().await;
    assert_eq!(doubt_of(&client).await, none());
    store(&client, &db).await.unwrap();
    client.close().await.unwrap();

    home.card.chip().flash.last_mut().unwrap().label = None;
    assert_eq!(doubt_after_a_restart(&away).await, (vec!["db", "never"], Doubt::Damage));
    assert_eq!(doubt_after_a_restart(&home).await, (vec!["db"], Doubt::Damage));
}

#[tokio::test]
async fn each_card_has_its_own_census_and_a_blank_one_has_lost_nothing() {
    let (mut seat, _) = with_two().await;
    let first = std::mem::replace(&mut seat.card, Card::new());
    assert_eq!(doubt_after_a_restart(&seat).await, none());
    seat.claim().await.close().await.unwrap();
    assert_eq!(doubt_after_a_restart(&seat).await, none());

    seat.card = first;
    seat.card.chip().flash.remove(DB);
    assert_eq!(doubt_after_a_restart(&seat).await, (vec!["db"], Doubt::Damage));
}

#[tokio::test]
async fn the_census_stays_small_and_true_through_many_changes() {
    let (seat, _) = with_two().await;
    let client = seat.open().await;
    for _ in 0..200 {
        let passing = record("never", 10);
        store(&client, &passing).await.unwrap();
        client.purge(fence(&client, EPOCH).await, passing.key(), passing.stamp()).await.unwrap();
    }
    let files = seat.files();
    store(&client, &record("other", 10)).await.unwrap();
    client.close().await.unwrap();
    // The header has moved to the end, and `db` into its place.
    seat.card.chip().flash.remove(HEADER);
    assert_eq!(doubt_after_a_restart(&seat).await, (vec!["db"], Doubt::Damage));
    assert!(seat.files() == files && files[0].1.len() == 4096);
}

#[tokio::test]
async fn a_read_only_opening_uses_the_census_and_writes_nothing() {
    let (seat, _) = with_two().await;
    let moved = Seat::new(seat.card.duplicate());
    GHOST(&mut seat.card.chip().flash);
    for (seat, doubted) in [(seat, vec!["db"]), (moved, vec![])] {
        let before = (seat.files(), seat.card.chip().counts.writes);
        let mut config = seat.config();
        config.read_only = true;
        let client = open_with(&seat.card, config).await.unwrap();
        assert_eq!(doubt_of(&client).await, (doubted, Doubt::Lasting));
        assert_eq!((seat.files(), seat.card.chip().counts.writes), before);
    }
}

#[tokio::test]
async fn a_client_with_no_directory_still_misses_what_it_has_seen() {
    let card = Card::new();
    let client = claim(&card).await;
    store(&client, &record("db", 10)).await.unwrap();
    card.chip().flash.remove(DB);
    client.scrub().await.unwrap();
    assert_eq!(doubt_of(&client).await, (vec!["db"], Doubt::Damage));
}

#[tokio::test]
async fn nothing_lifts_the_doubt_of_an_overfull_or_damaged_card() {
    let crowd: Damage = |flash| flash.extend((0..123).map(|_| Stored::data("someone's", b"v")));
    for damage in [crowd, |flash| drop(flash.remove(HEADER))] {
        let (seat, _) = with_two().await;
        damage(&mut seat.card.chip().flash);
        assert_eq!(doubt_of(&open(&seat.card).await).await, (vec!["db", "never"], Doubt::Lasting));
    }
}
