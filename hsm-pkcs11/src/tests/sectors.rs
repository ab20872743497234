//! How the Pico HSM's firmware 6.6 places files in its flash, and leaks it.

use std::collections::BTreeMap;

const SECTOR: usize = 4096;
const FLASH: usize = 1 << 20;
const FILE_OVERHEAD: usize = 12;

/// Besides its value, a data object has a file that describes it.
const DESCRIPTION: usize = 80;

/// Each file's end and its object, by its distance from the top of the flash.
#[derive(Clone, Default)]
pub(super) struct Sectors(BTreeMap<usize, (usize, [u8; 8])>);

impl Sectors {
    /// The list of files ends at its last one, and no gap above it counts as free.
    pub(super) fn in_use(&self) -> usize {
        self.0.last_key_value().map_or(0, |(_, (end, _))| *end)
    }

    /// Says whether the object has fitted.
    pub(super) fn create(&mut self, object: [u8; 8], bytes: usize) -> bool {
        let fits = [bytes, DESCRIPTION].iter().all(|it| self.place(object, it + FILE_OVERHEAD));
        if !fits {
            self.destroy(object);
        }
        fits
    }

    pub(super) fn destroy(&mut self, object: [u8; 8]) {
        self.0.retain(|_, (_, owner)| *owner != object);
    }

    /// Only a gap that follows a live file in its own sector is used again.
    fn place(&mut self, object: [u8; 8], bytes: usize) -> bool {
        let next_starts = self.0.keys().skip(1).chain([&usize::MAX]);
        let gaps = self
            .0
            .values()
            .zip(next_starts)
            .map(|((end, _), next)| (*end, end.next_multiple_of(SECTOR).min(*next)));
        let gap = gaps.into_iter().find(|(from, to)| to - from > bytes);
        let start = gap.map_or(self.in_use().next_multiple_of(SECTOR), |(from, _)| from);
        start + bytes <= FLASH && self.0.insert(start, (start + bytes, object)).is_none()
    }
}
