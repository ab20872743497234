//! The objects that the Go operator has left on a token.

use hsm_core::LegacyObject;

use super::{FAMILY, Volume};
use crate::{
    connection::Connection,
    module::{Fault, tolerate},
};

impl Volume {
    pub(super) fn has_legacy(&self) -> bool {
        self.shelf.others.iter().any(|(_, is_legacy, _)| *is_legacy)
    }

    /// The Go operator takes every data object for a secret. A token that it never wrote to has none.
    pub(super) fn read_legacy(&self, token: &mut Connection) -> Result<Vec<LegacyObject>, Fault> {
        let mut objects = Vec::new();
        for (label, is_legacy, handle) in self.shelf.others.iter().filter(|_| self.has_legacy()) {
            if *is_legacy || !label.starts_with(FAMILY) {
                let value = tolerate(token.call().read(*handle))?.map(|value| value[..].into());
                objects.push(LegacyObject { label: label.clone(), value, foreign: !is_legacy });
            }
        }
        Ok(objects)
    }

    /// Destroys the Go operator's objects with these labels, in this order.
    pub(crate) fn discard_legacy(
        &mut self,
        token: &mut Connection,
        labels: &[String],
    ) -> Result<(), Fault> {
        let find = |volume: &Self, wanted: &String| {
            volume
                .shelf
                .others
                .iter()
                .position(|(label, is_legacy, _)| *is_legacy && label == wanted)
        };
        for label in labels {
            if let Some(at) = find(self, label) {
                token.call().destroy(self.shelf.others[at].2)?;
                self.shelf.others.swap_remove(at);
                self.shelf.count -= 1;
            }
        }
        if self.limits.verify_after_restart {
            let left = self.shelf.others.len();
            self.restart(token)?;
            if self.shelf.others.len() > left {
                return Err(Fault::other("an object that it destroyed is still there"));
            }
        }
        token.flush()
    }
}
