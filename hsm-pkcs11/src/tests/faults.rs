//! Cards that lie, decay, hang and go away.

use std::{fs::File, time::Duration};

use futures::future::join_all;
use hsm_core::*;
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

use super::{
    bench::{EPOCH, claim, config, fence, open, open_with, record, store, until},
    card::{Card, Cut, Stored},
};
use crate::{OpenError, Pkcs11Client};

/// A card with `db` and `other` on it, in that order.
async fn with_two(bytes: usize) -> (Card, Pkcs11Client, [Record; 2]) {
    let (card, records) = (Card::new(), [record("db", bytes), record("other", 10)]);
    let client = claim(&card).await;
    for record in &records {
        store(&client, record).await.unwrap();
    }
    (card, client, records)
}

async fn holds(client: &Pkcs11Client, record: &Record) -> bool {
    client.read(record.key()).await == Ok(Some(record.clone()))
}

#[tokio::test]
async fn conforms_however_the_card_keeps_its_key_and_reports_its_writes() {
    for (opensc, derives_keys, protection) in
        [(23, true, KeyProtection::Derived), (26, false, KeyProtection::Stored)]
    {
        let card = Card::new();
        card.chip().opensc = opensc;
        card.chip().derives_keys = derives_keys;
        let client = open(&card).await;
        conformance::run(&client).await;
        assert_eq!(client.info().await.unwrap().key_protection, protection);
    }
}

#[tokio::test]
async fn a_dump_of_the_flash_shows_nothing() {
    let card = Card::new();
    let secret = Secret::new([("marker-key", "marker-value")]).unwrap();
    let marked =
        Record::new_secret("marker-path".parse().unwrap(), super::bench::stamp(), secret, 1, 0);
    store(&claim(&card).await, &marked).await.unwrap();
    let objects = card.chip().flash.clone().into_iter();
    let dump: Vec<u8> = objects
        .flat_map(|it| [it.label.unwrap().into_bytes(), it.value.unwrap()].concat())
        .collect();
    assert!(dump.len() > 200 && !String::from_utf8_lossy(&dump).contains("marker"));
}

#[tokio::test]
async fn a_pulled_card_is_not_served_from_the_cache_and_serves_again_when_it_returns() {
    let (card, client, [db, _]) = with_two(10).await;
    let before = fence(&client, EPOCH).await;
    card.chip().pull();
    until(async || matches!(client.read(db.key()).await, Err(DeviceError::Unavailable(_)))).await;
    assert!(matches!(client.inventory(None).await, Err(DeviceError::Unavailable(_))));
    assert!(matches!(
        client.store(before, record("db", 10)).await,
        Err(DeviceError::Unavailable(_))
    ));

    card.chip().plugged = true;
    until(async || holds(&client, &db).await).await;
    assert_eq!(client.store(before, record("db", 10)).await, Err(DeviceError::Late));
    store(&client, &record("db", 10)).await.unwrap();
}

#[tokio::test]
async fn an_opening_that_is_cut_short_shows_nothing_rather_than_too_little() {
    let (original, client, _) = with_two(10).await;
    client.close().await.unwrap();
    for call in 0.. {
        let card = original.duplicate();
        card.chip().cut = Some((call, Cut::Before));
        let opened = open_with(&card, config()).await;
        assert_eq!(opened.is_ok(), card.chip().cut.is_some(), "call {call}");
        if opened.is_ok() {
            break;
        }
    }
}

#[tokio::test]
async fn reads_cost_no_call_and_any_number_of_changes_one_session() {
    let (card, client, [db, _]) = with_two(10).await;
    let before = card.chip().counts;
    assert!(join_all((0..50).map(|_| holds(&client, &db))).await.into_iter().all(|held| held));
    assert_eq!(card.chip().counts, before);

    for round in 0..1000 {
        match round % 20 {
            0 => {
                card.chip().failed_write = Some(0);
                let stored = store(&client, &record("db", 10)).await;
                assert!(matches!(stored, Err(DeviceError::Failed(_))), "{stored:?}");
            }
            1 => drop(futures::FutureExt::now_or_never(store(&client, &record("db", 10)))),
            _ => store(&client, &record("db", 10)).await.unwrap(),
        }
        assert!(card.chip().counts.sessions <= 1);
    }
    assert_eq!(card.chip().counts.logins - before.logins, 50, "only a failure needs a new login");
}

#[tokio::test]
async fn a_dropped_login_fails_neither_a_read_nor_a_write() {
    for opensc in [23, 26] {
        let (card, client, [db, _]) = with_two(10).await;
        card.chip().opensc = opensc;
        client.scrub().await.unwrap();
        card.chip().logged_in = false;
        assert!(holds(&client, &db).await);
        let new = record("db", 3000);
        store(&client, &new).await.unwrap();
        assert!(holds(&client, &new).await && !client.info().await.unwrap().suspect);
    }
}

#[tokio::test]
async fn a_write_that_the_card_cannot_take_names_the_cause_and_keeps_the_old_value() {
    let (card, client, [db, _]) = with_two(10).await;
    let flash = card.chip().flash.clone();
    card.chip().opensc = 26;
    client.scrub().await.unwrap();
    card.chip().object_bytes = 600;
    let cut = store(&client, &record("db", 3000)).await;
    assert!(
        matches!(&cut, Err(DeviceError::Failed(cause)) if cause.contains("kept 600 of an object's 1024 bytes"))
    );
    card.chip().object_bytes = 1024;
    card.chip().memory_bytes = 2000;
    assert!(matches!(store(&client, &record("db", 3000)).await, Err(DeviceError::Full { .. })));
    assert!(holds(&client, &db).await && card.chip().flash == flash);
}

#[tokio::test]
async fn a_scrub_finds_decay_which_is_unknown_and_blocks_nothing_else() {
    let (card, client, [db, other]) = with_two(3000).await;
    let (session, writes) = (fence(&client, EPOCH).await.session, card.chip().counts.writes);
    client.scrub().await.unwrap();
    assert_eq!((fence(&client, EPOCH).await.session, card.chip().counts.writes), (session, writes));

    card.chip().flash[4].value.as_mut().unwrap()[500] ^= 1;
    client.scrub().await.unwrap();
    assert_eq!(client.read(db.key()).await, Err(DeviceError::Unreadable));
    assert_eq!(client.read(&RecordKey::Set).await, Ok(None));
    assert!(holds(&client, &other).await && card.chip().counts.writes == writes);

    store(&client, &db).await.unwrap();
    client.scrub().await.unwrap();
    assert!(holds(&client, &db).await && client.info().await.unwrap().ghosts == 0);
}

#[tokio::test]
async fn the_scrub_also_runs_unasked() {
    let (card, client, [db, _]) = with_two(10).await;
    client.close().await.unwrap();
    let mut config = config();
    config.scrub_interval = Duration::from_millis(1);
    let client = open_with(&card, config).await.unwrap();
    card.chip().flash[3].value = None;
    until(async || client.read(db.key()).await == Err(DeviceError::Unreadable)).await;
}

#[tokio::test]
async fn without_its_header_or_its_key_a_card_is_damaged_and_left_untouched() {
    for lost in [0, 2] {
        let (card, client, _) = with_two(10).await;
        card.chip().flash.remove(lost);
        let flash = card.chip().flash.clone();
        client.scrub().await.unwrap();
        assert_eq!(client.inventory(None).await.unwrap().state, DeviceState::Damaged);
        assert_eq!(client.promise(fence(&client, EPOCH).await).await, Err(DeviceError::ReadOnly));
        assert_eq!(card.chip().flash, flash);
    }
}

#[tokio::test]
async fn foreign_objects_and_ghosts_take_room_and_are_never_touched() {
    let card = Card::new();
    let mut others = vec![
        Stored::data("someone's", b"value"),
        Stored::data("HSMS1.not-ours", b"value"),
        Stored::data("", b""),
    ];
    others[2].label = None;
    card.chip().flash = others.clone();
    let client = claim(&card).await;
    store(&client, &record("db", 10)).await.unwrap();
    client.scrub().await.unwrap();
    assert_eq!(client.inventory(None).await.unwrap().capacity.unwrap().free, 120 - 3 - 4);
    assert_eq!((client.info().await.unwrap().ghosts, &card.chip().flash[..3]), (1, &others[..]));
}

#[tokio::test]
async fn a_card_at_the_modules_limit_proves_no_absence() {
    let (card, client, [db, _]) = with_two(10).await;
    let hidden = card.chip().flash.remove(3);
    card.chip().flash.insert(0, hidden);
    card.chip().flash.extend((0..124).map(|_| Stored::data("someone's", b"value")));
    client.scrub().await.unwrap();
    assert_eq!(client.read(db.key()).await, Err(DeviceError::Unreadable));
    assert!(matches!(store(&client, &record("db", 10)).await, Err(DeviceError::Full { .. })));
    let promised = client.promise(fence(&client, Epoch { number: 9, ..EPOCH }).await).await;
    assert!(matches!(promised, Err(DeviceError::Full { .. })), "{promised:?}");
    assert_eq!(card.chip().flash.len(), 129);
}

#[tokio::test]
async fn a_later_format_is_not_opened() {
    let card = Card::new();
    card.chip().flash.push(Stored::data("HSMS3.KEY", b"?"));
    assert_eq!(open_with(&card, config()).await.err(), Some(OpenError::LaterFormat));
}

#[tokio::test]
async fn a_hung_module_fails_calls_instead_of_hanging_them() {
    let (card, client, [db, _]) = with_two(10).await;
    client.close().await.unwrap();
    let mut config = config();
    config.hang_after = Duration::from_millis(500);
    let client = open_with(&card, config.clone()).await.unwrap();
    let hangs = |error: DeviceError| error.to_string().contains("hangs");
    let (fence, new) = (fence(&client, EPOCH).await, record("other", 10));
    card.chip().hangs = true;
    assert!(client.store(fence, new).await.is_err_and(hangs));
    assert!(client.inventory(None).await.is_err_and(hangs) && client.hung_for().is_some());
    let starting = Pkcs11Client::start_on(card.duplicate().reader(), config).unwrap();
    assert!(starting.first_opening().await.is_err_and(|error| error.to_string().contains("hangs")));

    card.chip().hangs = false;
    until(async || holds(&client, &db).await).await;
}

#[tokio::test]
async fn cards_that_share_a_lock_are_written_in_turn() {
    let (card, client, _) = with_two(10).await;
    client.close().await.unwrap();
    let lock = tempfile::NamedTempFile::new().unwrap();
    let mut config = config();
    config.write_lock = Some(lock.path().into());
    let client = open_with(&card, config).await.unwrap();

    card.chip().hangs = true;
    let (new, neighbour) = (record("db", 10), File::open(lock.path()).unwrap());
    let (stored, ()) = tokio::join!(store(&client, &new), async {
        until(async || neighbour.try_lock().inspect(|()| neighbour.unlock().unwrap()).is_err())
            .await;
        card.chip().hangs = false;
    });
    assert!(stored.is_ok() && neighbour.try_lock().is_ok());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn whatever_bytes_a_card_gives_a_record_is_right_or_unknown(
        damage in vec((any::<Index>(), any::<Index>(), vec(any::<u8>(), 0..40), any::<bool>()), 1..4),
    ) {
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
            let (card, client, records) = with_two(2500).await;
            for (object, at, bytes, cut) in damage {
                let mut chip = card.chip();
                let value = object.get_mut(&mut chip.flash).value.as_mut().unwrap();
                let at = at.index(value.len() + 1);
                value.splice(at..if cut { value.len() } else { at }, bytes);
            }
            client.scrub().await.unwrap();
            for record in records {
                assert!(holds(&client, &record).await || client.read(record.key()).await == Err(DeviceError::Unreadable));
            }
        });
    }
}
