//! The changes that a token takes, in either format.

use hsm_core::{DeviceId, Epoch, Packed, Record, RecordFormat, RecordKey, Tag};

use super::{Census, Volume, label::Unit};
use crate::{connection::Connection, module::Fault};

/// Secrets leave this much of a disk to promises, deletes and the agent's own files.
const DISK_RESERVE: u64 = 64 << 10;

/// A record that is about to be stored.
pub(crate) struct Prepared {
    pub(crate) record: Record,
    /// The length that it counts for.
    pub(crate) bytes: u64,
    /// `None` in format 1.
    pub(super) packed: Option<Packed>,
}

impl Volume {
    pub(crate) fn prepare(&self, record: Record) -> Prepared {
        let packed = self.has_pages.then(|| Packed::new(&record, self.uses_annex()));
        let bytes = match &packed {
            Some(packed) => self.length_of(packed, &record),
            None => record.encode().len() as u64,
        };
        Prepared { record, bytes, packed }
    }

    /// The bytes that a record needs on a software token's disk, and those that it must leave free.
    pub(crate) fn disk_needs(&self, new: &Prepared) -> (u64, u64) {
        let key = new.record.key();
        let length = |packed: &Packed| packed.expose().len() as u64;
        let held = match self.paging.layout.get(key) {
            Some(packed) => Some(length(packed)),
            None => {
                self.tag(key).ok().and_then(|tag| Some(self.live.get(&Unit::Loose(tag))?.bytes))
            }
        };
        let bytes = new.packed.as_ref().map_or(new.bytes, length);
        let grows = new.record.secret().is_some() && held < Some(bytes);
        (bytes, if grows { DISK_RESERVE } else { 0 })
    }

    pub(crate) fn write_header(
        &mut self,
        token: &mut Connection,
        id: DeviceId,
        promised: Epoch,
    ) -> Result<(), Fault> {
        if self.header.is_none() {
            self.clear_ghosts(token)?;
            let earlier = self.census.replace(Census::new(self.state_dir.as_deref(), id));
            earlier.map_or(Ok(()), Census::discard_if_empty)?;
        }
        if self.sealer.is_none() {
            self.make_key(token)?;
        }
        self.header = Some((id, promised));
        self.rewrite_header(token)
    }

    pub(super) fn rewrite_header(&mut self, token: &mut Connection) -> Result<(), Fault> {
        if self.has_pages {
            self.write_paged_header(token, &[])
        } else {
            self.write_loose_header(token)
        }
    }

    /// Each record is stored whole or not at all. No key may come twice.
    pub(crate) fn write_records(
        &mut self,
        token: &mut Connection,
        records: &[Prepared],
    ) -> Result<(), Fault> {
        self.account_for_ghosts(token)?;
        let mut new = Vec::new();
        for key in records.iter().map(|it| it.record.key()) {
            let tag = self.tag(key)?;
            if self.paging.layout.get(key).is_none() && !self.live.contains_key(&Unit::Loose(tag)) {
                new.push(tag);
            }
        }
        if !new.is_empty() {
            self.outdate_other_censuses(token)?;
            self.census.iter_mut().try_for_each(|census| census.make_room(new.len()))?;
        }
        if self.has_pages {
            self.forsake_missing_pages(token, &new)?;
            self.write_into_pages(token, records)?;
        } else {
            records.iter().try_for_each(|it| self.write_loose(token, &it.record))?;
        }
        self.census.iter_mut().try_for_each(|census| census.add(&new))?;
        records.iter().for_each(|it| self.note_format(&it.record));
        if new.iter().filter(|tag| self.unreadable.remove(*tag)).count() > 0 {
            self.clear_ghosts(token)?;
            self.account_for_ghosts(token)?;
        }
        Ok(())
    }

    pub(crate) fn remove_record(
        &mut self,
        token: &mut Connection,
        key: &RecordKey,
    ) -> Result<(), Fault> {
        self.account_for_ghosts(token)?;
        if self.has_pages {
            return self.remove_from_pages(token, std::slice::from_ref(key));
        }
        self.remove_loose(token, self.tag(key)?)
    }

    /// Comes before records are removed, so that no census misses them.
    pub(super) fn strike_off(&mut self, token: &mut Connection, tags: &[Tag]) -> Result<(), Fault> {
        self.outdate_other_censuses(token)?;
        self.census.iter_mut().try_for_each(|census| census.remove(tags))
    }

    pub(super) fn note_format(&mut self, record: &Record) {
        if let Some(set) = record.set() {
            self.is_set_paged = set.format >= RecordFormat::V2;
        }
    }
}
