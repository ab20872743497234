//! What the statuses say of the set and its devices.

use std::collections::BTreeMap;

use hsm_core::DeviceError;
use hsm_store::{DeviceReport, Report, Standing, Store};

use crate::{
    PoolDevice,
    runtime::{events::Notice, status::Verdict},
};

#[derive(Debug, PartialEq)]
pub(super) struct Health {
    pub(super) report: Report,
    lag: BTreeMap<String, usize>,
}

fn is_untried(device: &DeviceReport) -> bool {
    !device.present && device.error.is_none()
}

impl Health {
    /// `None` while some device has not been tried, so that a restart changes no status.
    pub(super) async fn of(store: &Store) -> Option<Self> {
        let report =
            store.last_report().await.ok().filter(|it| !it.devices.iter().any(is_untried))?;
        Some(Self { report, lag: store.lag().await.ok()?.into_iter().collect() })
    }

    /// The members, those of them that answer, and the write quorum.
    pub(super) fn counts(&self) -> [Option<i32>; 3] {
        let Some(set) = &self.report.set else { return [None; 3] };
        let members = &set.voters.members;
        let present = members.difference(&self.report.missing).count();
        [members.len(), present, set.voters.write_quorum()].map(|count| count.try_into().ok())
    }

    pub(super) fn quorum(&self) -> Verdict {
        match (&self.report.writes, self.counts()) {
            (Err(hsm_store::Error::NotMigrated), _) => {
                Verdict::no("NotMigrated", hsm_store::Error::NotMigrated.to_string())
            }
            (Err(error @ hsm_store::Error::Restoring), _) => {
                Verdict::no("Restoring", error.to_string())
            }
            (Err(error), _) => Verdict::no("Unavailable", error.to_string()),
            (Ok(()), [Some(members), Some(present), Some(needed)]) => {
                let message =
                    format!("{present} of {members} devices answer, and a write needs {needed}");
                Verdict::yes(if present > needed { "Healthy" } else { "AtRisk" }, message)
            }
            (Ok(()), _) => {
                Verdict::no("Unformed", "the devices are blank; the first write forms the set")
            }
        }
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
