//! A power cut at every call of every kind of change, and at every call of the recovery after it.

use hsm_core::*;

use super::{
    bench::{EPOCH, Seat, fence, lift, open_with, record, stamp, store},
    card::{Card, Cut},
};
use crate::Pkcs11Client;

const CUTS: [Cut; 5] = [Cut::Before, Cut::After, Cut::Torn, Cut::Mangled, Cut::Unflushed];
const LATER: Epoch = Epoch { number: 2, owner: 1 };

#[derive(Clone, Debug)]
enum Change {
    Store(Record),
    Purge(Record),
    Promise,
    Lift,
}

/// All that a card shows of itself, but for its random id, and whether anything is in doubt.
#[derive(Debug, PartialEq)]
struct Contents(Option<Epoch>, Vec<Record>, bool);

async fn contents(seat: &Seat) -> Contents {
    let client = seat.open().await;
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

async fn survives_every_fault(original: &Seat, change: Change) {
    let before = contents(original).await;
    let after = contents(&attempt(original, &change, |_| {}).await.0).await;
    assert!(before != after && !after.2, "no change leaves doubt");
    let check = async |seat: &Seat, acknowledged: bool, what: String| {
        let found = contents(seat).await;
        assert!(
            found == after || found == before && !acknowledged,
            "{what} of {change:?}: {found:?}"
        );
        assert_eq!(contents(seat).await, found, "{what}: the next opening differs");
        // Whatever was left behind, the change can be made in the end.
        if found == before {
            assert_eq!(
                contents(&attempt(seat, &change, |_| {}).await.0).await,
                after,
                "{what}, and a retry"
            );
        }
    };

    for cut in CUTS {
        for call in 0.. {
            let (seat, acknowledged) =
                attempt(original, &change, |seat| seat.card.chip().cut = Some((call, cut))).await;
            if !restore_power(&seat) {
                assert!(acknowledged && call > 2);
                break;
            }
            for (again, seat) in cuts_of_the_recovery(&seat, cut).await.iter().enumerate() {
                check(
                    seat,
                    acknowledged,
                    format!("{cut:?} call {call}, and {again} of the recovery"),
                )
                .await;
            }
            check(&seat, acknowledged, format!("{cut:?} call {call}")).await;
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

/// Tries a change on a card that holds these records and a bystander, under an OpenSC that reports
/// its failures and under one that does not.
async fn on_cards_with(held: &[&Record], change: Change) {
    for opensc in [23, 26] {
        let seat = Seat::new(Card::new());
        seat.card.chip().opensc = opensc;
        let client = seat.claim().await;
        for record in held.iter().copied().chain([&record("bystander", 10)]) {
            store(&client, record).await.unwrap();
        }
        client.close().await.unwrap();
        survives_every_fault(&seat, change.clone()).await;
    }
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
