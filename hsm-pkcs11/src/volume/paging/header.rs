//! The header of format 2.

use std::{collections::BTreeSet, num::NonZeroU64};

use hsm_core::{DeviceId, Doubt, Epoch};

use super::ODOMETER_BYTES;
use crate::volume::loose::{decode_header, encode_header};

const LOSSES: [Option<Doubt>; 3] = [None, Some(Doubt::Damage), Some(Doubt::Inherited)];

#[derive(Clone, Debug, PartialEq)]
pub(in crate::volume) struct Header {
    pub(in crate::volume) identity: (DeviceId, Epoch),
    pub(in crate::volume) loss: Option<Doubt>,
    pub(in crate::volume) run: Option<NonZeroU64>,
    pub(in crate::volume) pages: BTreeSet<u32>,
}

impl Header {
    /// The length of one that lists no page.
    pub(in crate::volume) const BARE_BYTES: usize = 41;

    pub(in crate::volume) fn encode(&self) -> Vec<u8> {
        let loss = LOSSES.iter().position(|loss| *loss == self.loss).unwrap_or(1) as u8;
        let mut listed = vec![0; self.pages.last().map_or(0, |last| *last as usize / 8 + 1)];
        self.pages.iter().for_each(|page| listed[*page as usize / 8] |= 1 << (page % 8));
        let run = self.run.map_or(0, NonZeroU64::get).to_be_bytes();
        [&encode_header(self.identity)[..], &[loss], &run, &listed].concat()
    }

    pub(in crate::volume) fn decode(plain: &[u8]) -> Option<Self> {
        let (identity, rest) = plain.split_at_checked(32)?;
        let (&[loss, run @ ..], listed) = rest.split_first_chunk::<9>()?;
        let is_listed = |page: &usize| listed[page / 8] & (1 << (page % 8)) != 0;
        Some(Self {
            identity: decode_header(identity)?,
            loss: *LOSSES.get(usize::from(loss))?,
            run: NonZeroU64::new(u64::from_be_bytes(run)),
            pages: (1..listed.len() * 8).filter(is_listed).map(|page| page as u32).collect(),
        })
    }

    pub(in crate::volume) fn from_page(plain: &[u8]) -> Option<Self> {
        Self::decode(plain.get(ODOMETER_BYTES..)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_header_has_the_documented_bytes() {
        let header = Header {
            identity: (DeviceId::from_bytes([0xAA; 16]), Epoch { number: 1, owner: 2 }),
            loss: Some(Doubt::Inherited),
            run: NonZeroU64::new(3),
            pages: [1, 2, 15].into(),
        };
        let fields = ["0000000000000001", "0000000000000002", "02", "0000000000000003", "0680"];
        assert_eq!(hex::encode(header.encode()), "aa".repeat(16) + &fields.concat());
        assert_eq!(Header::decode(&header.encode()).as_ref(), Some(&header));
        assert_eq!(Header { pages: [].into(), ..header }.encode().len(), Header::BARE_BYTES);
    }
}
