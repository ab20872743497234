//! A record as a page holds it, and the part that it leaves to the annex. See `docs/format.md`.

use std::{collections::BTreeMap, fmt, sync::Arc};

use zeroize::Zeroizing;

use super::Body;
use crate::{DecodeError, DecodeError::Malformed, Record, RecordKey, Secret, Stamp, Versioned};

/// Stands where an encoded record has its format, if only its stamp and its path follow.
const STUB: u8 = 0;

/// Makes a stub as long as its tombstone, so that a full stick still takes the delete.
const PADDING: [u8; 20] = [0; 20];

/// A record as a page holds it. A page is a row of these.
#[derive(Clone)]
pub struct Packed {
    key: RecordKey,
    stamp: Stamp,
    bytes: Zeroizing<Vec<u8>>,
    uses_annex: bool,
}

impl Packed {
    /// For a device with an annex, this leaves out what [`Packed::rest_of`] gives.
    pub fn new(record: &Record, has_annex: bool) -> Self {
        let is_stub = has_annex && record.in_annex;
        let head = record.without_history().filter(|_| has_annex);
        let head = head.as_ref().unwrap_or(record);
        let content = match is_stub {
            true => stub(&record.key, record.stamp),
            false => head.encode_short(),
        };
        let mut length = Vec::new();
        prost::encoding::encode_varint(content.len() as u64, &mut length);
        Self {
            key: record.key.clone(),
            stamp: record.stamp,
            bytes: Zeroizing::new([&length[..], &content].concat()),
            uses_annex: is_stub || head.incomplete,
        }
    }

    /// What a device with an annex keeps there: the whole record, its history, or nothing.
    pub fn rest_of(record: &Record) -> Option<Zeroizing<Vec<u8>>> {
        if record.in_annex {
            return Some(record.encode());
        }
        record.earlier().first()?;
        let Some(current) = record.secret() else { return Some(record.encode()) };
        let secret = Secret { data: BTreeMap::new(), metadata: Default::default() };
        let history = Versioned { secret, history: current.history.clone(), ..**current };
        Some(Record { body: Body::Secret(Arc::new(history)), ..record.clone() }.encode())
    }

    /// The bytes that a record counts for. A new stamp does not change them, so that a full device
    /// still takes it, though it then takes a few more.
    pub fn measure(record: &Record, has_annex: bool) -> u64 {
        let stamp = record.secret().map_or(record.stamp, |it| it.revision.0);
        Self::new(&record.restamped(stamp), has_annex).bytes.len() as u64
    }

    /// As [`Packed::measure`] with an annex. Mostly that is this record's own length.
    pub fn measure_with_annex(&self, record: &Record) -> u64 {
        let is_plain = record.earlier().is_empty()
            && record.secret().is_none_or(|it| it.revision.0 == record.stamp && !record.in_annex);
        if is_plain { self.bytes.len() as u64 } else { Self::measure(record, true) }
    }

    /// Takes the first record off a page. `annex` is asked for its rest, if it has one. Without
    /// that a history is missing and the record incomplete, or the value is, and there is no record.
    pub fn take_from(
        page: &mut &[u8],
        annex: impl FnOnce(&RecordKey, Stamp) -> Option<Zeroizing<Vec<u8>>>,
    ) -> Result<(Self, Option<Record>), DecodeError> {
        let whole = *page;
        let length = prost::decode_length_delimiter(&mut *page).ok();
        let content = length.and_then(|it| page.split_off(..it)).ok_or(Malformed("length"))?;
        let (key, stamp, head) = match content {
            [STUB, stub @ ..] => {
                let (key, stamp) = parse_stub(stub).ok_or(Malformed("stub"))?;
                (key, stamp, None)
            }
            _ => Record::decode(content).map(|head| (head.key.clone(), head.stamp, Some(head)))?,
        };
        let uses_annex = head.as_ref().is_none_or(|head| head.incomplete);
        let rest = uses_annex.then(|| Record::decode(&annex(&key, stamp)?).ok()).flatten();
        let rest = rest.filter(|rest| rest.key == key && rest.stamp == stamp);
        let record = match head {
            Some(head) => Some(rest.and_then(|rest| head.with_history_of(&rest)).unwrap_or(head)),
            None => rest.filter(|rest| rest.in_annex),
        };
        let bytes = Zeroizing::new(whole[..whole.len() - page.len()].to_vec());
        Ok((Self { key, stamp, bytes, uses_annex }, record))
    }

    /// The record's key.
    pub fn key(&self) -> &RecordKey {
        &self.key
    }

    /// Its stamp.
    pub fn stamp(&self) -> Stamp {
        self.stamp
    }

    /// What stands in the page.
    pub fn expose(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether a part of the record belongs in the annex.
    pub fn uses_annex(&self) -> bool {
        self.uses_annex
    }
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Packed").field("key", &self.key).finish_non_exhaustive()
    }
}

/// The bytes in a page of a secret at this path whose value is in the annex.
pub(crate) fn stub_bytes(path: &str) -> u64 {
    let content = 1 + PADDING.len() + Stamp::BYTES + path.len();
    (prost::length_delimiter_len(content) + content) as u64
}

fn stub(key: &RecordKey, stamp: Stamp) -> Zeroizing<Vec<u8>> {
    Zeroizing::new([&[STUB][..], &PADDING, &stamp.to_bytes(), key.as_str().as_bytes()].concat())
}

fn parse_stub(stub: &[u8]) -> Option<(RecordKey, Stamp)> {
    let (stamp, path) = stub.strip_prefix(&PADDING)?.split_at_checked(Stamp::BYTES)?;
    let key = RecordKey::parse(str::from_utf8(path).ok()?).ok().filter(|it| it.path().is_some());
    key.zip(Stamp::from_bytes(stamp))
}

impl Record {
    /// `None` if it has no earlier revisions.
    fn without_history(&self) -> Option<Self> {
        self.earlier().first()?;
        Some(Self { incomplete: true, ..self.replacing_earlier(Vec::new()) })
    }

    fn with_history_of(&self, rest: &Self) -> Option<Self> {
        rest.earlier().first()?;
        Some(Self { incomplete: false, ..self.replacing_earlier(rest.earlier().into()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Epoch;

    fn stamp(counter: u64) -> Stamp {
        Stamp { epoch: Epoch { number: 1 << 40, owner: u64::MAX }, counter }
    }

    fn secret(value: &str, counter: u64) -> Record {
        let secret = Secret::new([("password", value)]).unwrap();
        Record::new_secret("db".parse().unwrap(), stamp(counter), secret, counter, 1 << 40)
    }

    fn with_history() -> Record {
        secret("current", 2).with_history(secret("earlier", 1).secret().unwrap(), 10)
    }

    fn in_the_trash() -> Record {
        let mut deleted = secret("deleted", 2).secret().unwrap().alone();
        deleted.deleted_at_ms = Some(7);
        Record::new_tombstone("db".parse().unwrap(), stamp(3), 2, 7).with_earlier(&[deleted])
    }

    fn unpack(packed: &Packed, rest: Option<Zeroizing<Vec<u8>>>) -> Option<Record> {
        let mut page = packed.expose();
        let (again, record) = Packed::take_from(&mut page, |_, _| rest).unwrap();
        assert!(page.is_empty() && again.expose() == packed.expose());
        record
    }

    fn shows(bytes: &[u8], text: &str) -> bool {
        String::from_utf8_lossy(bytes).contains(text)
    }

    #[test]
    fn every_kind_of_record_comes_back_with_an_annex_and_without() {
        let tombstone = Record::new_tombstone("db".parse().unwrap(), stamp(3), 2, 7);
        let restamped = with_history().restamped(stamp(9));
        let secrets = [secret("v", 1), with_history(), with_history().in_annex(true), restamped];
        for record in secrets.into_iter().chain([tombstone, in_the_trash()]) {
            let rest = Packed::rest_of(&record);
            assert_eq!(unpack(&Packed::new(&record, true), rest).as_ref(), Some(&record));
            for has_annex in [true, false] {
                let measured = Packed::new(&record, has_annex).measure_with_annex(&record);
                assert_eq!(measured, Packed::measure(&record, true));
            }
            assert_eq!(unpack(&Packed::new(&record, false), None), Some(record));
        }
    }

    #[test]
    fn history_and_a_new_stamp_count_for_nothing_and_a_current_value_stays_out_of_the_annex() {
        let (record, bare) = (with_history(), Packed::measure(&secret("current", 2), true));
        assert_eq!(Packed::new(&record, true).expose().len() as u64, bare);
        assert_eq!(Packed::measure(&record.restamped(stamp(9)), true), bare);
        let rest = Packed::rest_of(&record).unwrap();
        assert!(shows(&rest, "earlier") && !shows(&rest, "current"));
        assert_eq!(Packed::measure(&record.in_annex(true), true), stub_bytes("db"));
    }

    #[test]
    fn without_its_own_rest_a_record_is_incomplete_or_none() {
        let other = with_history().restamped(stamp(9));
        for rest in [None, Packed::rest_of(&other), Packed::rest_of(&other.in_annex(true))] {
            let head = unpack(&Packed::new(&with_history(), true), rest.clone()).unwrap();
            assert!(head.is_incomplete() && head.secret() == secret("current", 2).secret());
            assert_eq!(Record::decode(&head.encode()), Ok(head));
            assert_eq!(unpack(&Packed::new(&with_history().in_annex(true), true), rest), None);
        }
    }

    #[test]
    fn a_tombstone_fits_where_its_stub_was() {
        for path in ["a".into(), "a".repeat(253)] {
            let tombstone =
                Record::new_tombstone(path.parse().unwrap(), stamp(3), 1 << 34, 1 << 48);
            assert!(Packed::measure(&tombstone, true) <= stub_bytes(&path));
        }
    }

    #[test]
    fn the_trash_is_neither_on_a_stick_nor_in_an_inventory() {
        let (record, bare) = (in_the_trash(), in_the_trash().with_earlier(&[]));
        let packed = Packed::new(&record, true);
        assert_eq!(packed.expose().len() as u64, Packed::measure(&bare, true));
        for (record, incomplete) in [(unpack(&packed, None).unwrap(), true), (record, false)] {
            let entry = crate::Entry::of(&record, 0);
            assert_eq!((entry.incomplete, entry.in_trash_since_ms), (incomplete, Some(7)));
            assert!(!shows(&entry.inline.unwrap().encode(), "deleted"));
        }
    }

    #[test]
    fn a_cut_page_is_malformed() {
        let packed = Packed::new(&with_history(), true);
        for length in 0..packed.expose().len() {
            let taken = Packed::take_from(&mut &packed.expose()[..length], |_, _| None);
            assert_eq!(taken.err(), Some(Malformed("length")));
        }
    }
}
