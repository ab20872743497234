//! Writing a unit so that a cut at any call leaves its old generation or its new one, whole.

use zeroize::Zeroizing;

use super::{
    Volume,
    census::Fingerprint,
    label::{Label, MARKER, Unit},
    seal::{FORMAT, PART_HEADER, Sealer, fingerprint},
    shelf::Shelf,
};
use crate::{
    connection::Connection,
    module::{Fault, FaultKind, tolerate},
};

/// A marker's label says it all, but an object with an empty value becomes a ghost on some cards.
pub(super) const MARKER_VALUE: [u8; 1] = [FORMAT];

pub(super) type Plain = Zeroizing<Vec<u8>>;

/// The generation of a unit that counts.
#[derive(Clone, Copy)]
pub(super) struct Live {
    pub(super) generation: u64,
    pub(super) parts: u16,
    pub(super) bytes: u64,
    pub(super) fingerprint: Fingerprint,
}

/// A generation that is yet to be written.
pub(super) struct Sealed {
    unit: Unit,
    live: Live,
    values: Vec<Vec<u8>>,
}

impl Live {
    pub(super) fn labels(self, unit: Unit) -> impl DoubleEndedIterator<Item = Label> {
        (0..self.parts).map(move |part| Label { unit, generation: self.generation, part })
    }
}

impl Shelf {
    /// The newest generation of a unit, among those before `below`, that passes its check.
    pub(super) fn newest_whole(
        &self,
        token: &mut Connection,
        sealer: &Sealer,
        unit: Unit,
        below: Option<u64>,
    ) -> Result<Option<(Live, Plain)>, Fault> {
        for generation in self.generations(unit) {
            if below.is_none_or(|below| generation < below)
                && let Some((sealed, parts)) = self.read_generation(token, unit, generation)?
                && let Some(plain) = sealer.open(unit, generation, &sealed)
            {
                let (bytes, fingerprint) = (plain.len() as u64, fingerprint(&sealed));
                return Ok(Some((Live { generation, parts, bytes, fingerprint }, plain)));
            }
        }
        Ok(None)
    }
}

impl Volume {
    /// What a unit holds, or its proven absence; `None` if neither can be told.
    pub(super) fn load_unit(
        &mut self,
        token: &mut Connection,
        unit: Unit,
        sweeps: bool,
    ) -> Result<Option<Option<Plain>>, Fault> {
        let whole = match &self.sealer {
            Some(sealer) => self.shelf.newest_whole(token, sealer, unit, None)?,
            None => None,
        };
        if whole.is_none() && !self.shelf.generations(unit).is_empty() {
            return Ok(None);
        }
        let keep = whole.as_ref().map(|(live, _)| live.generation);
        if sweeps {
            self.sweep(token, unit, keep)?;
        }
        let Some((live, plain)) = whole else { return Ok(Some(None)) };
        // If an older generation outlived the sweep, the decay of this one would undo a write.
        if sweeps && self.shelf.newest_whole(token, self.sealer()?, unit, keep)?.is_some() {
            return Ok(None);
        }
        self.live.insert(unit, live);
        Ok(Some(Some(plain)))
    }

    /// The next generation of a unit, which is at least `least`. The census hears of a header.
    pub(super) fn seal(&mut self, unit: Unit, least: u64, plain: &[u8]) -> Result<Sealed, Fault> {
        let generation = self.next_generation(unit, least)?;
        let values = self.sealer()?.seal(unit, generation, plain, self.limits.object_bytes);
        let values = values.ok_or_else(|| {
            Fault::new(FaultKind::OutOfMemory, "the record needs too many objects")
        })?;
        let fingerprint = fingerprint(&values[0][PART_HEADER..]);
        if unit.is_header() {
            self.census.iter_mut().try_for_each(|census| census.expect_header(fingerprint))?;
        }
        let (parts, bytes) = (values.len() as u16, plain.len() as u64);
        Ok(Sealed { unit, live: Live { generation, parts, bytes, fingerprint }, values })
    }

    /// Writes generations, each of which counts once it is whole. Then destroys those before them,
    /// and the `dropped` units in their order.
    pub(super) fn write(
        &mut self,
        token: &mut Connection,
        new: Vec<Sealed>,
        dropped: &[Unit],
    ) -> Result<(), Fault> {
        let (mut objects, mut outdated, mut written) = (Vec::new(), Vec::new(), Vec::new());
        for Sealed { unit, live, values } in new {
            if let Some(old) = self.live.get(&unit) {
                outdated.extend(old.labels(unit));
            } else if unit.is_loose()
                && self.shelf.generations(unit).is_empty()
                && (self.limits.tears || live.parts > 1)
            {
                // The pieces of a first write would look like a corrupt record. A marker says that
                // they are not, and the write counts from the moment that the marker is gone.
                let marker = Label { unit, generation: live.generation, part: MARKER };
                outdated.push(marker);
                objects.push((marker, MARKER_VALUE.into()));
            }
            objects.extend(live.labels(unit).zip(values));
            written.push((unit, live));
        }
        self.place(token, &objects)?;
        for unit in dropped {
            outdated.extend(self.live.remove(unit).into_iter().flat_map(|old| old.labels(*unit)));
        }
        self.retire(token, &outdated)?;
        for (unit, live) in written {
            self.sweep(token, unit, Some(live.generation))?;
            self.live.insert(unit, live);
        }
        token.flush()
    }

    pub(super) fn next_generation(&self, unit: Unit, least: u64) -> Result<u64, Fault> {
        let last = self.shelf.labels(unit).last().map_or(0, |label| label.generation);
        let next = Some(least.max(last + 1)).filter(|next| *next <= unit.last_generation());
        next.ok_or_else(|| Fault::other("the record has used up its generations"))
    }

    /// Creates objects and reads them back. On a failure it takes back what it can.
    pub(super) fn place(
        &mut self,
        token: &mut Connection,
        objects: &[(Label, Vec<u8>)],
    ) -> Result<(), Fault> {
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
        placed.map_err(|fault| match fault.kind {
            FaultKind::Other => Fault::new(FaultKind::NotKept, fault.to_string()),
            _ => fault,
        })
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
    pub(super) fn retire(&mut self, token: &mut Connection, labels: &[Label]) -> Result<(), Fault> {
        for label in labels {
            self.shelf.destroy(token, *label)?;
        }
        if !labels.is_empty() && self.limits.verify_after_restart {
            self.restart(token)?;
            if labels.iter().any(|label| self.shelf.has(label)) {
                return Err(Fault::other("an object that it destroyed is still there"));
            }
        }
        Ok(())
    }

    /// Destroys what it can of a unit, but for one generation. A marker stays as long as
    /// anything that it voids does.
    pub(super) fn sweep(
        &mut self,
        token: &mut Connection,
        unit: Unit,
        keep: Option<u64>,
    ) -> Result<(), Fault> {
        let mut parts = self.shelf.labels(unit);
        parts.retain(|label| Some(label.generation) != keep && !label.is_marker());
        self.discard(token, &parts)?;
        let mut markers = self.shelf.labels(unit);
        markers.truncate(markers.iter().take_while(|label| label.is_marker()).count());
        self.discard(token, &markers)
    }

    /// Tries to destroy all objects of the units that are not live, among these.
    pub(super) fn sweep_units(
        &mut self,
        token: &mut Connection,
        among: impl Fn(Unit) -> bool,
    ) -> Result<(), Fault> {
        let mut units = self.shelf.units();
        units.retain(|unit| among(*unit) && !self.live.contains_key(unit));
        let labels: Vec<_> = units.into_iter().flat_map(|unit| self.shelf.labels(unit)).collect();
        self.discard(token, &labels)
    }

    /// Tries to destroy objects. Afterwards the shelf has just those that are really left.
    pub(super) fn discard(
        &mut self,
        token: &mut Connection,
        labels: &[Label],
    ) -> Result<(), Fault> {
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
