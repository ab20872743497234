//! Changing the PIN of the set's devices, from the checks to the last device.
//!
//! An agent moves its token to a new PIN as soon as it sees that on record. So a device that must
//! keep its PIN is first given the old one as its own, which its agent then reads instead.

use hsm_core::{DeviceError, Pin};

use super::{PinPlan, PinRecord, RecordError};
use crate::{DeviceReport, Error, Store};

/// How far a change of the PIN has come, once the new one is on record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PinRotation {
    /// How many devices have the new PIN.
    pub changed: usize,
    /// A sentence for each device that still needs it. Until there is none, repeat the change.
    pub pending: Vec<String>,
    /// A sentence for each device that keeps a PIN of its own.
    pub warnings: Vec<String>,
}

/// Why the PIN was not changed. Only after [`PinError::CutShort`] may the new one be in force.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PinError {
    /// The two PINs are one.
    #[error("the new PIN is the old one; choose another")]
    Same,
    /// The new PIN would not come back from a file as it went in.
    #[error("a PIN has at most 255 bytes, no control character and no blank at either end")]
    Unfit,
    /// A device takes only PINs from the one length to the other.
    #[error("device {0} takes a PIN of {1} to {2} bytes")]
    Length(String, usize, usize),
    /// A device's module has no way to change a PIN.
    #[error(
        "device {0} is a YubiHSM, whose PIN can't be changed through PKCS#11; change its \
         authentication key with yubihsm-shell, and then the PIN's file or Secret"
    )]
    Unchangeable(String),
    /// The old PIN is not the one on record.
    #[error("old_pin is not the current PIN; no device was asked, so no try is spent")]
    WrongPin,
    /// The last change has not reached every device.
    #[error(
        "a device that is away may still have the PIN before the last; bring it back, or remove \
         it as lost, before changing the PIN again"
    )]
    Unconfirmed,
    /// A device refuses the current PIN.
    #[error(
        "nothing was changed, because of device {0}: {1}. If it has kept an earlier PIN, first \
         change the PIN from that one to the current one"
    )]
    Refused(String, DeviceError),
    /// The devices can't be asked.
    #[error(transparent)]
    Store(#[from] Error),
    /// The record can't be read.
    #[error("the PIN was not changed: {0}")]
    Record(RecordError),
    /// A device that is left out can't be given a PIN of its own.
    #[error("the PIN was not changed: device {0} must keep the old one, but {1}")]
    OwnPin(String, RecordError),
    /// The agents may have seen the new PIN.
    #[error(
        "the new PIN {} recorded, but the change was cut short: {cause}. Keep both PINs, and finish \
         it by running the same change again",
        if *.is_recorded { "is" } else { "may be" }
    )]
    #[non_exhaustive]
    CutShort {
        /// Whether it is known to be on record.
        is_recorded: bool,
        /// What has failed.
        cause: RecordError,
    },
}

impl PinError {
    /// Refuses a change that no record and no device could make right.
    pub fn check(old: &Pin, new: &Pin) -> Result<(), Self> {
        let text = new.expose();
        let is_invisible = |c: char| c.is_control() || c == '\u{feff}';
        if old == new {
            Err(Self::Same)
        } else if text.contains(is_invisible)
            || text.trim() != text
            || !(1..=255).contains(&text.len())
        {
            Err(Self::Unfit)
        } else {
            Ok(())
        }
    }
}

impl Store {
    /// Changes the PIN on record and on the devices, so that a crash at any point locks none of them.
    /// The same call again finishes it. Make one at a time.
    pub async fn rotate_pin(
        &self,
        record: &dyn PinRecord,
        old: &Pin,
        new: &Pin,
    ) -> Result<PinRotation, PinError> {
        PinError::check(old, new)?;
        match record.current().await.map_err(PinError::Record)? {
            // An earlier attempt got past this step.
            current if current == *new => {}
            current if current == *old => self.record_pin(record, old, new).await?,
            _ => return Err(PinError::WrongPin),
        }
        let finished = self.finish_rotation(record, old, new).await;
        finished.map_err(|cause| PinError::CutShort { is_recorded: true, cause })
    }

    /// Records the new PIN, if the devices are ready for it.
    async fn record_pin(
        &self,
        record: &dyn PinRecord,
        old: &Pin,
        new: &Pin,
    ) -> Result<(), PinError> {
        let unconfirmed = record.has_previous().await.map_err(PinError::Record)?;
        let plan = self.pin_plan().await?;
        let all_have_old = self.check_pins(&plan, old, new).await?;
        if unconfirmed && !all_have_old {
            return Err(PinError::Unconfirmed);
        }
        for DeviceReport { name, .. } in &plan.excluded {
            let keep = async {
                match record.own_pin(name).await? {
                    Some(_) => Ok(()),
                    None => record.set_own_pin(name, Some(old)).await,
                }
            };
            keep.await.map_err(|cause| PinError::OwnPin(name.clone(), cause))?;
        }
        let recorded = record.record(old, new).await;
        recorded.map_err(|cause| PinError::CutShort { is_recorded: false, cause })?;
        tracing::info!("a new PIN is recorded");
        Ok(())
    }

    /// Checks that each included device in reach has the old PIN and can take the new one. Says
    /// whether every device that needs the new one is in reach.
    async fn check_pins(&self, plan: &PinPlan, old: &Pin, new: &Pin) -> Result<bool, PinError> {
        let mut infos = self.device_infos().await;
        infos.retain(|(device, _)| plan.included.contains(device));
        for (device, info) in &infos {
            if info.as_ref().is_ok_and(|info| info.profile == "yubihsm") {
                return Err(PinError::Unchangeable(device.clone()));
            }
            if let Some(allowed) = info.as_ref().ok().and_then(|info| info.pin_bytes.as_ref())
                && !allowed.contains(&new.expose().len())
            {
                return Err(PinError::Length(device.clone(), *allowed.start(), *allowed.end()));
            }
        }
        if infos.iter().all(|(_, info)| info.is_err()) {
            return Err(self.report().await?.reads.err().unwrap_or(Error::NoDevices).into());
        }
        let results = self.change_pin(old, old).await?;
        for (device, result) in &results {
            if let Err(error @ DeviceError::PinRefused(_)) = result {
                return Err(PinError::Refused(device.clone(), error.clone()));
            }
        }
        Ok(results.iter().all(|(_, result)| result.is_ok()) && plan.unreachable.is_empty())
    }

    /// Changes the devices, once the new PIN is on record.
    async fn finish_rotation(
        &self,
        record: &dyn PinRecord,
        old: &Pin,
        new: &Pin,
    ) -> Result<PinRotation, RecordError> {
        let results = self.change_pin(old, new).await?;
        let plan = self.pin_plan().await?;
        let mut rotation = PinRotation { pending: plan.unreachable, ..PinRotation::default() };
        for (device, result) in &results {
            if let Err(error) = result {
                rotation.pending.push(format!("device {device}: {error}"));
                continue;
            }
            rotation.changed += 1;
            // It was left out of an earlier change, and has since shown that it is ours.
            if record.own_pin(device).await?.is_some_and(|own| own == *old) {
                record.set_own_pin(device, None).await?;
            }
        }
        let was_asked = |device: &&String| results.iter().any(|(asked, _)| asked == *device);
        let late = plan.included.iter().filter(|device| !was_asked(device));
        rotation.pending.extend(late.map(|it| format!("device {it}: it has only just answered")));

        for DeviceReport { name, standing, .. } in &plan.excluded {
            if record.own_pin(name).await?.is_some() {
                rotation.warnings.push(format!(
                    "device {name} {standing}, so it keeps its PIN, in a file or key that ends in \
                     .{name}. Remove that when you erase or replace the device. If it turns out to be \
                     yours, run the same change again"
                ));
            }
        }
        if rotation.pending.is_empty() {
            record.forget_previous().await?;
        }
        Ok(rotation)
    }
}
