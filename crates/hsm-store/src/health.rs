//! How the set stands. The API, the statuses and the metrics all say this, so they can't disagree.

use std::fmt;

use hsm_core::DeviceId;

use crate::{Error, Report, Standing, Store};

/// How the set stands. Its `Display` says so in a sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// In one word.
    pub state: State,
    /// The devices that vote. With none in reach, those that last did.
    pub members: usize,
    /// Those of them that answer.
    pub present: usize,
    /// How many must store a write.
    pub write_quorum: usize,
    /// The members that don't answer, by name.
    pub missing: Vec<Absence>,
    obstacle: Option<Error>,
}

/// How the set stands, in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// It takes writes, and would without one more member.
    Healthy,
    /// It takes writes, and has no member to spare.
    AtRisk,
    /// Too few members answer to take a write.
    Unavailable,
    /// There has never been a set.
    Unformed,
    /// The devices hold the Go operator's layout.
    NotMigrated,
    /// A restore has begun and not ended.
    Restoring,
}

/// A member that does not answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Absence {
    /// Its name; its id if that is not known, or has gone to another device.
    pub name: String,
    /// Why, as far as is known.
    pub cause: String,
}

impl State {
    /// Each of them.
    pub const ALL: &[Self] = &[
        Self::Healthy,
        Self::AtRisk,
        Self::Unavailable,
        Self::Unformed,
        Self::NotMigrated,
        Self::Restoring,
    ];

    /// As statuses, metrics and the API spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Healthy => "Healthy",
            Self::AtRisk => "AtRisk",
            Self::Unavailable => "Unavailable",
            Self::Unformed => "Unformed",
            Self::NotMigrated => "NotMigrated",
            Self::Restoring => "Restoring",
        }
    }
}

impl Store {
    /// What a report of this store comes to.
    pub fn health(&self, report: &Report) -> Health {
        let (members, mut missing, write_quorum) = match &report.set {
            Some(set) => {
                let missing = report.missing.iter().map(|id| absence(report, id));
                (set.voters.members.len(), Vec::from_iter(missing), set.voters.write_quorum())
            }
            // The policy is on the devices, so the usual one stands in for it.
            None => {
                let missing = report.last_members.keys().map(|id| absence(report, id));
                let members = report.last_members.len();
                (members, missing.collect(), members.min(members / 2 + 1))
            }
        };
        missing.sort_by(|a, b| a.name.cmp(&b.name));
        let present =
            report.set.as_ref().map_or(0, |set| (&set.voters.members - &report.missing).len());
        let is_new = report.set.is_none()
            && self.driver.pinned.borrow().is_none()
            && report
                .devices
                .iter()
                .all(|it| matches!(it.standing, Standing::Blank | Standing::Unknown));
        let state = match &report.writes {
            Err(Error::NotMigrated) => State::NotMigrated,
            Err(Error::Restoring) => State::Restoring,
            _ if is_new => State::Unformed,
            Err(_) => State::Unavailable,
            Ok(()) if report.set.is_none() => State::Unformed,
            Ok(()) if present > write_quorum => State::Healthy,
            Ok(()) => State::AtRisk,
        };
        let obstacle = report.writes.clone().err();
        Health { state, members, present, write_quorum, missing, obstacle }
    }
}

fn absence(report: &Report, id: &DeviceId) -> Absence {
    let last_name = report.last_members.get(id).map(|it| &it.name).filter(|it| !it.is_empty());
    let by_id = report.devices.iter().find(|it| it.id == Some(*id));
    let device = by_id.or_else(|| report.devices.iter().find(|it| Some(&it.name) == last_name));
    let unheard = report.devices.iter().filter(|it| !it.present && it.id.is_none());
    let unheard = Vec::from_iter(unheard.map(|it| it.name.as_str())).join(" or ");
    let (name, cause) = match device {
        None if last_name.is_none() && !unheard.is_empty() => {
            (None, format!("it may be {unheard}, which has not answered yet"))
        }
        None => (last_name.cloned(), "no agent has it, so it may be unplugged".into()),
        Some(other) if by_id.is_none() && (other.present || other.id.is_some()) => {
            (None, format!("another token has taken its name, {}", other.name))
        }
        Some(device) => (
            Some(device.name.clone()),
            device.error.as_ref().map_or(format!("it {}", device.standing), ToString::to_string),
        ),
    };
    Absence { name: name.unwrap_or_else(|| id.to_string()), cause }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { members, present, write_quorum, .. } = self;
        match &self.obstacle {
            None if self.state == State::Unformed => {
                f.write_str("the devices are blank; the first write forms the set")?
            }
            None => write!(
                f,
                "{present} of {members} devices answer, and a write needs {write_quorum}"
            )?,
            Some(error) => write!(f, "{error}")?,
        }
        let names = Vec::from_iter(self.missing.iter().map(|it| it.name.as_str()));
        if !names.is_empty() {
            write!(f, " (missing: {})", names.join(", "))?;
        }
        Ok(())
    }
}
