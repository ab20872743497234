//! Cards that lost power in mid-change. Such a one may look healthy, and yet lose later writes.

use std::{collections::BTreeMap, fs, path::PathBuf};

use hsm_core::DeviceId;

use crate::files;

/// How many changes in a row must prove good in a new session before the card is trusted again.
pub(crate) const PROBATION: u8 = 20;

/// For each card, the changes that are left of its probation.
pub(crate) struct Suspects {
    directory: Option<PathBuf>,
    known: BTreeMap<DeviceId, u8>,
}

impl Suspects {
    pub(crate) fn new(directory: Option<PathBuf>) -> Self {
        Self { directory, known: BTreeMap::new() }
    }

    fn file(&self, id: DeviceId) -> Option<PathBuf> {
        Some(self.directory.as_ref()?.join(format!("suspect-{}", hex::encode(id.as_bytes()))))
    }

    pub(crate) fn probation(&self, id: DeviceId) -> u8 {
        let noted = || Some(fs::read(self.file(id)?).ok()?.first().copied().unwrap_or(PROBATION));
        self.known.get(&id).copied().or_else(noted).unwrap_or(0)
    }

    /// A full disk must not stop a delete, so a failure only leaves the note in memory.
    pub(crate) fn note(&mut self, id: DeviceId, probation: u8) {
        self.known.insert(id, probation);
        let Some(file) = self.file(id) else { return };
        let noted = match probation {
            0 => files::remove(&file),
            _ => files::replace(&file, &[probation]),
        };
        if let Err(error) = noted {
            tracing::warn!(%error, ?file, "a cut in mid-change would not be noticed after a restart");
        }
    }
}
