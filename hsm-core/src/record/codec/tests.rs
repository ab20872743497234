use proptest::{
    collection::{btree_map, btree_set, vec},
    prelude::*,
    test_runner::RngSeed,
};

use super::*;
use crate::{DeviceId, Epoch, Group, Metadata, Policy, Secret, SetConfig, SetId};

const STAMP: Stamp = Stamp { epoch: Epoch { number: 1, owner: 2 }, counter: 3 };

fn secret_record(secret: Secret) -> Record {
    Record::new_secret("a/b".parse().unwrap(), STAMP, secret, 7, 1_700_000_000_000)
}

fn any_record() -> impl Strategy<Value = Record> {
    let value = prop_oneof![vec(any::<u8>(), 0..700), vec(0..2u8, 0..3000)];
    let secret = (btree_map("[a-z é/]{1,9}", value, 1..5), btree_map(".*", ".*", 0..3), ".*")
        .prop_map(|(data, labels, description)| {
            let metadata = Metadata { description, labels, ..Metadata::default() };
            secret_record(Secret::new(data).unwrap().with_metadata(metadata).unwrap())
        });
    let tombstone = any::<(u64, u64)>()
        .prop_map(|(version, at)| Record::new_tombstone("x".parse().unwrap(), STAMP, version, at));
    let ids = || btree_set(any::<[u8; 16]>().prop_map(DeviceId::from_bytes), 1..5);
    let set = (ids(), prop::option::of(ids()), any::<u32>()).prop_map(|(ids, others, history)| {
        let mut config = SetConfig::new(SetId::from_bytes([9; 16]), ids, "key".into());
        config.lost = others.clone().unwrap_or_default();
        config.joining = config.lost.first().copied();
        config.previous = others.map(|members| Group { members, policy: Policy::Any });
        Record::new_set(STAMP, SetConfig { history, ..config })
    });
    let with_history = (secret.clone(), secret.clone())
        .prop_map(|(new, old)| new.with_history(old.secret().unwrap(), 3));
    let trash = (tombstone.clone(), secret.clone(), any::<u64>()).prop_map(|(bare, old, at)| {
        let mut deleted = old.secret().unwrap().alone();
        deleted.deleted_at_ms = Some(at);
        bare.with_earlier(&[deleted])
    });
    prop_oneof![3 => secret, 1 => with_history, 1 => tombstone, 1 => trash, 1 => set]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_record_comes_back_whole(record in any_record(), counter: u64) {
        prop_assert_eq!(&Record::decode(&record.encode()).unwrap(), &record);
        let restamped = record.restamped(Stamp { counter, ..STAMP });
        prop_assert_eq!(restamped.encode().len(), record.encode().len());
        prop_assert_eq!(Record::decode(&restamped.encode()).unwrap(), restamped);
    }

    #[test]
    fn a_record_cut_short_is_refused(record in any_record(), cut: prop::sample::Index) {
        let bytes = record.encode();
        prop_assert!(Record::decode(&bytes[..cut.index(bytes.len())]).is_err());
    }

    #[test]
    fn any_bytes_are_refused_at_little_cost(packing in 0..3u8, body in vec(any::<u8>(), 0..300)) {
        let bytes = [&[RecordFormat::V1 as u8, packing][..], &STAMP.to_bytes(), &body].concat();
        let used = allocation_counter::measure(|| assert!(Record::decode(&bytes).is_err()));
        prop_assert!(used.bytes_max <= (BEST_RATIO * bytes.len()) as u64);
    }

    #[test]
    fn damaged_bytes_give_an_error_or_a_valid_record(
        record in any_record(),
        damage in vec(any::<(prop::sample::Index, u8)>(), 1..20),
    ) {
        let mut bytes = record.encode().to_vec();
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        if let Ok(other) = Record::decode(&bytes) {
            prop_assert_eq!(Record::decode(&other.encode()).unwrap(), other);
        }
    }
}

#[test]
fn compresses_only_when_that_helps() {
    let text = secret_record(Secret::new([("k", "line\n".repeat(2000))]).unwrap()).encode();
    assert!(text[1] == DEFLATED && text.len() < 200);
    let noise = crate::random_bytes::<2000>().to_vec();
    assert_eq!(secret_record(Secret::new([("k", noise)]).unwrap()).encode()[1], PLAIN);
}

#[test]
fn the_largest_secret_fits_a_record() {
    let pairs = (0..1000).map(|n| (format!("{n:0253}"), vec![0; (1 << 20) / 1000]));
    let labels = (0..21_000u32).map(|n| (char::from_u32(0x800 + n).unwrap().into(), String::new()));
    let metadata = Metadata { labels: labels.collect(), ..Metadata::default() };
    let record = secret_record(Secret::new(pairs).unwrap().with_metadata(metadata).unwrap());
    assert_eq!(Record::decode(&record.encode()).unwrap(), record);
}

#[test]
fn history_stops_at_its_count_and_at_the_size_of_a_record() {
    for (bytes, kept) in [(10, 3), (600_000, 2), (1 << 20, 0)] {
        let fresh = secret_record(Secret::new([("k", vec![7; bytes])]).unwrap());
        let last =
            (0..5).fold(fresh.clone(), |old, _| fresh.with_history(old.secret().unwrap(), 3));
        assert_eq!(last.secret().unwrap().history.len(), kept);
        assert_eq!(Record::decode(&last.encode()).unwrap(), last);
    }
}

#[test]
fn a_false_length_is_refused_before_anything_is_allocated() {
    assert!(inflate(&[0xff, 0xff, 0xff, 0xff, 3, 0]).is_none());
    assert!(inflate(&[0, 0x10, 0, 0, 3, 0]).is_none());
}

#[test]
fn a_list_of_a_million_empty_entries_is_refused_before_it_is_built() {
    // Revisions in a secret and in a tombstone, and lost devices in the set.
    for (field, entry) in [(0x12, 0x5a), (0x1a, 0x5a), (0x22, 0x32)] {
        let mut body = vec![field];
        prost::encoding::encode_varint(2_000_000, &mut body);
        body.extend([entry, 0].repeat(1_000_000));
        let bytes =
            [&[RecordFormat::V1 as u8, DEFLATED][..], &STAMP.to_bytes(), &deflate(&body).unwrap()]
                .concat();
        let used = allocation_counter::measure(|| assert!(Record::decode(&bytes).is_err()));
        assert!(used.bytes_max < RECORD_BYTES as u64, "{used:?}");
    }
}

#[test]
fn a_later_format_is_named() {
    assert_eq!(Record::decode(&[3, 0]), Err(DecodeError::UnknownFormat(3)));
}

#[test]
fn the_mark_of_a_restore_is_in_a_format_that_the_first_release_refuses() {
    let member = crate::DeviceId::from_bytes([2; 16]);
    let mut config =
        crate::SetConfig::new(crate::SetId::from_bytes([1; 16]), [member].into(), "key".into());
    assert_eq!(Record::new_set(STAMP, config.clone()).encode()[0], 1);
    (config.format, config.restoring) = (RecordFormat::V2, Some("id".into()));
    let record = Record::new_set(STAMP, config);
    let bytes = record.encode();
    assert_eq!((bytes[0], &bytes[bytes.len() - 4..]), (2, &b"\x4a\x02id"[..]));
    assert_eq!(Record::decode(&bytes), Ok(record));
}

#[test]
fn the_trash_has_the_bytes_that_the_format_describes() {
    let revision =
        [&b"\x0a\x18"[..], &STAMP.to_bytes(), b"\x10\x05\x22\x06\x0a\x01k\x12\x01v\x60\x07"]
            .concat();
    let tombstone = [&b"\x08\x05\x10\x07\x5a\x26"[..], &revision].concat();
    let bytes = [&[2, PLAIN][..], &STAMP.to_bytes(), b"\x0a\x01x\x1a\x2c", &tombstone].concat();
    let record = Record::decode(&bytes).unwrap();
    let [deleted] = record.earlier() else { panic!("{record:?}") };
    assert_eq!((deleted.version, deleted.deleted_at_ms), (5, Some(7)));
    assert_eq!((&deleted.secret, &*record.encode()), (&Secret::new([("k", "v")]).unwrap(), &bytes));
}
