//! The mark on a set that is being filled from a backup.
//!
//! Half a store must not pass for a whole one, or a controller would generate a password that is
//! about to come back. So a marked set proves no absence, and takes no write but an import.

use hsm_core::{RecordFormat, SetConfig, SetId};

use super::{Arrival, Halt, Mirror};
use crate::{Edit, Error, Reply, Request, RequestId, SetRefusal, Standing, link::Link};

pub(super) fn keeps_format_2(link: &Link) -> bool {
    link.view.as_ref().is_some_and(|view| view.format >= RecordFormat::V2)
}

impl Mirror {
    pub(super) fn is_restoring(&self) -> bool {
        self.config().is_some_and(|config| config.restoring.is_some())
    }

    pub(super) fn check_restored(
        &mut self,
        arrival: &Arrival,
        request: &Request,
    ) -> Result<(), Halt> {
        if self.is_restoring()
            && matches!(request, Request::Write(_, edit, _) if !matches!(**edit, Edit::Import(_)))
        {
            self.hear_those_present(arrival)?;
            return Err(Error::Restoring.into());
        }
        Ok(())
    }

    /// Checks that a restore could begin, as last heard. Says whether it would form a new set,
    /// which it does on blank devices even if another set is pinned.
    pub fn check_restore(&self) -> Result<bool, Error> {
        let Some(config) = self.config() else {
            let is_blank = |link: &Link| link.is_up() && link.standing == Standing::Blank;
            if self.links.is_empty() || !self.links.iter().all(is_blank) {
                self.check_unused()?;
                self.check_blank()?;
            }
            return match self.links.iter().find(|link| !keeps_format_2(link)) {
                Some(older) => Err(SetRefusal::OlderMember(older.name.clone()).into()),
                None => Ok(true),
            };
        };
        if config.migrating {
            return Err(Error::NotMigrated);
        }
        self.older_member(config).map_or(Ok(false), |it| Err(SetRefusal::OlderMember(it).into()))
    }

    pub(super) fn begin_restore(
        &mut self,
        id: RequestId,
        arrival: &Arrival,
        name: &str,
        new_set: Option<SetId>,
    ) -> Result<Reply, Halt> {
        self.hear_everyone(arrival)?;
        if self.check_restore()? {
            return match self.seed.pinned {
                Some(pinned) if new_set != Some(pinned) => Err(Error::SetMissing(pinned).into()),
                _ => self.form(arrival, Some(name)),
            };
        }
        let config = self.config_to_change(arrival)?;
        let mut next = SetConfig::clone(&config);
        next.format = next.format.max(RecordFormat::V2);
        next.restoring.get_or_insert_with(|| name.into());
        self.propose(id, arrival, &config, next)
    }

    pub(super) fn end_restore(&mut self, id: RequestId, arrival: &Arrival) -> Result<Reply, Halt> {
        self.hear_everyone(arrival)?;
        if self.config_for(arrival)?.is_none() {
            return Ok(Reply::Done);
        }
        let config = self.config_to_change(arrival)?;
        let mut next = SetConfig::clone(&config);
        next.restoring = None;
        self.propose(id, arrival, &config, next)
    }
}
