//! Changing a token so that a cut at any call leaves the old or the new, whole.

use hsm_core::{DeviceId, Epoch, RecordKey, Tag};

use super::{
    Census, Live, Volume,
    label::{HEADER, Label, MARKER},
    load::encode_header,
    seal::{FORMAT, PART_HEADER, fingerprint},
    shelf::Shelf,
};
use crate::{
    connection::Connection,
    module::{Fault, FaultKind, tolerate},
};

/// A marker's label says it all, but an object with an empty value becomes a ghost on some cards.
const MARKER_VALUE: [u8; 1] = [FORMAT];

impl Volume {
    pub(crate) fn write_header(
        &mut self,
        token: &mut Connection,
        id: DeviceId,
        promised: Epoch,
    ) -> Result<(), Fault> {
        if self.header.is_none() {
            self.clear_ghosts(token)?;
            let earlier = self.census.replace(Census::new(self.census_dir.as_deref(), id));
            earlier.map_or(Ok(()), Census::discard_if_empty)?;
        }
        if self.sealer.is_none() {
            self.make_key(token)?;
        }
        self.write(token, HEADER, &encode_header(id, promised))?;
        (self.header, self.has_written_header) = (Some((id, promised)), true);
        Ok(())
    }

    pub(crate) fn write_record(
        &mut self,
        token: &mut Connection,
        key: &RecordKey,
        encoded: &[u8],
    ) -> Result<(), Fault> {
        let tag = self.sealer()?.tagger.tag(key);
        self.account_for_ghosts(token)?;
        if !self.live.contains_key(&tag) {
            self.outdate_other_censuses(token)?;
            self.census.iter_mut().try_for_each(Census::make_room)?;
        }
        self.write(token, tag, encoded)?;
        self.census.iter_mut().try_for_each(|census| census.add(tag))?;
        if self.unreadable.remove(&tag) {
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
        self.remove(token, self.sealer()?.tagger.tag(key))
    }

    pub(super) fn remove(&mut self, token: &mut Connection, tag: Tag) -> Result<(), Fault> {
        self.outdate_other_censuses(token)?;
        self.census.iter_mut().try_for_each(|census| census.remove(tag))?;
        match self.shelf.labels(tag)[..] {
            [] => {}
            [only] if !self.limits.tears => self.retire(token, &[only])?,
            _ => {
                let marker = Label { tag, generation: self.next_generation(tag)?, part: MARKER };
                self.place(token, &[(marker, MARKER_VALUE.into())])?;
                self.sweep(token, tag, None)?;
            }
        }
        self.live.remove(&tag);
        token.flush()
    }

    fn write(&mut self, token: &mut Connection, tag: Tag, plain: &[u8]) -> Result<(), Fault> {
        let least = if tag == HEADER { self.least_header_generation() } else { 0 };
        let generation = self.next_generation(tag)?.max(least);
        let values = self.sealer()?.seal(tag, generation, plain, self.limits.object_bytes);
        let values = values.ok_or_else(|| {
            Fault::new(FaultKind::OutOfMemory, "the record needs too many objects")
        })?;
        let fingerprint = fingerprint(&values[0][PART_HEADER..]);
        let (parts, bytes) = (values.len() as u16, plain.len() as u64);
        let live = Live { generation, parts, bytes, fingerprint };
        if tag == HEADER {
            self.census.iter_mut().try_for_each(|census| census.expect_header(fingerprint))?;
        }
        let label = |generation, part| Label { tag, generation, part };
        let mut objects: Vec<_> =
            (0..).zip(values).map(|(part, value)| (label(generation, part), value)).collect();

        // The pieces of a first write would look like a corrupt record. A marker says that they
        // are not, and the write counts from the moment that the marker is gone.
        let mut outdated = Vec::new();
        if let Some(old) = self.live.get(&tag) {
            outdated.extend((0..old.parts).map(|part| label(old.generation, part)));
        } else if self.shelf.generations(tag).is_empty() && (self.limits.tears || live.parts > 1) {
            outdated.push(label(generation, MARKER));
            objects.insert(0, (label(generation, MARKER), MARKER_VALUE.into()));
        }
        self.place(token, &objects)?;
        self.retire(token, &outdated)?;
        self.sweep(token, tag, Some(generation))?;
        self.live.insert(tag, live);
        token.flush()
    }

    fn next_generation(&self, tag: Tag) -> Result<u32, Fault> {
        let last = self.shelf.labels(tag).last().map_or(0, |label| label.generation);
        last.checked_add(1).ok_or_else(|| Fault::other("the record has used up its generations"))
    }

    /// Creates objects and reads them back. On a failure it takes back what it can.
    fn place(&mut self, token: &mut Connection, objects: &[(Label, Vec<u8>)]) -> Result<(), Fault> {
        let needed = self.shelf.count + objects.len() as u64;
        if self.limits.visible_objects.is_some_and(|visible| needed >= visible) {
            return Err(Fault::new(
                FaultKind::OutOfMemory,
                "the module is at its limit of objects",
            ));
        }
        let placed = self.create_and_verify(token, objects);
        if placed.is_err() {
            // A marker is left for the next sweep, which knows whether all that it voids has gone.
            for (label, _) in objects.iter().filter(|(label, _)| !label.is_marker()) {
                tolerate(self.shelf.destroy(token, *label))?;
            }
        }
        placed
    }

    fn create_and_verify(
        &mut self,
        token: &mut Connection,
        objects: &[(Label, Vec<u8>)],
    ) -> Result<(), Fault> {
        for (label, value) in objects {
            self.shelf.create(token, *label, value, self.limits.private)?;
        }
        if self.limits.verify_after_restart {
            self.restart(token)?;
        }
        for (label, value) in objects {
            match self.shelf.read(token, *label)? {
                Some(stored) if stored == *value => {}
                Some(stored) if stored.len() < value.len() => {
                    let (kept, sent) = (stored.len(), value.len());
                    return Err(Fault::other(format!(
                        "it kept {kept} of an object's {sent} bytes; set a smaller object size"
                    )));
                }
                _ => return Err(Fault::other("an object that it accepted did not read back")),
            }
        }
        Ok(())
    }

    /// Destroys objects that must be gone before a change is acknowledged.
    fn retire(&mut self, token: &mut Connection, labels: &[Label]) -> Result<(), Fault> {
        for label in labels {
            self.shelf.destroy(token, *label)?;
        }
        if let Some(first) = labels.first().filter(|_| self.limits.verify_after_restart) {
            self.restart(token)?;
            if self.shelf.labels(first.tag).iter().any(|label| labels.contains(label)) {
                return Err(Fault::other("an object that it destroyed is still there"));
            }
        }
        Ok(())
    }

    /// Destroys what it can under a tag, but for one generation. A marker stays as long as
    /// anything that it voids does.
    pub(super) fn sweep(
        &mut self,
        token: &mut Connection,
        tag: Tag,
        keep: Option<u32>,
    ) -> Result<(), Fault> {
        let mut parts = self.shelf.labels(tag);
        parts.retain(|label| Some(label.generation) != keep && !label.is_marker());
        self.discard(token, &parts)?;
        let mut markers = self.shelf.labels(tag);
        markers.truncate(markers.iter().take_while(|label| label.is_marker()).count());
        self.discard(token, &markers)
    }

    /// Tries to destroy objects. Afterwards the shelf has just those that are really left.
    fn discard(&mut self, token: &mut Connection, labels: &[Label]) -> Result<(), Fault> {
        let mut claimed = false;
        for label in labels {
            claimed |= tolerate(self.shelf.destroy(token, *label))?.is_some();
        }
        if claimed && self.limits.verify_after_restart { self.restart(token) } else { Ok(()) }
    }

    /// Empties the module's cache, so that what is read next comes from the token.
    pub(super) fn restart(&mut self, token: &mut Connection) -> Result<(), Fault> {
        // The old handles may name other objects in the new session.
        self.shelf = Shelf::default();
        // This can take a minute, in which other cards may be written.
        let had_turn = token.turn.give_up();
        token.open().map_err(|error| Fault::new(FaultKind::Disconnected, error.to_string()))?;
        self.shelf = Shelf::list(token)?;
        if had_turn {
            token.turn.take();
        }
        Ok(())
    }
}
