//! Counting space before a write.

use std::num::NonZeroU64;

use crate::{
    DeviceError, Packed, Record, SecretPath,
    record::{codec::packed_bytes, packed::stub_bytes},
};

/// What a secret of four keys and 100 bytes takes in a page.
const SMALL_SECRET_BYTES: u64 = 220;

/// The room on a device that has a limit, counted in objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Capacity {
    /// Objects that may be in use at once.
    pub total: u64,
    /// Objects that are not in use.
    pub free: u64,
    /// Objects that the largest record takes.
    pub largest: u64,
    /// Bytes of an encoded record that one object holds.
    pub object_bytes: NonZeroU64,
    /// Bytes that encryption adds to a record.
    pub overhead_bytes: u64,
    /// How records share objects, if they do.
    pub pages: Option<Pages>,
}

/// The room inside the objects of a device whose small records share them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Pages {
    /// The unused bytes of the pages that have the most.
    pub gaps: [u32; 8],
    /// Whether history, and values that are allowed there, go to an annex.
    pub annex: bool,
}

impl Pages {
    /// The smallest gap that takes so many bytes.
    fn best_gap(&mut self, bytes: u64) -> Option<&mut u32> {
        self.gaps.iter_mut().filter(|gap| u64::from(**gap) >= bytes).min()
    }

    /// Notes a gap, unless larger ones take all the places.
    pub fn add_gap(&mut self, bytes: u64) {
        if let Some(least) = self.gaps.iter_mut().min() {
            *least = u32::try_from(bytes).unwrap_or(u32::MAX).max(*least);
        }
    }
}

impl Capacity {
    /// An empty device.
    pub fn new(total: u64, object_bytes: NonZeroU64, overhead_bytes: u64) -> Self {
        Self { total, free: total, largest: 0, object_bytes, overhead_bytes, pages: None }
    }

    /// Whether history, and values that are allowed there, go to an annex.
    pub fn has_annex(&self) -> bool {
        self.pages.is_some_and(|pages| pages.annex)
    }

    /// The length that a record has on this device, which the other methods take.
    pub fn measure(&self, record: &Record) -> u64 {
        match self.pages {
            Some(pages) => Packed::measure(record, pages.annex),
            None => record.encode().len() as u64,
        }
    }

    /// About what [`Capacity::measure`] gives for a new secret that is `encoded` bytes long.
    pub fn estimate(&self, path: &SecretPath, encoded: u64, in_annex: bool) -> u64 {
        match self.pages {
            Some(pages) if pages.annex && in_annex => stub_bytes(path.as_str()),
            Some(_) => packed_bytes(encoded),
            None => encoded,
        }
    }

    /// Counts a record of `bytes` as having replaced one of `replaced` bytes, or none, whether it
    /// fits or not. Gives the objects that this takes.
    pub fn take(&mut self, bytes: u64, replaced: Option<u64>) -> u64 {
        let (objects, growth) = (self.objects_for(bytes), self.growth(bytes, replaced));
        let unused = self.object_bytes.get().saturating_sub(self.overhead_bytes);
        match (&mut self.pages, growth) {
            (Some(pages), Some(0)) => {
                pages.best_gap(bytes).into_iter().for_each(|gap| *gap -= bytes as u32);
            }
            (Some(pages), Some(_)) => pages.add_gap(unused.saturating_sub(bytes)),
            _ => {}
        }
        self.free = self.free.saturating_sub(growth.unwrap_or(0));
        self.largest = self.largest.max(objects);
        growth.unwrap_or(0)
    }

    /// About how many more secrets of four keys and 100 bytes fit.
    pub fn small_secrets(&self) -> u64 {
        let each = self.objects_for(SMALL_SECRET_BYTES);
        let Some(objects) = self.free.checked_sub(self.largest.max(each) + 1) else { return 0 };
        let Some(pages) = self.pages.filter(|_| each == 1) else { return objects / each };
        let in_a_page = (self.object_bytes.get() - self.overhead_bytes) / SMALL_SECRET_BYTES;
        let in_gaps = pages.gaps.iter().map(|gap| u64::from(*gap) / SMALL_SECRET_BYTES);
        objects.saturating_mul(in_a_page).saturating_add(in_gaps.sum())
    }

    /// The length, after compression, of the largest record that can be added.
    pub fn largest_addition(&self) -> u64 {
        let spare = self.free.saturating_sub(1);
        let objects = (spare / 2).min(spare.saturating_sub(self.largest));
        let alone = objects.saturating_mul(self.object_bytes.get());
        let gaps = self.pages.filter(|_| spare >= self.largest).map(|pages| pages.gaps);
        let in_a_gap = gaps.into_iter().flatten().max().unwrap_or(0);
        alone.saturating_sub(self.overhead_bytes).max(in_a_gap.into())
    }

    /// The further objects that a record takes; `None` if it does not grow.
    fn growth(&self, bytes: u64, replaced: Option<u64>) -> Option<u64> {
        let new = self.objects_for(bytes);
        let old = replaced.map_or(0, |bytes| self.objects_for(bytes));
        match self.pages {
            Some(_) if replaced >= Some(bytes) => None,
            // It may outgrow a page that it shares, and then needs a gap or a page of its own.
            Some(mut pages) if old <= 1 => Some(pages.best_gap(bytes).map_or(new, |_| 0)),
            _ => new.checked_sub(old).filter(|growth| *growth > 0),
        }
    }

    /// The objects that an encoded record of this length takes.
    pub fn objects_for(&self, bytes: u64) -> u64 {
        bytes.saturating_add(self.overhead_bytes).div_ceil(self.object_bytes.get())
    }

    /// Checks that a record of `bytes` may replace one of `replaced` bytes, or none.
    ///
    /// Old and new stand side by side during a write. So a record may grow only while room
    /// remains to rewrite the largest and the header; then overwrites and deletes always work.
    pub fn admit(&self, bytes: u64, replaced: Option<u64>) -> Result<(), DeviceError> {
        self.admit_keeping(bytes, replaced, self.largest.max(self.objects_for(bytes)))
    }

    /// As [`Capacity::admit`], for a tombstone or the set's record. These are the ways out of a
    /// full device, so they may take all of the reserve but the object for the header.
    pub fn admit_from_reserve(&self, bytes: u64, replaced: Option<u64>) -> Result<(), DeviceError> {
        self.admit_keeping(bytes, replaced, 0)
    }

    /// A record that grows must leave `reserve` objects free, and one for the header.
    fn admit_keeping(
        &self,
        bytes: u64,
        replaced: Option<u64>,
        reserve: u64,
    ) -> Result<(), DeviceError> {
        let new = self.objects_for(bytes);
        let needed = match self.growth(bytes, replaced) {
            Some(growth) => growth.saturating_add(reserve).saturating_add(1).max(new),
            None => new,
        };
        if needed > self.free {
            return Err(DeviceError::Full { needed, free: self.free });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(free: u64, largest: u64) -> Capacity {
        Capacity { free, largest, ..Capacity::new(120, NonZeroU64::new(100).unwrap(), 10) }
    }

    #[test]
    fn growth_leaves_room_for_the_largest_record_and_the_header() {
        assert_eq!(device(7, 5).admit(90, None), Ok(()));
        assert_eq!(device(7, 5).admit(91, None), Err(DeviceError::Full { needed: 8, free: 7 }));
        assert_eq!(device(6, 1).admit(290, None), Err(DeviceError::Full { needed: 7, free: 6 }));
    }

    #[test]
    fn what_a_device_says_will_fit_is_just_what_does() {
        let room = Capacity { largest: 2, ..Capacity::new(30, NonZeroU64::new(1021).unwrap(), 36) };
        for (pages, count) in [(None, 27), (Some(Pages::default()), 108)] {
            let mut room = Capacity { pages, ..room };
            for left in (0..=count).rev() {
                assert_eq!(room.small_secrets(), left);
                assert_eq!(room.admit(SMALL_SECRET_BYTES, None).is_ok(), left > 0);
                let most = room.largest_addition();
                assert!(most == 0 || room.admit(most, None).is_ok(), "{room:?}");
                assert!(matches!(room.admit(most + 1, None), Err(DeviceError::Full { .. })));
                room.take(SMALL_SECRET_BYTES, None);
            }
            assert_eq!(room.admit(SMALL_SECRET_BYTES, Some(SMALL_SECRET_BYTES)), Ok(()));
        }
    }

    #[test]
    fn a_full_device_still_takes_overwrites_and_tombstones() {
        assert_eq!(device(6, 5).admit(490, Some(490)), Ok(()));
        assert_eq!(device(1, 5).admit(40, Some(490)), Ok(()));
        assert_eq!(device(2, 5).admit_from_reserve(40, None), Ok(()));
        let last = device(1, 5).admit_from_reserve(40, None);
        assert_eq!(last, Err(DeviceError::Full { needed: 2, free: 1 }));
    }
}
