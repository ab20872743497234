//! Which set is served, and what each device is to it.

use std::{collections::BTreeSet, sync::Arc};

use hsm_core::{DeviceId, DeviceState, Record, RecordFormat, RecordKey, SetConfig, SetId};

use super::{Arrival, Halt, Mirror};
use crate::{Action, Error, Standing, link::Link, view::View};

impl Mirror {
    pub(super) fn config(&self) -> Option<&Arc<SetConfig>> {
        self.set.as_ref()?.set()
    }

    /// The set that answers a request; `None` if every device has proven to be blank.
    pub(super) fn config_for(&mut self, arrival: &Arrival) -> Result<Option<Arc<SetConfig>>, Halt> {
        if let Some(config) = self.config() {
            return Ok(Some(config.clone()));
        }
        self.hear_everyone(arrival)?;
        self.check_blank()?;
        Ok(None)
    }

    /// With no set in sight: checks that there is none anywhere.
    pub(super) fn check_blank(&self) -> Result<(), Error> {
        if !self.links.iter().any(Link::is_up) {
            return Err(Error::NoDevices);
        }
        if let Some(lost) = self.links.iter().find(|it| it.is_up() && it.standing == Standing::Lost)
        {
            return Err(Error::GivenUp(lost.name.clone()));
        }
        if let Some(pinned) = self.seed.pinned {
            return Err(Error::SetMissing(pinned));
        }
        if self.sets_in_reach().len() > 1 {
            return Err(Error::SeveralSets);
        }
        if self.links.iter().any(|link| link.is_up() && link.standing == Standing::Legacy) {
            return Err(Error::NotMigrated);
        }
        self.check_unused()
    }

    /// Checks that every device answers, and holds nothing of ours.
    pub(super) fn check_unused(&self) -> Result<(), Error> {
        for link in &self.links {
            let standing = if link.is_up() { link.standing } else { Standing::Unknown };
            if !matches!(standing, Standing::Blank | Standing::Legacy) {
                return Err(Error::NotBlank { device: link.name.clone(), standing });
            }
        }
        Ok(())
    }

    pub(super) fn review_standings(&mut self) {
        let set = self.newest_set_record();
        let is_new = set.as_ref().map(Record::stamp) != self.set.as_ref().map(Record::stamp);
        let before = std::mem::replace(&mut self.set, set);
        self.repair.rescan |= is_new;
        if let Some(now) = self.config().filter(|_| is_new).cloned() {
            let before = before.as_ref().and_then(Record::set);
            // An answer from the middle of a restore proves no absence after its end, either.
            let may_end_a_restore = now.format >= RecordFormat::V2;
            if may_end_a_restore || before.is_none_or(|it| it.groups().ne(now.groups())) {
                self.links.iter_mut().for_each(Link::outdate);
            }
            self.seed.given_up.extend(&now.lost);
        }

        let mut sessions = BTreeSet::new();
        for at in 0..self.links.len() {
            let view = self.links[at].view.as_ref();
            let standing = view.map_or(Standing::Unknown, |view| self.standing_of(view));
            let session = view.filter(|_| self.links[at].is_up()).map(|view| view.cursor.session);
            let link = &mut self.links[at];
            let took_part = link.takes_part();
            link.standing = standing;
            link.alias = session.is_some_and(|session| !sessions.insert(session));
            // While forming, a device is promised before it is a member.
            if took_part && !link.takes_part() {
                self.release(at);
            }
        }

        self.note_members();

        let holds_set = |link: &Link| link.entry(&RecordKey::Set).is_some();
        if self.seed.pinned.is_none()
            && let Some(config) = self.config()
            && self.check_write_quorum(config, |_, link| holds_set(link)).is_ok()
        {
            let id = config.id;
            self.seed.pinned = Some(id);
            self.actions.push_back(Action::Pin(id));
        }
    }

    fn sets_in_reach(&self) -> BTreeSet<SetId> {
        let views = self.links.iter().filter(|link| link.is_up()).flat_map(|link| &link.view);
        views.filter_map(|view| Some(view.set_record()?.set()?.id)).collect()
    }

    /// The newest record may be one that never reached its quorum. Going by it is safe all the
    /// same: each step of a change of members needs the quorums of the steps around it.
    fn newest_set_record(&self) -> Option<Record> {
        let id = self.seed.pinned.or_else(|| {
            let mut sets = self.sets_in_reach();
            let all_tried = self.links.iter().all(|link| link.contact.is_some());
            sets.pop_first().filter(|_| all_tried && sets.is_empty())
        })?;
        let records = || {
            self.links.iter().flat_map(|link| &link.view).filter_map(|view| {
                let record = view.set_record()?;
                let holder = view.id().filter(|id| !self.seed.given_up.contains(id))?;
                Some((holder, record, record.set().filter(|config| config.id == id)?))
            })
        };
        let is_lost = |id: DeviceId| records().any(|(_, _, config)| config.lost.contains(&id));
        let heard = records().filter(|(holder, ..)| !is_lost(*holder));
        heard.map(|(_, record, _)| record).max_by_key(|record| record.stamp()).cloned()
    }

    fn standing_of(&self, view: &View) -> Standing {
        let is_older = self.config().is_some_and(|config| view.format < config.format);
        match self.standing_by_records(view) {
            Standing::Member | Standing::Joining | Standing::Removed | Standing::Blank
                if is_older =>
            {
                Standing::Outdated
            }
            standing => standing,
        }
    }

    fn standing_by_records(&self, view: &View) -> Standing {
        let unused = if view.legacy { Standing::Legacy } else { Standing::Blank };
        let id = match view.state {
            DeviceState::Ready { id, .. } => id,
            DeviceState::Blank => return unused,
            _ => return Standing::Damaged,
        };
        let its_set = view.set_record().and_then(Record::set).map(|config| config.id);
        let ahead = view.set_record().map(Record::stamp) > self.set.as_ref().map(Record::stamp);
        match self.config() {
            _ if self.seed.given_up.contains(&id) => Standing::Lost,
            Some(config) if its_set.is_none_or(|set| set == config.id) => match its_set {
                _ if ahead => Standing::Lost,
                _ if config.has_voter(id) => Standing::Member,
                _ if config.joining == Some(id) => Standing::Joining,
                Some(_) => Standing::Removed,
                None if view.is_empty() => unused,
                None => Standing::Damaged,
            },
            _ if its_set.is_some() => Standing::Stranger,
            _ if view.is_empty() => unused,
            _ => Standing::Damaged,
        }
    }
}
