//! The copy of a token that stands in for it while it is renewed.

use std::collections::BTreeSet;

use hsm_core::{Packed, Tag};
use zeroize::Zeroizing;

use crate::volume::{census::Fingerprint, generation::Plain, paging::Header};

pub(in crate::volume) struct Snapshot {
    /// The mark, which names the renewal.
    pub(super) header: Header,
    /// The objects that had been written in the token's life.
    pub(super) objects: u64,
    pub(super) has_suspects: bool,
    pub(super) unreadable: BTreeSet<Tag>,
    /// What was whole on the token. With no mark, this tells whether it has changed since.
    pub(super) units: BTreeSet<Fingerprint>,
    pub(super) entries: Vec<Packed>,
}

fn encode_list(list: &BTreeSet<[u8; 10]>) -> Vec<u8> {
    (list.len() as u32).to_be_bytes().into_iter().chain(list.iter().flatten().copied()).collect()
}

fn decode_list(bytes: &[u8]) -> Option<(BTreeSet<[u8; 10]>, &[u8])> {
    let (count, rest) = bytes.split_first_chunk()?;
    let length = (u32::from_be_bytes(*count) as usize).checked_mul(10)?;
    let (list, rest) = rest.split_at_checked(length)?;
    Some((list.as_chunks().0.iter().copied().collect(), rest))
}

impl Snapshot {
    pub(super) fn encode(&self) -> Plain {
        let start = [
            self.header.encode(),
            self.objects.to_be_bytes().into(),
            vec![self.has_suspects.into()],
            encode_list(&self.unreadable),
            encode_list(&self.units),
        ];
        let pieces = start.iter().map(Vec::as_slice).chain(self.entries.iter().map(Packed::expose));
        Zeroizing::new(Vec::from_iter(pieces).concat())
    }

    /// All but the records, whose row is given beside it.
    pub(super) fn decode(plain: &[u8]) -> Option<(Self, &[u8])> {
        let (header, rest) = plain.split_at_checked(Header::BARE_BYTES)?;
        let (&[objects @ .., has_suspects], rest) = rest.split_first_chunk::<9>()?;
        let (unreadable, rest) = decode_list(rest)?;
        let (units, row) = decode_list(rest)?;
        let snapshot = Self {
            header: Header::decode(header)?,
            objects: u64::from_be_bytes(objects),
            has_suspects: has_suspects != 0,
            unreadable,
            units,
            entries: Vec::new(),
        };
        Some((snapshot, row))
    }
}
