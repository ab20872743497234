//! Format 1, in which each record has objects of its own.

use hsm_core::{DecodeError, DeviceId, Epoch, Record, Tag};

use super::{
    Volume,
    generation::MARKER_VALUE,
    label::{HEADER, Label, MARKER, Unit},
};
use crate::{OpenError, connection::Connection, module::Fault};

pub(super) fn encode_header((id, promised): (DeviceId, Epoch)) -> Vec<u8> {
    [&id.as_bytes()[..], &promised.number.to_be_bytes(), &promised.owner.to_be_bytes()].concat()
}

pub(super) fn decode_header(plain: &[u8]) -> Option<(DeviceId, Epoch)> {
    let (id, epoch) = plain.split_first_chunk()?;
    let (&[number, owner], []) = epoch.as_chunks() else { return None };
    let promised = Epoch { number: u64::from_be_bytes(number), owner: u64::from_be_bytes(owner) };
    Some((DeviceId::from_bytes(*id), promised))
}

impl Volume {
    /// Reads the records, with their lengths. A header that can't be trusted is dropped.
    pub(super) fn load_loose(
        &mut self,
        token: &mut Connection,
        may_write: bool,
    ) -> Result<Vec<(Record, u64)>, OpenError> {
        let mut records = Vec::new();
        for unit in self.shelf.units() {
            let Unit::Loose(tag) = unit else { continue };
            // Without a header, any object may be the last clue.
            let sweeps = may_write && (self.header.is_some() || unit == HEADER);
            let Some(content) = self.load_unit(token, unit, sweeps)? else {
                self.header = self.header.filter(|_| unit != HEADER);
                self.unreadable.insert(tag);
                continue;
            };
            match content.filter(|_| unit != HEADER).map(|it| (Record::decode(&it), it.len())) {
                Some((Ok(record), bytes)) => records.push((record, bytes as u64)),
                Some((Err(DecodeError::UnknownFormat(_)), _)) => {
                    return Err(OpenError::LaterFormat);
                }
                Some((Err(_), _)) => drop(self.unreadable.insert(tag)),
                None => {}
            }
        }
        Ok(records)
    }

    pub(super) fn write_loose_header(&mut self, token: &mut Connection) -> Result<(), Fault> {
        let plain = encode_header(self.identity()?);
        let sealed = self.seal(HEADER, self.least_header_generation(), &plain)?;
        self.write(token, vec![sealed], &[])?;
        self.has_written_header = true;
        Ok(())
    }

    pub(super) fn write_loose(
        &mut self,
        token: &mut Connection,
        record: &Record,
    ) -> Result<(), Fault> {
        let sealed = self.seal(Unit::Loose(self.tag(record.key())?), 0, &record.encode())?;
        self.write(token, vec![sealed], &[])
    }

    pub(super) fn remove_loose(&mut self, token: &mut Connection, tag: Tag) -> Result<(), Fault> {
        self.strike_off(token, &[tag])?;
        let unit = Unit::Loose(tag);
        match self.shelf.labels(unit)[..] {
            [] => {}
            [only] if !self.limits.tears => self.retire(token, &[only])?,
            _ => {
                let marker =
                    Label { unit, generation: self.next_generation(unit, 0)?, part: MARKER };
                self.place(token, &[(marker, MARKER_VALUE.into())])?;
                self.sweep(token, unit, None)?;
            }
        }
        self.live.remove(&unit);
        token.flush()
    }
}
