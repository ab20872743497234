//! Writing all records anew: into pages, and on a stick after emptying it. See `docs/format.md`.

mod snapshot;

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU64,
};

use hsm_core::{DeviceError, Packed, Record, Renewal, random_bytes};

pub(super) use self::snapshot::Snapshot;
use super::{
    Census, Volume,
    generation::Live,
    label::{HEADER, Label, PAGED_HEADER, Unit},
    paging::{Header, ODOMETER_BYTES, Odometer, Paging},
};
use crate::{
    OpenError,
    connection::Connection,
    module::{Fault, FaultKind},
};

/// If destroying so many units makes no room for the mark, the token has some other fault.
const MOST_SACRIFICES: usize = 8;

impl Volume {
    /// `has_failed` says whether the token did not keep its last write.
    pub(crate) fn renewal(&self, has_failed: bool) -> Renewal {
        let is_due = self.wear().is_some_and(|wear| wear.renewal_percent >= 100);
        match () {
            () if self.copy.is_some() => Renewal::Running,
            () if self.is_cut_off() => Renewal::CutOff,
            () if self.obstacle().is_some() => Renewal::Needless,
            () if has_failed && self.may_be_used_up() => Renewal::Stuck,
            () if is_due && (self.has_pages || self.is_set_paged) => Renewal::Due,
            () if !self.has_pages && self.live.len() > 1 => Renewal::Conversion,
            () => Renewal::Needless,
        }
    }

    pub(super) fn is_being_renewed(&self) -> bool {
        self.copy.is_some() || self.paging.run.is_some()
    }

    pub(super) fn is_cut_off(&self) -> bool {
        self.copy.is_none() && self.paging.run.is_some()
    }

    pub(super) fn is_copy_back(&self) -> bool {
        let plain = self.annex().filter(|_| self.is_cut_off()).and_then(|annex| annex.copy());
        let copy = plain.as_ref().and_then(|plain| Snapshot::decode(plain));
        copy.is_some_and(|(copy, _)| copy.header.run == self.paging.run)
    }

    /// A change would outdate the copy, wherever that is.
    pub(crate) fn check_not_being_renewed(&self) -> Result<(), DeviceError> {
        match self.copy {
            Some(_) => Err(DeviceError::Unavailable("its renewal has not ended yet".into())),
            None if self.is_cut_off() => Err(DeviceError::ReadOnly),
            None => Ok(()),
        }
    }

    /// Why no renewal can begin.
    pub(crate) fn obstacle(&self) -> Option<&'static str> {
        let is_stick = self.limits.max_objects.is_some();
        Some(match () {
            () if self.is_being_renewed() => return None,
            () if self.header.is_none() => "it is blank or damaged",
            () if self.is_overfull() => "it may have more objects than its module shows",
            () if self.has_legacy() => "it has objects of the Go operator; migrate them first",
            () if is_stick && self.state_dir.is_none() => {
                "its client has no directory for a copy of the records; set census_dir"
            }
            () if !is_stick && self.has_lost_records() => "it may have lost a record; see doctor",
            () => return None,
        })
    }

    /// Whether the token holds just the record of a set of format 2, and has no pages yet.
    pub(crate) fn is_new_to_its_set(&self) -> bool {
        !self.has_pages && self.is_set_paged && self.live.len() == 2 && !self.is_in_doubt()
    }

    /// Writes pages beside the records of format 1, which the new header then voids.
    pub(crate) fn convert(
        &mut self,
        token: &mut Connection,
        records: &[Record],
    ) -> Result<(), Fault> {
        let plan = self.paging.layout.storing(self.pack(records)?.iter());
        (self.paging.odometer, self.has_pages) = (self.odometer(), true);
        let loose: Vec<_> = self.live.keys().copied().collect();
        self.commit(token, plan, &loose)
    }

    fn pack(&self, records: &[Record]) -> Result<Vec<Packed>, Fault> {
        if self.has_pages {
            return Ok(self.paging.layout.entries().cloned().collect());
        }
        self.keep_rests(records.iter())?;
        Ok(records.iter().map(|record| Packed::new(record, self.uses_annex())).collect())
    }

    /// Begins a renewal or goes on with one. Afterwards the token must be loaded again.
    pub(crate) fn renew(
        &mut self,
        token: &mut Connection,
        records: &[Record],
    ) -> Result<(), Fault> {
        if self.limits.max_objects.is_none() && !self.is_being_renewed() {
            return if self.has_pages { Ok(()) } else { self.convert(token, records) };
        }
        // Each step destroys what the one before it has made needless, so it must be sure of that.
        self.limits.verify_after_restart = true;
        let is_marked = self.paging.run.is_some();
        let copy = match self.copy.take() {
            Some(copy) => copy,
            None => self.make_copy(token, records)?,
        };
        let objects = copy.objects.max(self.paging.odometer.objects);
        (self.paging, self.has_pages, self.census) = (Paging::new(&self.limits), true, None);
        (self.paging.run, self.paging.loss) = (copy.header.run, copy.header.loss);
        self.paging.odometer = Odometer { objects, bytes: 0 };
        if !is_marked {
            self.mark(token, copy.units.len())?;
        }
        self.empty(token)?;

        // The first mark may lie at the bottom of the flash, and keep all above it from being used.
        self.write_paged_header(token, &[])?;
        if !copy.has_suspects {
            let tags = copy.entries.iter().filter_map(|packed| self.tag(packed.key()).ok());
            let census = Census::new(self.state_dir.as_deref(), copy.header.identity.0);
            self.census = Some(census.with(tags.chain(copy.unreadable)));
        }
        self.paging.run = None;
        self.commit(token, self.paging.layout.storing(copy.entries.iter()), &[])
    }

    fn make_copy(&mut self, token: &mut Connection, records: &[Record]) -> Result<Snapshot, Fault> {
        let run = self.paging.run.or(NonZeroU64::new(u64::from_be_bytes(random_bytes()) | 1));
        let (identity, objects) = (self.identity()?, self.odometer().objects);
        let (entries, whole) = (self.pack(records)?, self.survey(token)?);
        let copy = Snapshot {
            header: Header { identity, loss: self.loss(), run, pages: BTreeSet::new() },
            objects,
            has_suspects: self.has_suspects,
            unreadable: self.unreadable.clone(),
            units: whole.values().map(|live| live.fingerprint).collect(),
            entries,
        };
        self.live = whole;
        // A token that is cut off has no record to lose.
        if let Some(annex) = self.annex().filter(|_| !self.is_cut_off()) {
            self.check_room_for(&copy.entries)?;
            annex.keep_copy(&copy.encode())?;
        }
        Ok(copy)
    }

    fn check_room_for(&self, entries: &[Packed]) -> Result<(), Fault> {
        let pages = Paging::new(&self.limits).layout.storing(entries.iter()).added;
        let cost = |bytes: usize| self.limits.cost((ODOMETER_BYTES + bytes) as u64).0;
        let others = self.shelf.count.saturating_sub(self.live_objects());
        let needed = others + 2 + pages.iter().map(|page| cost(page.bytes)).sum::<u64>();
        let most = self.limits.ceiling(self.limits.max_objects.unwrap_or(u64::MAX));
        if needed > most {
            return Err(Fault::other(format!(
                "its records would take {needed} objects, and it has {most}; delete some first"
            )));
        }
        Ok(())
    }

    /// The newest whole generation of every unit, whether it counts or not.
    fn survey(&self, token: &mut Connection) -> Result<BTreeMap<Unit, Live>, Fault> {
        let mut whole = BTreeMap::new();
        for unit in self.shelf.units() {
            let newest = self.shelf.newest_whole(token, self.sealer()?, unit, None)?;
            whole.extend(newest.map(|(live, _)| (unit, live)));
        }
        Ok(whole)
    }

    /// Writes the header that voids every record. The token had so many units at first.
    fn mark(&mut self, token: &mut Connection, units: usize) -> Result<(), Fault> {
        while let Err(fault) = self.write_paged_header(token, &[]) {
            let may_help = matches!(fault.kind, FaultKind::NotKept | FaultKind::OutOfMemory)
                && units < self.live.len() + MOST_SACRIFICES;
            let label = self.sacrifice().filter(|_| may_help).ok_or(fault)?;
            self.retire(token, &[label])?;
            self.live.remove(&label.unit);
        }
        Ok(())
    }

    /// An object without which no record looks absent: one part of several, or a listed page, or in
    /// format 1 the header and only then a record. With the last, the token would look blank.
    fn sacrifice(&self) -> Option<Label> {
        let units = self.live.iter().filter(|(unit, _)| **unit != PAGED_HEADER);
        let (unit, live) = units.max_by_key(|(unit, live)| (live.parts > 1, **unit == HEADER))?;
        live.labels(*unit).next_back().filter(|_| self.live.len() > 1)
    }

    /// Destroys all but the key and the mark.
    fn empty(&mut self, token: &mut Connection) -> Result<(), Fault> {
        // Beside that header, a record that is gone would look absent if the mark decayed.
        let header = self.live.get(&HEADER).into_iter().flat_map(|live| live.labels(HEADER));
        self.retire(token, &Vec::from_iter(header))?;
        self.live.retain(|unit, _| *unit == PAGED_HEADER);
        self.sweep_units(token, |_| true)
    }

    /// Takes the records from the copy, if there is one that stands for this token as it is now.
    pub(super) fn load_copy(
        &mut self,
        token: &mut Connection,
        header: Option<&Header>,
    ) -> Result<Option<Vec<(Record, u64)>>, OpenError> {
        let plain = self.annex().and_then(|annex| annex.copy());
        let Some((mut copy, row)) = plain.as_ref().and_then(|it| Snapshot::decode(it)) else {
            return Ok(None);
        };
        let (run, whole) = (header.and_then(|header| header.run), self.survey(token)?);
        let is_unchanged = !whole.is_empty()
            && !self.is_overfull()
            && whole.values().all(|live| copy.units.contains(&live.fingerprint));
        let Some(row) = self.unpack(row)?.filter(|_| run == copy.header.run || is_unchanged) else {
            return Ok(None);
        };
        let generations = whole.iter().filter(|(unit, _)| !unit.is_loose());
        self.paging.odometer.objects =
            generations.map(|(_, live)| live.generation).fold(copy.objects, u64::max);
        (self.paging.run, self.paging.loss) = (run, copy.header.loss);
        (self.header, self.live, self.has_pages) = (Some(copy.header.identity), whole, true);
        (self.has_suspects, self.unreadable) = (copy.has_suspects, copy.unreadable.clone());
        copy.entries = row.iter().map(|(packed, _)| packed.clone()).collect();
        self.copy = Some(copy);
        Ok(Some(self.take_in(row)))
    }
}
