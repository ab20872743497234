//! Changing pages.
//!
//! A page is rewritten in place while its records stay in it. Any other change writes its pages
//! under fresh numbers, and counts from the header that lists those.

use hsm_core::{Doubt, Packed, Record, RecordKey, Tag};
use zeroize::Zeroizing;

use super::{Header, ODOMETER_BYTES, Plan, layout::Page};
use crate::{
    connection::Connection,
    module::Fault,
    volume::{
        Prepared, Volume,
        generation::Sealed,
        label::{PAGED_HEADER, Unit},
    },
};

/// The most pages that are rewritten to free one.
const TIDYING_PAGES: u64 = 6;

impl Volume {
    pub(in crate::volume) fn write_into_pages(
        &mut self,
        token: &mut Connection,
        records: &[Prepared],
    ) -> Result<(), Fault> {
        self.keep_rests(records.iter().map(|it| &it.record))?;
        let new = || records.iter().filter_map(|it| it.packed.as_ref());
        let replaced = new().filter_map(|new| {
            let old = self.paging.layout.get(new.key())?;
            (old.uses_annex() && old.stamp() != new.stamp()).then(|| old.clone())
        });
        let replaced = replaced.collect();
        self.carry_out(token, self.paging.layout.storing(new()), replaced)?;
        new().for_each(|new| _ = self.paging.valueless.remove(new.key()));
        Ok(())
    }

    pub(in crate::volume) fn keep_rests<'a>(
        &self,
        records: impl Iterator<Item = &'a Record>,
    ) -> Result<(), Fault> {
        self.annex().filter(|_| self.uses_annex()).map_or(Ok(()), |annex| annex.keep(records))
    }

    pub(in crate::volume) fn remove_from_pages(
        &mut self,
        token: &mut Connection,
        keys: &[RecordKey],
    ) -> Result<(), Fault> {
        let tags: Result<Vec<_>, _> = keys.iter().map(|key| self.tag(key)).collect();
        self.strike_off(token, &tags?)?;
        let removed = keys.iter().filter_map(|key| self.paging.layout.get(key)).cloned().collect();
        self.carry_out(token, self.paging.layout.removing(keys), removed)
    }

    /// One page at a time, so that a full token has room for it.
    pub(in crate::volume) fn remove_valueless(
        &mut self,
        token: &mut Connection,
    ) -> Result<(), Fault> {
        while let Some(first) = self.paging.valueless.pop_first() {
            let neighbours = self.paging.layout.neighbours(&first).iter().map(Packed::key);
            let mut keys: Vec<_> = neighbours.cloned().collect();
            keys.retain(|key| *key == first || self.paging.valueless.remove(key));
            self.remove_from_pages(token, &keys)?;
        }
        Ok(())
    }

    /// Comes before these tags are added. A missing page that came back might hold them too.
    pub(in crate::volume) fn forsake_missing_pages(
        &mut self,
        token: &mut Connection,
        new: &[Tag],
    ) -> Result<(), Fault> {
        let is_doubted = |tag| self.has_suspects || self.unreadable.contains(tag);
        if self.paging.missing.is_empty() || !new.iter().any(is_doubted) {
            return Ok(());
        }
        self.paging.missing.clear();
        self.paging.loss = Some(Doubt::Damage);
        self.write_paged_header(token, &[])
    }

    fn tidying(&self) -> Option<Plan> {
        let spare = self.capacity()?.free.checked_sub(1)?;
        self.paging.layout.tidying(spare.min(TIDYING_PAGES) as usize)
    }

    /// Whether a token with a limit could do with fewer pages.
    pub(crate) fn is_untidy(&self) -> bool {
        self.tidying().is_some()
    }

    pub(crate) fn tidy(&mut self, token: &mut Connection) -> Result<(), Fault> {
        while let Some(plan) = self.tidying() {
            self.commit(token, plan, &[])?;
        }
        Ok(())
    }

    /// `gone` are the copies whose files in the annex are of no more use afterwards.
    fn carry_out(
        &mut self,
        token: &mut Connection,
        plan: Plan,
        gone: Vec<Packed>,
    ) -> Result<(), Fault> {
        if plan.is_in_place() {
            self.write_pages(token, plan.changed.into_iter().collect())?;
        } else {
            self.commit(token, plan, &[])?;
        }
        if let Some(annex) = self.annex() {
            gone.iter().for_each(|packed| annex.forget(packed));
        }
        Ok(())
    }

    /// Writes all pages of a plan as one change, and then destroys the `dropped` units too.
    pub(in crate::volume) fn commit(
        &mut self,
        token: &mut Connection,
        plan: Plan,
        dropped: &[Unit],
    ) -> Result<(), Fault> {
        let mut dropped = dropped.to_vec();
        for number in plan.changed.keys() {
            self.paging.layout.remove(*number);
            dropped.push(Unit::Page(*number));
        }
        let is_fresh = |number: &u32| {
            !self.paging.missing.contains(number)
                && self.shelf.labels(Unit::Page(*number)).is_empty()
        };
        let pages = plan.changed.into_values().filter(|page| page.bytes > 0).chain(plan.added);
        let pages = (1..).filter(is_fresh).zip(pages).collect();
        self.write_pages(token, pages)?;
        self.write_paged_header(token, &dropped)
    }

    fn write_pages(
        &mut self,
        token: &mut Connection,
        pages: Vec<(u32, Page)>,
    ) -> Result<(), Fault> {
        if pages.is_empty() {
            return Ok(());
        }
        let mut sealed = Vec::new();
        for (number, page) in pages {
            let row: Vec<_> = page.entries.iter().map(Packed::expose).collect();
            sealed.push(self.seal_page(Unit::Page(number), &row)?);
            self.paging.layout.insert(number, page);
        }
        self.write(token, sealed, &[])
    }

    pub(in crate::volume) fn write_paged_header(
        &mut self,
        token: &mut Connection,
        dropped: &[Unit],
    ) -> Result<(), Fault> {
        let pages = self.paging.layout.numbers().chain(self.paging.missing.clone()).collect();
        let (loss, run) = (self.paging.loss, self.paging.run);
        let header = Header { identity: self.identity()?, loss, run, pages };
        let sealed = self.seal_page(PAGED_HEADER, &[&header.encode()])?;
        self.write(token, vec![sealed], dropped)?;
        self.has_written_header = true;
        Ok(())
    }

    /// Generations rise across all pages, so an old page with a number that is used again loses.
    fn seal_page(&mut self, unit: Unit, row: &[&[u8]]) -> Result<Sealed, Fault> {
        let length = ODOMETER_BYTES + row.iter().map(|it| it.len()).sum::<usize>();
        let (objects, bytes) = self.limits.cost(length as u64);
        self.paging.odometer.count(objects, bytes);
        let mut plain = Zeroizing::new(Vec::with_capacity(length));
        plain.extend(self.paging.odometer.bytes.to_be_bytes());
        row.iter().for_each(|entry| plain.extend_from_slice(entry));
        self.paging.odometer.objects = self.next_generation(unit, self.paging.odometer.objects)?;
        self.seal(unit, self.paging.odometer.objects, &plain)
    }
}
