//! Deleted secrets on cards: what they cost, and what is left once they are erased.

use hsm_core::{Secret, SecretPath};
use hsm_store::{Condition, Edit, SetChange, Staleness, Store};

use super::{
    bench::{Seat, until},
    card::Card,
    rack::{Rack, path, secret, three, value},
};

async fn write(store: &Store, path: &SecretPath, edit: Edit) {
    store.write(path, edit, Condition::Always).await.unwrap();
}

/// Whether any record of the card and its annex has this value.
async fn holds(seat: &Seat, secret: &Secret) -> bool {
    use hsm_core::HsmClient;
    let copy = seat.duplicate();
    let (client, mut found) = (copy.open().await, false);
    for entry in client.inventory(None).await.unwrap().entries {
        let record = client.read(&entry.key).await.unwrap().unwrap();
        let mut revisions = record.secret().map(AsRef::as_ref).into_iter().chain(record.earlier());
        found |= revisions.any(|it| it.secret == *secret);
    }
    // An opening clears away what no record points to, so there was no such thing.
    assert_eq!(copy.annex().len(), seat.annex().len());
    assert_eq!(copy.card.chip().flash.len(), seat.card.chip().flash.len());
    found
}

#[tokio::test]
async fn a_destroy_or_an_expiry_leaves_nothing_on_a_card_or_its_disk_though_it_was_away() {
    let (seats, secrets) = (three(Card::new), [5000, 100, 100].map(secret));
    let rack = Rack::on(&seats).await;
    let [destroyed, expires, overwritten] = [0, 1, 2].map(|number| path("lab", number));
    for (path, secret) in [&destroyed, &expires, &overwritten].into_iter().zip(&secrets) {
        rack.store.put(path, secret.clone()).await.unwrap();
        rack.store.delete(path).await.unwrap();
    }
    rack.store.put(&overwritten, secret(10)).await.unwrap();
    rack.settle().await;
    rack.stop().await;
    assert!(seats[2].annex().len() == 3 && holds(&seats[2], &secrets[0]).await);

    // The two that stay have lost their disks, so they see nothing to destroy.
    seats[..2].iter().for_each(Seat::delete_annex);
    let rack = Rack::on(&seats[..2]).await;
    write(&rack.store, &destroyed, Edit::Destroy).await;
    rack.stop().await;

    let rack = Rack::on(&seats).await;
    rack.settle().await;
    let trash = rack.store.list_trash("", Staleness::Refuse).await.unwrap().paths;
    assert_eq!(trash, [expires, overwritten]);
    rack.stop().await;
    assert!(!holds(&seats[2], &secrets[0]).await && holds(&seats[0], &secrets[1]).await);

    let rack = Rack::on(&seats[..2]).await;
    rack.store.configure(SetChange::Trash(0)).await.unwrap();
    until(async || seats[0].annex().is_empty() && seats[1].annex().is_empty()).await;
    rack.stop().await;
    let rack = Rack::on(&seats).await;
    rack.settle().await;
    rack.stop().await;
    for seat in &seats {
        for secret in &secrets {
            assert!(seat.annex().is_empty() && !holds(seat, secret).await);
        }
    }
}

#[tokio::test]
async fn a_delete_frees_the_card_at_once_and_is_taken_back_from_one_disk() {
    let (seats, large, at) = (three(Card::new), secret(20_000), path("lab", 0));
    let rack = Rack::on(&seats).await;
    rack.store.put(&at, large.clone()).await.unwrap();
    rack.store.delete(&at).await.unwrap();
    rack.settle().await;
    rack.stop().await;
    assert!(seats.iter().all(|seat| seat.card.chip().flash.len() <= 5));

    seats[1..].iter().for_each(Seat::delete_annex);
    let rack = Rack::on(&seats).await;
    write(&rack.store, &at, Edit::Undelete(None)).await;
    assert_eq!(value(&rack.store, &at).await, large);
}
