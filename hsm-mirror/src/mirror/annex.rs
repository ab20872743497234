//! Which values the sticks leave to their annexes.

use hsm_core::{Entry, SecretPath};

use super::{Arrival, Halt, Mirror};
use crate::{Reply, RequestId, SetRefusal};

impl Mirror {
    /// The secrets whose values are not on the sticks, as last heard. This looks at every record.
    pub fn in_annex(&self) -> Vec<SecretPath> {
        let mut members = self.links.iter().filter(|link| link.takes_part());
        let has_annex = members.any(|link| link.room().is_some_and(|room| room.has_annex()));
        self.secrets_where(|_, entry| has_annex && entry.in_annex)
    }

    /// The secrets that were written under other rules for the annex than the set has now.
    /// [`Request::Relocate`](crate::Request::Relocate) moves each.
    pub fn misplaced(&self) -> Vec<SecretPath> {
        let allows = |path: &SecretPath| self.config().is_some_and(|it| it.allows_annex(path));
        self.secrets_where(|path, entry| entry.in_annex != allows(path))
    }

    fn secrets_where(&self, test: impl Fn(&SecretPath, &Entry) -> bool) -> Vec<SecretPath> {
        let passes = |key| {
            let entry = self.entry_of(&key, self.current_copy(&key)?)?;
            key.path().filter(|path| entry.inline.is_none() && test(path, entry)).cloned()
        };
        self.known_keys().into_iter().filter_map(passes).collect()
    }

    pub(super) fn relocate(
        &mut self,
        id: RequestId,
        arrival: &Arrival,
        path: &SecretPath,
    ) -> Result<Reply, Halt> {
        let config = self.config_for(arrival)?.ok_or(SetRefusal::Unformed)?;
        if self.repair.draining {
            return Err(Halt::Wait);
        }
        let copy = self.resolve_as_owner(arrival, &config, path)?;
        let copy = copy.ok_or_else(|| self.cannot_tell(arrival, &config, path))?;
        let allowed = config.allows_annex(path);
        match self.body_of(&path.clone().into(), copy)? {
            Some(record) if record.secret().is_some() && record.is_in_annex() != allowed => {
                let moved = record.restamped(self.ownership.next_stamp()?).in_annex(allowed);
                self.make_room(&config, &moved)?;
                self.begin_round(&config, moved, copy, Some((id, Reply::Done)))
            }
            _ => Ok(Reply::Done),
        }
    }
}
