//! A power cut at every call of every kind of change, and at every call of the recovery after it.

use std::collections::BTreeSet;

use hsm_core::*;

use super::{
    bench::{EPOCH, Seat, fence, lift, open_with, record, set_record, stamp, store, with_history},
    card::{Card, Cut},
};
use crate::Pkcs11Client;

const CUTS: [Cut; 5] = [Cut::Before, Cut::After, Cut::Torn, Cut::Mangled, Cut::Unflushed];
const LATER: Epoch = Epoch { number: 2, owner: 1 };

#[derive(Clone, Debug)]
enum Change {
    Store(Record),
    StoreTogether([Record; 2]),
    Purge(Record),
    Promise,
    Lift,
    Renew,
}

/// All that a card shows of itself, but for its random id, and whether anything is in doubt.
#[derive(Debug, PartialEq)]
struct Contents(Option<Epoch>, Vec<Record>, bool);

async fn contents(seat: &Seat) -> Contents {
    let client = seat.open().await;
    // A renewal that goes on by itself ends first.
    client.scrub().await.unwrap();
    let inventory = client.inventory(None).await.unwrap();
    let in_doubt = inventory.blindspots != Blindspots::None;
    let mut records = Vec::new();
    for entry in inventory.entries {
        records.extend(client.read(&entry.key).await.unwrap());
    }
    client.close().await.unwrap();
    match inventory.state {
        DeviceState::Ready { promised, .. } => Contents(Some(promised), records, in_doubt),
        DeviceState::Blank => Contents(None, records, in_doubt),
        other => panic!("the card is {other:?}"),
    }
}

async fn make(client: &Pkcs11Client, change: &Change) -> Result<(), DeviceError> {
    match change {
        Change::Store(record) => store(client, record).await,
        Change::Purge(record) => {
            client.purge(fence(client, EPOCH).await, record.key(), record.stamp()).await
        }
        Change::Promise => client.promise(fence(client, LATER).await).await,
        Change::Lift => lift(client, EPOCH).await,
        Change::Renew => client.renew().await,
        Change::StoreTogether([one, other]) => {
            let fences = [fence(client, EPOCH).await, fence(client, EPOCH).await];
            let stores = fences.into_iter().zip([one.clone(), other.clone()]).collect();
            client.store_many(stores).await.into_iter().collect()
        }
    }
}

/// Makes a change on a copy of the card, after `arm` has laid a fault. Says if it was acknowledged.
async fn attempt(original: &Seat, change: &Change, arm: impl FnOnce(&Seat)) -> (Seat, bool) {
    let seat = original.duplicate();
    let client = seat.open().await;
    arm(&seat);
    let acknowledged = make(&client, change).await.is_ok();
    client.close().await.unwrap();
    // The power may also fail just after the answer.
    if acknowledged {
        seat.card.chip().lose_power(Cut::Unflushed);
        seat.card.chip().plugged = true;
    }
    (seat, acknowledged)
}

/// Plugs the card back in, and says whether the fault that was laid has struck.
fn restore_power(seat: &Seat) -> bool {
    let mut chip = seat.card.chip();
    chip.plugged = true;
    chip.cut.take().is_none() & chip.failed_write.take().is_none()
}

/// What tells the states after two cuts apart. Values differ by their nonces anyway.
fn shape(seat: &Seat) -> String {
    let chip = seat.card.chip();
    let objects = chip.flash.iter().map(|it| (&it.label, it.value.as_ref().map(Vec::len)));
    let free = |bytes: &[u8]| bytes.chunks(16).filter(|slot| slot.starts_with(b".\0\0\0")).count();
    let files = seat.files().into_iter().map(|(_, bytes)| (bytes.len(), free(&bytes)));
    format!("{:?} {:?}", Vec::from_iter(objects), Vec::from_iter(files))
}

async fn survives_every_fault(original: &Seat, change: Change) {
    let before = contents(original).await;
    let after = contents(&attempt(original, &change, |_| {}).await.0).await;
    let is_renewal = matches!(change, Change::Renew);
    assert!((before == after) == is_renewal && !after.2, "no change leaves doubt");
    let check = async |seat: &Seat, acknowledged: bool, what: String| {
        if is_renewal {
            is_right_or_unknown_without_its_disk(seat, &before, &what).await;
        }
        let found = contents(seat).await;
        assert!(
            found == after || found == before && !acknowledged,
            "{what} of {change:?}: {found:?}"
        );
        assert_eq!(contents(seat).await, found, "{what}: the next opening differs");
        // Whatever was left behind, the change can be made in the end.
        if found == before {
            let (seat, acknowledged) = attempt(seat, &change, |_| {}).await;
            assert!(acknowledged && contents(&seat).await == after, "{what}, and a retry");
            assert!(!(is_renewal && seat.card.has_loose_objects()), "{what}");
        }
    };

    let mut seen = BTreeSet::new();
    for cut in CUTS {
        let mut recovered = BTreeSet::new();
        for call in 0.. {
            let (seat, acknowledged) =
                attempt(original, &change, |seat| seat.card.chip().cut = Some((call, cut))).await;
            if !restore_power(&seat) {
                assert!(acknowledged && call > 2);
                break;
            }
            if !recovered.insert((shape(&seat), acknowledged)) {
                continue;
            }
            let mut seats = cuts_of_the_recovery(&seat, cut).await;
            seats.insert(0, seat);
            for (again, seat) in seats.iter().enumerate() {
                if seen.insert((shape(seat), acknowledged)) {
                    let what = format!("{cut:?} call {call}, and {again} of the recovery");
                    check(seat, acknowledged, what).await;
                }
            }
        }
    }
    for write in 0.. {
        let (seat, acknowledged) =
            attempt(original, &change, |seat| seat.card.chip().failed_write = Some(write)).await;
        if !restore_power(&seat) {
            break;
        }
        check(&seat, acknowledged, format!("failed write {write}")).await;
    }
}

async fn is_right_or_unknown_without_its_disk(seat: &Seat, held: &Contents, what: &str) {
    let moved = Seat::new(seat.card.duplicate());
    let client = moved.open().await;
    for record in &held.1 {
        match client.read(record.key()).await {
            Ok(Some(read)) => assert_eq!(read.stamp(), record.stamp(), "{what}"),
            other => assert_eq!(other, Err(DeviceError::Unreadable), "{what}"),
        }
    }
    client.close().await.unwrap();
}

/// Copies of the card after a cut at each call of an opening, if that opening writes.
async fn cuts_of_the_recovery(original: &Seat, cut: Cut) -> Vec<Seat> {
    let (mut seats, whole) = (Vec::new(), original.duplicate());
    contents(&whole).await;
    for call in (0..).take_while(|_| whole.card.chip().flash != original.card.chip().flash) {
        let seat = original.duplicate();
        seat.card.chip().cut = Some((call, cut));
        if let Ok(client) = open_with(&seat.card, seat.config()).await {
            client.close().await.unwrap();
        }
        if !restore_power(&seat) {
            break;
        }
        if seat.card.chip().flash != original.card.chip().flash {
            seats.push(seat);
        }
    }
    seats
}

fn card(opensc: u8) -> Card {
    let card = Card::new();
    card.chip().opensc = opensc;
    card
}

/// Tries a change on a card with pages that holds these records, under an OpenSC that reports its
/// failures and under one that does not.
async fn on_pages_with(held: &[&Record], change: Change) {
    for opensc in [23, 26] {
        let seat = Seat::holding(card(opensc), &[&[&set_record()], held].concat()).await;
        assert!(!seat.card.has_loose_objects());
        survives_every_fault(&seat, change.clone()).await;
    }
}

/// The same in both formats, beside a bystander.
async fn on_cards_with(held: &[&Record], change: Change) {
    let bystander = record("bystander", 10);
    let held = [held, &[&bystander]].concat();
    for opensc in [23, 26] {
        survives_every_fault(&Seat::holding(card(opensc), &held).await, change.clone()).await;
    }
    on_pages_with(&held, change).await;
}

#[tokio::test]
async fn a_first_write_is_whole_or_proven_absent() {
    for bytes in [10, 3000] {
        on_cards_with(&[], Change::Store(record("db", bytes))).await;
    }
}

#[tokio::test]
async fn an_overwrite_leaves_the_old_or_the_new() {
    for (old, new) in [(10, 10), (10, 3000), (3000, 1500)] {
        on_cards_with(&[&record("db", old)], Change::Store(record("db", new))).await;
    }
}

#[tokio::test]
async fn a_delete_leaves_the_secret_or_its_tombstone() {
    let old = record("db", 3000);
    on_cards_with(
        &[&old],
        Change::Store(Record::new_tombstone("db".parse().unwrap(), stamp(), 1, 0)),
    )
    .await;
}

#[tokio::test]
async fn a_purge_leaves_the_record_or_a_proven_absence() {
    for old in [record("db", 10), record("db", 3000)] {
        on_cards_with(&[&old], Change::Purge(old.clone())).await;
    }
}

#[tokio::test]
async fn a_header_update_leaves_the_old_promise_or_the_new() {
    on_cards_with(&[], Change::Promise).await;
}

#[tokio::test]
async fn a_first_promise_leaves_a_blank_card_or_a_ready_one() {
    for (opensc, derives_keys) in [(23, true), (26, true), (23, false), (26, false)] {
        let seat = Seat::new(Card::new());
        seat.card.chip().opensc = opensc;
        seat.card.chip().derives_keys = derives_keys;
        survives_every_fault(&seat, Change::Promise).await;
    }
}

/// A card with a bystander, which has lost the label of one record and the value of another.
async fn damaged(opensc: u8) -> Seat {
    let seat = Seat::new(Card::new());
    seat.card.chip().opensc = opensc;
    let client = seat.claim().await;
    for path in ["db", "corrupt", "bystander"] {
        store(&client, &record(path, 10)).await.unwrap();
    }
    client.close().await.unwrap();
    seat.card.chip().flash[3].label = None;
    seat.card.chip().flash[4].value = Some(vec![1]);
    seat
}

#[tokio::test]
async fn lifting_a_doubt_leaves_it_or_ends_it_for_good() {
    let with_no_census = Seat::new(damaged(23).await.card);
    for seat in [damaged(23).await, damaged(26).await, with_no_census] {
        survives_every_fault(&seat, Change::Lift).await;
    }
}

#[tokio::test]
async fn a_repair_leaves_the_doubt_or_the_record() {
    let seat = damaged(23).await;
    let client = seat.open().await;
    store(&client, &record("corrupt", 10)).await.unwrap();
    client.close().await.unwrap();
    survives_every_fault(&seat, Change::Store(record("db", 10))).await;
}

#[tokio::test]
async fn a_record_that_moves_into_another_page_is_in_just_one() {
    let held = [record("db", 10), record("neighbour", 750), record("lodger", 400)];
    on_pages_with(&held.each_ref(), Change::Store(record("db", 300))).await;
}

#[tokio::test]
async fn records_that_share_a_write_to_one_page_come_together() {
    let held = record("db", 10);
    on_pages_with(&[&held], Change::StoreTogether([record("db", 10), record("new", 10)])).await;
}

#[tokio::test]
async fn freeing_a_page_loses_none_of_its_records() {
    let held = ["a", "b", "c"].map(|path| record(path, 850));
    let shrunk = [record("a", 10), record("b", 500)];
    let held: Vec<_> = held.iter().chain(&shrunk).collect();
    let (seat, change) = (
        Seat::holding(card(23), &[&[&set_record()], &held[..]].concat()).await,
        Change::Store(record("c", 10)),
    );
    let tidied = attempt(&seat, &change, |_| {}).await.0;
    assert!(tidied.card.chip().flash.len() < seat.card.chip().flash.len());
    on_pages_with(&held, change).await;
}

#[tokio::test]
async fn a_write_to_the_annex_leaves_the_old_value_and_history_or_the_new() {
    let old = record("db", 5000).in_annex(true);
    on_pages_with(&[&old], Change::Store(record("db", 5000).in_annex(true))).await;
    on_pages_with(&[&old], Change::Store(with_history("db"))).await;
}

#[tokio::test]
async fn a_card_takes_pages_with_the_record_of_its_set() {
    for opensc in [23, 26] {
        survives_every_fault(&Seat::holding(card(opensc), &[]).await, Change::Store(set_record()))
            .await;
    }
}

#[tokio::test]
async fn a_lost_page_stays_in_doubt_or_is_given_up_for_good() {
    let seat = Seat::holding(card(23), &[&set_record(), &record("db", 900)]).await;
    seat.card.chip().flash.remove(3);
    survives_every_fault(&seat, Change::Store(record("db", 10))).await;
    survives_every_fault(&Seat::new(seat.card.duplicate()), Change::Lift).await;
    survives_every_fault(&seat, Change::Lift).await;
}

#[tokio::test]
async fn a_renewal_loses_nothing() {
    let held = [set_record(), record("large", 1200).in_annex(true), record("db", 900)];
    survives_every_fault(&Seat::holding(card(26), &held.each_ref()).await, Change::Renew).await;
}

#[tokio::test]
async fn the_conversion_of_a_stick_loses_nothing() {
    let held = [record("db", 1200), set_record()];
    survives_every_fault(&Seat::holding(card(23), &held.each_ref()).await, Change::Renew).await;
}

#[tokio::test]
async fn the_conversion_of_a_token_with_no_limit_loses_nothing() {
    let (token, held) = (card(23), [with_history("db"), set_record()]);
    token.chip().maker = "SoftHSM";
    token.chip().object_bytes = usize::MAX;
    survives_every_fault(&Seat::holding(token, &held.each_ref()).await, Change::Renew).await;
}

#[tokio::test]
async fn a_stick_with_no_room_for_the_mark_loses_nothing() {
    let seat = Seat::holding(card(23), &[&record("db", 10), &set_record()]).await;
    seat.card.chip().destroys_until_room = 2;
    survives_every_fault(&seat, Change::Renew).await;
}
