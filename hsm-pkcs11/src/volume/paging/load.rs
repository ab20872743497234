//! Reading pages.

use std::collections::BTreeMap;

use hsm_core::{DecodeError, Doubt, Packed, Record};

use super::{Header, ODOMETER_BYTES, Odometer, layout::Page};
use crate::{
    OpenError,
    connection::Connection,
    module::Fault,
    volume::{
        Volume,
        generation::Plain,
        label::{HEADER, PAGED_HEADER, Unit},
    },
};

/// Each record as it stands in a page, and whole unless the annex has lost its value.
pub(in crate::volume) type Row = Vec<(Packed, Option<Record>)>;

impl Volume {
    /// Reads the pages that the header lists, and gives their records with their lengths.
    pub(in crate::volume) fn load_pages(
        &mut self,
        token: &mut Connection,
        header: Header,
        may_write: bool,
    ) -> Result<Vec<(Record, u64)>, OpenError> {
        (self.has_pages, self.paging.loss, self.paging.run) = (true, header.loss, header.run);
        if header.run.is_some() {
            (self.paging.loss, self.has_suspects) = (Some(Doubt::Damage), true);
        }
        let mut sweeps = may_write && header.run.is_none();
        let mut is_sound = self.load_page(token, PAGED_HEADER, sweeps)?.is_some();
        if sweeps {
            // If the header of format 1 stayed, the decay of this one would bring that format back.
            self.sweep_units(token, |unit| unit == HEADER)?;
            is_sound &= self.shelf.newest_whole(token, self.sealer()?, HEADER, None)?.is_none();
        }
        if !is_sound {
            (self.header, self.has_suspects, sweeps) = (None, true, false);
        }
        let mut all = Vec::new();
        for number in header.pages {
            let Some(row) = self.load_row(token, Unit::Page(number), sweeps)? else {
                self.live.remove(&Unit::Page(number));
                self.paging.missing.insert(number);
                continue;
            };
            let mut page = Page::default();
            row.iter().for_each(|(packed, _)| page.push(packed.clone()));
            self.paging.layout.insert(number, page);
            all.extend(row);
        }
        Ok(self.take_in(all))
    }

    /// On a token with no header, adds what its pages hold. Of two copies it takes the newer.
    pub(in crate::volume) fn salvage(
        &mut self,
        token: &mut Connection,
        mut records: Vec<(Record, u64)>,
    ) -> Result<Vec<(Record, u64)>, OpenError> {
        let mut stamps = BTreeMap::new();
        for unit in self.shelf.units().into_iter().filter(|unit| !unit.is_loose()) {
            self.has_suspects = true;
            if let Some(row) = self.load_row(token, unit, false)? {
                for (packed, _) in &row {
                    let stamp = stamps.entry(packed.key().clone()).or_insert(packed.stamp());
                    *stamp = packed.stamp().max(*stamp);
                }
                records.extend(self.take_in(row));
            }
        }
        records.retain(|(it, _)| stamps.get(it.key()).is_none_or(|newest| it.stamp() >= *newest));
        Ok(records)
    }

    /// Notes which values are lost, and gives the other records with their lengths.
    pub(in crate::volume) fn take_in(&mut self, row: Row) -> Vec<(Record, u64)> {
        row.iter().flat_map(|(_, record)| record).for_each(|record| self.note_format(record));
        let mut records = Vec::new();
        for (packed, record) in row {
            match record.map(|record| (self.length_of(&packed, &record), record)) {
                Some((bytes, record)) => records.push((record, bytes)),
                None => drop(self.paging.valueless.insert(packed.key().clone())),
            }
        }
        records
    }

    /// A token with no limit states what a record would take on a stick that mirrors it.
    pub(in crate::volume) fn length_of(&self, packed: &Packed, record: &Record) -> u64 {
        match self.limits.max_objects.is_some() && !self.uses_annex() {
            true => Packed::measure(record, false),
            false => packed.measure_with_annex(record),
        }
    }

    fn load_page(
        &mut self,
        token: &mut Connection,
        unit: Unit,
        sweeps: bool,
    ) -> Result<Option<Plain>, Fault> {
        let plain = self.load_unit(token, unit, sweeps)?.flatten();
        let bytes = plain.as_ref().and_then(|it| it.first_chunk()).copied().map(u32::from_be_bytes);
        let Some((live, bytes)) = self.live.get(&unit).zip(bytes) else { return Ok(None) };
        self.paging.odometer =
            self.paging.odometer.max(Odometer { objects: live.generation, bytes });
        Ok(plain)
    }

    fn load_row(
        &mut self,
        token: &mut Connection,
        unit: Unit,
        sweeps: bool,
    ) -> Result<Option<Row>, OpenError> {
        let plain = self.load_page(token, unit, sweeps)?.filter(|_| !unit.is_header());
        plain.map_or(Ok(None), |plain| self.unpack(&plain[ODOMETER_BYTES..]))
    }

    /// `None` if it is malformed.
    pub(in crate::volume) fn unpack(&self, mut bytes: &[u8]) -> Result<Option<Row>, OpenError> {
        let (annex, mut row) = (self.annex(), Vec::new());
        while !bytes.is_empty() {
            match Packed::take_from(&mut bytes, |key, stamp| annex.as_ref()?.rest(key, stamp)) {
                Ok(entry) => row.push(entry),
                Err(DecodeError::UnknownFormat(_)) => return Err(OpenError::LaterFormat),
                Err(_) => return Ok(None),
            }
        }
        Ok(Some(row))
    }

    /// Removes what changes that were cut short have left, unless it may be the remains of a loss.
    pub(in crate::volume) fn clear_debris(&mut self, token: &mut Connection) -> Result<(), Fault> {
        self.annex().inspect(|annex| annex.forget_copy());
        if self.is_overfull() {
            return Ok(());
        }
        if !self.has_pages {
            return self.sweep_units(token, |unit| !unit.is_loose());
        }
        if self.has_lost_records() {
            return Ok(());
        }
        self.annex().inspect(|annex| annex.sweep(self.paging.layout.entries()));
        self.sweep_units(token, |_| true)
    }
}
