//! The state of the set, for people.

use hsm_core::{Blindspots, DeviceError, Doubt, RecordKey, Renewal, SecretPath, Stamp};

use super::{
    Mirror,
    votes::{Grade, writes_alone},
};
use crate::{
    Backlog, CopyState, DeviceReport, Error, LinkId, Report, Standing, Verdict, link::Link,
};

impl Mirror {
    /// The set and its devices, as last heard. Its cost does not grow with the number of secrets.
    pub fn report(&self) -> Report {
        Report {
            set: self.config().cloned(),
            reads: self.check_reads(|_, _| true),
            writes: self.check_writes(|_, _| true),
            missing: self.config().map(|config| self.missing(config)).unwrap_or_default(),
            last_members: self.last_members().clone(),
            devices: self.links.iter().map(|link| self.describe(link)).collect(),
        }
    }

    /// Whether every device has failed, or has answered since the set was found.
    pub fn has_tried_all(&self) -> bool {
        self.links()
            .all(|(at, link)| matches!(link.contact, Some(Err(_))) || Grade::Heard.admits(at, link))
    }

    /// Whether no change of the set, or acceptance of a loss, is under way, as far as is known.
    pub fn is_stable(&self) -> bool {
        let key = &RecordKey::Set;
        !self.rounds.contains_key(key)
            && !self.doubters().any(|(_, link)| link.doubt() == Doubt::Damage && link.has_excuse())
            && self.config().is_some_and(|config| {
                let verdict = self.working_verdict(config, key, Grade::Heard);
                !config.is_changing() && matches!(verdict, Verdict::Settled(_))
            })
    }

    /// For each device of the set that has been heard: the records in which it differs from the
    /// rest. This looks at every record.
    pub fn lag(&self) -> Vec<Option<usize>> {
        self.backlog().into_iter().map(|backlog| Some(backlog?.records)).collect()
    }

    /// As [`Mirror::lag`], and how much of that is being written just now.
    pub fn backlog(&self) -> Vec<Option<Backlog>> {
        let mut backlogs: Vec<_> =
            self.links.iter().map(|link| is_of_the_set(link).then(Backlog::default)).collect();
        for key in self.known_keys() {
            let current = self.current_copy(&key);
            // Until a write has its quorum, it is the quickest device that differs.
            let is_in_flight = self.links.iter().any(|link| link.is_pending(&key));
            for (link, backlog) in self.links.iter().zip(&mut backlogs) {
                if link.entry(&key).is_some_and(|entry| entry.incomplete) {
                    backlog.iter_mut().for_each(|backlog| backlog.incomplete += 1);
                }
                if let Some(backlog) =
                    backlog.as_mut().filter(|_| !self.is_current(link, &key, current))
                {
                    backlog.records += 1;
                    backlog.in_flight += usize::from(is_in_flight);
                }
            }
        }
        backlogs
    }

    /// For each device that is a member, or may be one: how it stands with this path.
    pub fn copies(&self, path: &SecretPath) -> Vec<Option<CopyState>> {
        let key = &path.clone().into();
        let current = self.current_copy(key);
        let whole = self.report().missing.is_empty();
        let state = |link: &Link| match link.standing {
            Standing::Unknown if !whole => Some(CopyState::Away),
            Standing::Member if !link.is_up() => Some(CopyState::Away),
            Standing::Member if link.is_pending(key) => Some(CopyState::Pending),
            Standing::Member if self.is_current(link, key, current) => Some(CopyState::Current),
            Standing::Member => Some(CopyState::Behind),
            _ => None,
        };
        self.links.iter().map(state).collect()
    }

    pub(super) fn check_reads(&self, test: impl Fn(LinkId, &Link) -> bool) -> Result<(), Error> {
        match self
            .config()
            .map_or_else(|| self.check_blank(), |it| self.check_read_quorum(it, test))
        {
            Err(Error::NotMigrated) => Ok(()),
            check => check,
        }
    }

    pub(super) fn check_writes(&self, test: impl Fn(LinkId, &Link) -> bool) -> Result<(), Error> {
        let Some(config) = self.config() else { return self.check_blank() };
        self.check_write_quorum(config, &test)?;
        // Before it writes, an owner must prove which record of the set is the newest.
        if !writes_alone(config) {
            self.check_read_quorum(config, &test)?;
        }
        match config {
            _ if config.migrating => Err(Error::NotMigrated),
            _ if config.restoring.is_some() => Err(Error::Restoring),
            _ => Ok(()),
        }
    }

    pub(super) fn current_copy(&self, key: &RecordKey) -> Option<Stamp> {
        match self.verdict(self.config()?, key, Grade::Heard) {
            Verdict::Settled(copy) | Verdict::Undecided(copy) => copy,
            Verdict::Unsettled(newest) => Some(newest),
        }
    }

    fn is_current(&self, link: &Link, key: &RecordKey, current: Option<Stamp>) -> bool {
        let deleted = |copy| *key != RecordKey::Set && !self.has_values(key, copy);
        let answer = link.view.as_ref().and_then(|view| view.answer(key));
        answer.is_some_and(|held| held == current || deleted(held) && deleted(current))
    }

    fn describe(&self, link: &Link) -> DeviceReport {
        let view = link.view.as_ref();
        // The last poll tells better whether it is in reach.
        let still_holds = |failure: &&_| {
            link.renewal() != Renewal::Needless && !matches!(failure, DeviceError::Unavailable(_))
        };
        let failure = link.renewing.failure.as_ref().filter(still_holds);
        let failure = failure.or(link.last_failure.as_ref());
        DeviceReport {
            name: link.name.clone(),
            id: link.id(),
            present: link.is_up(),
            standing: link.standing,
            error: link.contact.clone().and_then(Result::err).or(failure.cloned()),
            twin: link.alias
                || link.is_up() && link.id().is_some_and(|id| self.twins(id).count() > 1),
            records: view.map_or(0, |view| view.entries.len()),
            unreadable: match view.map(|view| &view.blindspots) {
                None | Some(Blindspots::None) => Some(0),
                Some(Blindspots::Tags(_, tags)) => Some(tags.len()),
                Some(_) => None,
            },
            in_doubt: link.doubt() != Doubt::Lasting,
            capacity: view.and_then(|view| view.capacity),
            renewal: link.renewal(),
            wear: view.and_then(|view| view.wear),
        }
    }
}

fn is_of_the_set(link: &Link) -> bool {
    matches!(link.standing, Standing::Member | Standing::Joining)
}
