//! Which devices a change of the PIN is for, and making it.

mod record;
mod rotation;

use std::sync::Arc;

use hsm_core::{DeviceError, HsmClient, Pin};

pub use self::{
    record::{PinRecord, RecordError},
    rotation::{PinError, PinRotation},
};
use crate::{DeviceReport, Error, Report, Standing, Store, calls::CHANGE_DEADLINE};

/// What a change of the PIN would cover now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PinPlan {
    /// The devices that get the new PIN, by name.
    pub included: Vec<String>,
    /// The devices that must keep their PIN, as they are or may be somebody else's.
    pub excluded: Vec<DeviceReport>,
    /// A sentence for each device that needs the new PIN, or may, but is not among the included.
    pub unreachable: Vec<String>,
}

impl Store {
    /// Looks at what [`Store::change_pin`] would cover. It changes nothing.
    pub async fn pin_plan(&self) -> Result<PinPlan, Error> {
        Ok(PinPlan::of(&self.report().await?))
    }

    /// Changes the PIN of each member, and of each spare device in reach.
    ///
    /// [`Store::rotate_pin`] takes all the steps. Otherwise, first record both PINs where the agents read them. A device that misses this call, through
    /// a crash or in a drawer, then changes its PIN by itself. So would one that
    /// [`Store::pin_plan`] excludes: before that, give its agent the old PIN as its own.
    pub async fn change_pin(
        &self,
        old: &Pin,
        new: &Pin,
    ) -> Result<Vec<(String, Result<(), DeviceError>)>, Error> {
        let included = self.pin_plan().await?.included;
        let is_included = |name: &str| included.iter().any(|it| it == name);
        let change = |device: Arc<dyn HsmClient>| async move { device.change_pin(old, new).await };
        Ok(self.on_each(CHANGE_DEADLINE, is_included, change).await)
    }
}

impl PinPlan {
    fn of(report: &Report) -> Self {
        let (included, excluded): (Vec<_>, Vec<_>) =
            report.devices.iter().cloned().partition(|device| is_ours(report, device));
        let unreachable = match (&report.set, &report.reads) {
            (Some(set), _) => report
                .missing
                .iter()
                .chain(&set.joining)
                .filter(|id| !included.iter().any(|device| device.id == Some(**id)))
                .map(|id| format!("member {id}: no agent in reach has it"))
                .collect(),
            // Any of the devices that are out of sight may hold the set.
            (None, Err(error @ Error::SetMissing(_))) => vec![error.to_string()],
            (None, _) => excluded
                .iter()
                .filter(|device| device.standing == Standing::Unknown)
                .map(|device| format!("device {}: it has never answered", device.name))
                .collect(),
        };
        let included = included.into_iter().map(|device| device.name).collect();
        Self { included, excluded, unreachable }
    }
}

fn is_ours(report: &Report, device: &DeviceReport) -> bool {
    match device.standing {
        Standing::Member | Standing::Joining => true,
        // The set will be formed from all of these.
        Standing::Blank | Standing::Legacy if report.set.is_none() => true,
        Standing::Blank | Standing::Removed => device.present,
        // One that has never answered, or is damaged, can't show that it is no stranger.
        _ => false,
    }
}
