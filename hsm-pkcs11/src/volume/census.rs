//! The tags that a token should have, kept apart from it. See `docs/format.md`.
//!
//! A record can be lost with its label, and then only this tells that it was there. The file is
//! made with free slots, so noting a change is one small write that needs no room on the disk.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use hsm_core::{DeviceId, Tag};
use ring::digest;

use crate::{files, module::Fault};

const SLOT_BYTES: usize = 16;

/// The slots of one block of a disk.
const FEWEST_SLOTS: usize = 256;

/// The kinds of slot.
const LENGTH: u8 = b'L';
const HEADER: u8 = b'H';
const ADDED: u8 = b'+';
const REMOVED: u8 = b'-';
const FREE: u8 = b'.';

/// The start of a generation's nonce. It tells one writing of the header from every other.
pub(super) type Fingerprint = [u8; 10];

#[derive(Clone)]
pub(crate) struct Census {
    id: DeviceId,
    /// Without it, the census lasts as long as the client.
    file: Option<PathBuf>,
    /// The headers that this census is true of. The last one is the token's, or about to be.
    headers: Vec<Fingerprint>,
    tags: BTreeSet<Tag>,
    /// The file's free slots. With none, it is written anew before the next change.
    free: std::ops::Range<usize>,
}

fn length(slots: usize) -> [u8; 10] {
    let [_, _, _, _, _, _, low @ ..] = (slots as u128).to_be_bytes();
    low
}

impl Census {
    /// An empty one, not yet in its file.
    pub(super) fn new(directory: Option<&Path>, id: DeviceId) -> Self {
        let file = directory.map(|it| it.join(format!("census-{}", hex::encode(id.as_bytes()))));
        Self { id, file, headers: Vec::new(), tags: BTreeSet::new(), free: 0..0 }
    }

    /// The census that is true of the token with this id and header, from its file or else from
    /// memory. There is none if another agent has written the header since.
    pub(super) fn find(
        directory: Option<&Path>,
        remembered: Option<&Self>,
        id: DeviceId,
        header: Fingerprint,
    ) -> Option<Self> {
        let remembered = remembered.map(|census| Self { free: 0..0, ..census.clone() });
        let mut known = Self::new(directory, id).read().into_iter().chain(remembered);
        known.find(|census| census.id == id && census.headers.contains(&header))
    }

    fn read(mut self) -> Option<Self> {
        let bytes = fs::read(self.file.as_ref()?).ok()?;
        let ([first, slots @ ..], []) = bytes.as_chunks::<SLOT_BYTES>() else { return None };
        let count = slots.len() + 1;
        if *first != self.slot(LENGTH, length(count)) {
            return None;
        }
        let free = self.slot(FREE, [0; 10]);
        let used = slots.iter().rposition(|slot| *slot != free).map_or(0, |last| last + 1);
        for slot @ &[kind, content @ .., _, _, _, _, _] in &slots[..used] {
            if *slot != self.slot(kind, content) {
                return None;
            }
            self.apply(kind, content)?;
        }
        self.free = used + 1..count;
        Some(self)
    }

    pub(super) fn tags(&self) -> &BTreeSet<Tag> {
        &self.tags
    }

    /// Takes in what an opening has found. A full disk must not keep the token from being read.
    pub(super) fn take_in(&mut self, header: Fingerprint, found: impl Iterator<Item = Tag>) {
        let known = self.tags.len();
        self.headers = vec![header];
        self.tags.extend(found);
        if self.tags.len() > known {
            self.free = 0..0;
        }
        if let Err(fault) = self.make_room(1) {
            tracing::warn!(%fault, "the census is not up to date");
        }
    }

    /// Comes before the header is written, so that a cut leaves one that the census knows.
    pub(super) fn expect_header(&mut self, header: Fingerprint) -> Result<(), Fault> {
        self.headers.drain(..self.headers.len().saturating_sub(1));
        self.note(HEADER, &[header])
    }

    /// A census that is not in its file yet, of these tags.
    pub(super) fn with(self, tags: impl Iterator<Item = Tag>) -> Self {
        Self { tags: tags.collect(), ..self }
    }

    pub(super) fn add(&mut self, tags: &[Tag]) -> Result<(), Fault> {
        let new: Vec<_> = tags.iter().copied().filter(|tag| !self.tags.contains(tag)).collect();
        self.note(ADDED, &new)
    }

    pub(super) fn remove(&mut self, tags: &[Tag]) -> Result<(), Fault> {
        let held: Vec<_> = tags.iter().copied().filter(|tag| self.tags.contains(tag)).collect();
        self.note(REMOVED, &held)
    }

    /// Removes the file of a device that never came to hold a record.
    pub(super) fn discard_if_empty(self) -> Result<(), Fault> {
        let file = self.file.as_ref().filter(|_| self.tags.is_empty());
        file.map_or(Ok(()), |file| files::remove(file).map_err(|error| fault(file, &error)))
    }

    /// Sees to it that so many changes have a slot.
    pub(super) fn make_room(&mut self, changes: usize) -> Result<(), Fault> {
        let file = self.file.as_ref().filter(|_| self.free.len() < changes);
        let Some(file) = file else { return Ok(()) };
        let used = 1 + self.headers.len() + self.tags.len();
        let count = (used + used.max(changes)).next_multiple_of(FEWEST_SLOTS);
        let mut slots = vec![self.slot(LENGTH, length(count))];
        slots.extend(self.headers.iter().map(|header| self.slot(HEADER, *header)));
        slots.extend(self.tags.iter().map(|tag| self.slot(ADDED, *tag)));
        slots.resize(count, self.slot(FREE, [0; 10]));
        files::replace(file, slots.as_flattened()).map_err(|error| fault(file, &error))?;
        self.free = used..count;
        Ok(())
    }

    fn note(&mut self, kind: u8, contents: &[[u8; 10]]) -> Result<(), Fault> {
        self.make_room(contents.len())?;
        if let Some(file) = self.file.as_ref().filter(|_| !contents.is_empty()) {
            let slots: Vec<_> = contents.iter().map(|content| self.slot(kind, *content)).collect();
            let at = self.free.start;
            self.free.start += slots.len();
            let written = File::options().write(true).open(file).and_then(|open| {
                open.write_all_at(slots.as_flattened(), (at * SLOT_BYTES) as u64)?;
                open.sync_data()
            });
            written.map_err(|error| fault(file, &error))?;
        }
        for content in contents {
            self.apply(kind, *content);
        }
        Ok(())
    }

    fn apply(&mut self, kind: u8, content: [u8; 10]) -> Option<()> {
        match kind {
            HEADER => self.headers.push(content),
            ADDED => drop(self.tags.insert(content)),
            REMOVED => drop(self.tags.remove(&content)),
            _ => return None,
        }
        Some(())
    }

    fn slot(&self, kind: u8, content: [u8; 10]) -> [u8; SLOT_BYTES] {
        let checked = [&self.id.as_bytes()[..], &[kind], &content].concat();
        let check = digest::digest(&digest::SHA256, &checked);
        let slot = [&[kind][..], &content, check.as_ref()].concat();
        std::array::from_fn(|at| slot[at])
    }
}

fn fault(file: &Path, error: &io::Error) -> Fault {
    files::fault("census", file, error)
}
