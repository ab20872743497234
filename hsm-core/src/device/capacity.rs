//! Counting space before a write.

use std::num::NonZeroU64;

use crate::DeviceError;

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
}

impl Capacity {
    /// An empty device.
    pub fn new(total: u64, object_bytes: NonZeroU64, overhead_bytes: u64) -> Self {
        Self { total, free: total, largest: 0, object_bytes, overhead_bytes }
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
        let old = replaced.map_or(0, |bytes| self.objects_for(bytes));
        let needed = match new.checked_sub(old) {
            Some(growth @ 1..) => growth.saturating_add(reserve).saturating_add(1).max(new),
            _ => new,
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
    fn a_full_device_still_takes_overwrites_and_tombstones() {
        assert_eq!(device(6, 5).admit(490, Some(490)), Ok(()));
        assert_eq!(device(1, 5).admit(40, Some(490)), Ok(()));
        assert_eq!(device(2, 5).admit_from_reserve(40, None), Ok(()));
        let last = device(1, 5).admit_from_reserve(40, None);
        assert_eq!(last, Err(DeviceError::Full { needed: 2, free: 1 }));
    }
}
