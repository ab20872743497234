//! A power cut at every call of every kind of change, and at every call of the recovery after it.

use hsm_core::*;

use super::{
    bench::{EPOCH, claim, config, fence, open, open_with, record, stamp, store},
    card::{Card, Cut},
};
use crate::Pkcs11Client;

const CUTS: [Cut; 4] = [Cut::Before, Cut::After, Cut::Torn, Cut::Mangled];
const LATER: Epoch = Epoch { number: 2, owner: 1 };

#[derive(Clone, Debug)]
enum Change {
    Store(Record),
    Purge(Record),
    Promise,
}

/// All that a card shows of itself, but for its random id.
#[derive(Debug, PartialEq)]
struct Contents(Option<Epoch>, Vec<Record>);

/// Fails if anything is in doubt.
async fn contents(card: &Card) -> Contents {
    let client = open(card).await;
    let inventory = client.inventory(None).await.unwrap();
    assert_eq!(inventory.blindspots, Blindspots::None);
    let mut records = Vec::new();
    for entry in inventory.entries {
        records.extend(client.read(&entry.key).await.unwrap());
    }
    client.close().await.unwrap();
    match inventory.state {
        DeviceState::Ready { promised, .. } => Contents(Some(promised), records),
        DeviceState::Blank => Contents(None, records),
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
    }
}

/// Makes a change on a copy of the card, after `arm` has laid a fault. Says if it was acknowledged.
async fn attempt(original: &Card, change: &Change, arm: impl FnOnce(&Card)) -> (Card, bool) {
    let card = original.duplicate();
    let client = open(&card).await;
    arm(&card);
    let acknowledged = make(&client, change).await.is_ok();
    client.close().await.unwrap();
    (card, acknowledged)
}

/// Plugs the card back in, and says whether the fault that was laid has struck.
fn restore_power(card: &Card) -> bool {
    let mut chip = card.chip();
    chip.plugged = true;
    chip.cut.take().is_none() & chip.failed_write.take().is_none()
}

async fn survives_every_fault(original: &Card, change: Change) {
    let before = contents(original).await;
    let after = contents(&attempt(original, &change, |_| {}).await.0).await;
    assert_ne!(before, after);
    let check = async |card: &Card, acknowledged: bool, what: String| {
        let found = contents(card).await;
        assert!(
            found == after || found == before && !acknowledged,
            "{what} of {change:?}: {found:?}"
        );
        assert_eq!(contents(card).await, found, "{what}: the next opening differs");
        // Whatever was left behind, the change can be made in the end.
        if found == before {
            assert_eq!(
                contents(&attempt(card, &change, |_| {}).await.0).await,
                after,
                "{what}, and a retry"
            );
        }
    };

    for cut in CUTS {
        for call in 0.. {
            let (card, acknowledged) =
                attempt(original, &change, |card| card.chip().cut = Some((call, cut))).await;
            if !restore_power(&card) {
                assert!(acknowledged && call > 2);
                break;
            }
            for (again, card) in cuts_of_the_recovery(&card, cut).await.iter().enumerate() {
                check(
                    card,
                    acknowledged,
                    format!("{cut:?} call {call}, and {again} of the recovery"),
                )
                .await;
            }
            check(&card, acknowledged, format!("{cut:?} call {call}")).await;
        }
    }
    for write in 0.. {
        let (card, acknowledged) =
            attempt(original, &change, |card| card.chip().failed_write = Some(write)).await;
        if !restore_power(&card) {
            break;
        }
        check(&card, acknowledged, format!("failed write {write}")).await;
    }
}

/// Copies of the card after a cut at each call of an opening, if that opening writes.
async fn cuts_of_the_recovery(original: &Card, cut: Cut) -> Vec<Card> {
    let (mut cards, whole) = (Vec::new(), original.duplicate());
    contents(&whole).await;
    for call in (0..).take_while(|_| whole.chip().flash != original.chip().flash) {
        let card = original.duplicate();
        card.chip().cut = Some((call, cut));
        if let Ok(client) = open_with(&card, config()).await {
            client.close().await.unwrap();
        }
        if !restore_power(&card) {
            break;
        }
        if card.chip().flash != original.chip().flash {
            cards.push(card);
        }
    }
    cards
}

/// Tries a change on a card that holds these records and a bystander, under an OpenSC that reports
/// its failures and under one that does not.
async fn on_cards_with(held: &[&Record], change: Change) {
    for opensc in [23, 26] {
        let card = Card::new();
        card.chip().opensc = opensc;
        let client = claim(&card).await;
        for record in held.iter().copied().chain([&record("bystander", 10)]) {
            store(&client, record).await.unwrap();
        }
        client.close().await.unwrap();
        survives_every_fault(&card, change.clone()).await;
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
        let card = Card::new();
        card.chip().opensc = opensc;
        card.chip().derives_keys = derives_keys;
        survives_every_fault(&card, Change::Promise).await;
    }
}
