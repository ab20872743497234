//! The objects on the token, by label.

use std::collections::BTreeMap;

use hsm_core::limits::RECORD_BYTES;

use super::{
    label::{self, Label, MARKER, Unit},
    seal::split_part,
};
use crate::{
    connection::Connection,
    module::{Class, Fault, Handle, tolerate},
};

const LEGACY_APPLICATION: &[u8] = b"hsm-secrets-operator";

#[derive(Default)]
pub(super) struct Shelf {
    /// A label can be there twice: a create that a module lost can reappear beside its repeat.
    objects: BTreeMap<Label, Vec<Handle>>,
    pub(super) keys: Vec<(Class, Handle)>,
    /// All objects, whoever they belong to.
    pub(super) count: u64,
    /// Objects that don't even tell their label.
    pub(super) nameless: u64,
    /// Those of them that are known to be data objects.
    pub(super) unlabelled: Vec<Handle>,
    /// Objects whose label may be what is left of one of ours. They may as well be someone else's.
    garbled: u64,
    /// The data objects that are not ours: each label, and whether the Go operator made it.
    pub(super) others: Vec<(String, bool, Handle)>,
    pub(super) has_later_format: bool,
}

impl Shelf {
    /// Searches the token. Some modules take long over that, so it is done once for a session.
    pub(super) fn list(token: &mut Connection) -> Result<Self, Fault> {
        let mut shelf = Self::default();
        for handle in token.slow_call().find_objects()? {
            shelf.count += 1;
            // One bad answer must not make a record of ours look absent.
            let described =
                token.call().describe(handle).or_else(|_| token.call().describe(handle));
            let Some(object) = tolerate(described)? else {
                shelf.nameless += 1;
                continue;
            };
            match (object.class, Label::parse(&object.label)) {
                (Class::Data, Some(label)) => shelf.objects.entry(label).or_default().push(handle),
                (Class::Data | Class::PrivateKey, _) if object.label == label::KEY.as_bytes() => {
                    shelf.keys.push((object.class, handle));
                }
                (Class::Data, _) if object.label.is_empty() => {
                    shelf.nameless += 1;
                    shelf.unlabelled.push(handle);
                }
                (Class::Data, _) => {
                    let is_legacy = object.application == LEGACY_APPLICATION;
                    shelf.garbled += u64::from(!is_legacy && label::looks_garbled(&object.label));
                    shelf.has_later_format |= label::is_of_a_later_format(&object.label);
                    if let Ok(label) = String::from_utf8(object.label) {
                        shelf.others.push((label, is_legacy, handle));
                    }
                }
                (_, Some(_)) => shelf.garbled += 1,
                _ => {}
            }
        }
        if let Some(folder) = token.call().folder() {
            shelf.nameless += (folder.objects()?.len() as u64).saturating_sub(shelf.count);
        }
        // A search comes back empty when the card is pulled during it.
        token.check_present()?;
        Ok(shelf)
    }

    /// The objects that may be what is left of a record, and don't tell of which.
    pub(super) fn unidentified(&self) -> u64 {
        self.nameless + self.garbled
    }

    pub(super) fn units(&self) -> Vec<Unit> {
        let mut units: Vec<_> = self.objects.keys().map(|label| label.unit).collect();
        units.dedup();
        units
    }

    pub(super) fn has(&self, label: &Label) -> bool {
        self.objects.contains_key(label)
    }

    pub(super) fn ours(&self) -> u64 {
        self.objects.values().map(|handles| handles.len() as u64).sum()
    }

    /// The labels of a unit, oldest generation first.
    pub(super) fn labels(&self, unit: Unit) -> Vec<Label> {
        let first = Label { unit, generation: 0, part: 0 };
        let last = Label { unit, generation: u64::MAX, part: MARKER };
        self.objects.range(first..=last).map(|(label, _)| *label).collect()
    }

    /// The generations of a unit that no marker voids, newest first.
    pub(super) fn generations(&self, unit: Unit) -> Vec<u64> {
        let standing = self.labels(unit).into_iter().rev().take_while(|label| !label.is_marker());
        let mut generations: Vec<_> = standing.map(|label| label.generation).collect();
        generations.dedup();
        generations
    }

    pub(super) fn read(
        &self,
        token: &mut Connection,
        label: Label,
    ) -> Result<Option<Vec<u8>>, Fault> {
        for handle in self.objects.get(&label).into_iter().flatten() {
            if let Some(mut value) = tolerate(token.call().read(*handle))? {
                return Ok(Some(std::mem::take(&mut value)));
            }
        }
        Ok(None)
    }

    /// The joined shares of a generation and the number of its parts, if all are there.
    pub(super) fn read_generation(
        &self,
        token: &mut Connection,
        unit: Unit,
        generation: u64,
    ) -> Result<Option<(Vec<u8>, u16)>, Fault> {
        let mut sealed = Vec::new();
        for part in 0..MARKER {
            let value = self.read(token, Label { unit, generation, part })?;
            let Some((count, share)) = value.as_deref().and_then(|it| split_part(unit, it)) else {
                break;
            };
            if sealed.len() + share.len() > 2 * RECORD_BYTES {
                break;
            }
            sealed.extend_from_slice(share);
            if part + 1 == count {
                return Ok(Some((sealed, count)));
            }
        }
        Ok(None)
    }

    pub(super) fn create(
        &mut self,
        token: &mut Connection,
        label: Label,
        value: &[u8],
        private: bool,
    ) -> Result<(), Fault> {
        token.share_turn()?;
        let handle = token.call().create(&label.to_string(), value, private)?;
        if handle == 0 {
            return Err(Fault::other("the module is at its limit of objects"));
        }
        self.objects.entry(label).or_default().push(handle);
        self.count += 1;
        Ok(())
    }

    pub(super) fn destroy(&mut self, token: &mut Connection, label: Label) -> Result<(), Fault> {
        let Some(handles) = self.objects.get_mut(&label) else { return Ok(()) };
        while let Some(handle) = handles.last() {
            token.share_turn()?;
            token.call().destroy(*handle)?;
            handles.pop();
            self.count -= 1;
        }
        self.objects.remove(&label);
        Ok(())
    }
}
