//! What the statuses say of the set and its devices.

use std::collections::BTreeMap;

use hsm_core::DeviceError;
use hsm_store::{Report, Standing, State, Store};

use crate::{
    PoolDevice,
    runtime::{events::Notice, status::Verdict},
};

#[derive(Debug, PartialEq)]
pub(super) struct Health {
    pub(super) report: Report,
    pub(super) set: hsm_store::Health,
    lag: BTreeMap<String, usize>,
}

impl Health {
    /// `None` while some device has not been tried, so that a restart changes no status.
    pub(super) async fn of(store: &Store) -> Option<Self> {
        let report = store.last_report().await.ok().filter(Report::is_complete)?;
        let lag = store.lag().await.ok()?.into_iter().collect();
        Some(Self { set: store.health(&report), report, lag })
    }

    /// The members, those of them that answer, and the write quorum.
    pub(super) fn counts(&self) -> [Option<i32>; 3] {
        let hsm_store::Health { members, present, write_quorum, .. } = self.set;
        [members, present, write_quorum].map(|count| count.try_into().ok().filter(|_| members > 0))
    }

    pub(super) fn quorum(&self) -> Verdict {
        let holds = matches!(self.set.state, State::Healthy | State::AtRisk);
        Verdict { holds, reason: self.set.state.name(), message: self.set.to_string() }
    }

    /// Why a device's agent must not be restarted now. A whole set of one or two never has a
    /// member to spare, so only one that is missing holds a restart up.
    pub(super) fn needs(&self, name: &str) -> Option<String> {
        let mut devices = self.report.devices.iter();
        let serves =
            devices.any(|it| it.name == name && it.present && it.standing == Standing::Member);
        let can_spare_one = self.set.state == State::Healthy
            && self.report.set.as_ref().is_some_and(|set| set.previous.is_none());
        let missing = Vec::from_iter(self.set.missing.iter().map(|it| it.name.as_str()));
        (serves && !can_spare_one && !missing.is_empty())
            .then(|| format!("the set can spare no device while {} is missing", missing.join(", ")))
    }

    /// Fills in how a device stands, and says what is new about that.
    pub(super) fn describe(&self, entry: &mut PoolDevice) -> Option<Notice> {
        let device = self.report.devices.iter().find(|it| it.name == entry.name)?;
        let (was_present, earlier_error) = (entry.present, entry.error.take());
        entry.present = device.present;
        entry.error = device.error.as_ref().map(ToString::to_string);
        // What a new operator has not heard yet stays as the last one knew it.
        if device.standing != Standing::Unknown || entry.standing.is_empty() {
            entry.standing = format!("{:?}", device.standing).to_lowercase();
            entry.lag = self.lag.get(&entry.name).and_then(|lag| (*lag).try_into().ok());
            entry.free_objects = device.capacity.and_then(|room| room.free.try_into().ok());
            entry.total_objects = device.capacity.and_then(|room| room.total.try_into().ok());
        }
        let name = &entry.name;
        match &device.error {
            Some(error @ DeviceError::LoginRefused(_)) if entry.error != earlier_error => {
                Some(Notice::warning("PinRefused", format!("{name}: {error}")))
            }
            Some(error) if earlier_error.is_none() && was_present => {
                Some(Notice::warning("DeviceFailing", format!("{name}: {error}")))
            }
            None if !was_present => {
                Some(Notice::normal("DeviceReady", format!("{name} {}", device.standing)))
            }
            _ => None,
        }
    }
}
