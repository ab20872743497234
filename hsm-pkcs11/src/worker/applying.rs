//! Making one change to the token, and what follows when it fails.

use hsm_core::{DeviceError, Ledger};

use super::Worker;
use crate::{
    connection::Connection,
    module::{Fault, FaultKind},
    suspects::PROBATION,
    volume::Volume,
};

pub(super) trait Change: Fn(&mut Volume, &mut Connection) -> Result<(), Fault> {}

impl<F: Fn(&mut Volume, &mut Connection) -> Result<(), Fault>> Change for F {}

impl Worker {
    /// Refuses a change before it begins, which spares a full disk the next login.
    pub(super) fn check_disk(&mut self, bytes: u64, spare: u64) -> Result<(), DeviceError> {
        self.check_writable()?;
        match self.token.call().folder().map(|folder| folder.check_room(bytes, spare)) {
            Some(Err(fault)) if fault.kind == FaultKind::DiskFull => {
                Err(DeviceError::DiskFull(fault.to_string()))
            }
            // The change itself meets any other fault, and has the token read again.
            _ => Ok(()),
        }
    }

    /// Changes the token, unless it is being renewed.
    pub(super) fn apply(&mut self, bytes: u64, change: impl Change) -> Result<(), DeviceError> {
        self.volume.iter().try_for_each(Volume::check_not_being_renewed)?;
        self.apply_anyhow(bytes, change)
    }

    /// After a fault nothing is assumed: the token is read again.
    pub(super) fn apply_anyhow(
        &mut self,
        bytes: u64,
        change: impl Change,
    ) -> Result<(), DeviceError> {
        self.check_writable()?;
        let mut may_retry = true;
        loop {
            let room = self.volume.as_ref().ok_or(DeviceError::Late)?.capacity();
            let ready = if may_retry { self.token.check_logged_in() } else { Ok(()) };
            let outcome = ready.and_then(|()| self.attempt(&change));
            self.has_failed = outcome.as_ref().is_err_and(|it| it.kind == FaultKind::NotKept)
                && self.token.check_present().is_ok();
            let Err(fault) = outcome else { return Ok(()) };
            let needed = room.map_or(1, |room| room.objects_for(bytes));
            tracing::warn!(%fault, "a change failed, so the token is read again");
            match (fault.kind, self.reload()) {
                // Some tokens drop a login that has been idle.
                (FaultKind::Disconnected, Ok(true)) if may_retry => may_retry = false,
                (FaultKind::OutOfMemory, Ok(true)) => {
                    return Err(DeviceError::Full { needed, free: 0 });
                }
                (FaultKind::DiskFull, Ok(true)) => {
                    return Err(DeviceError::DiskFull(fault.to_string()));
                }
                _ => return Err(DeviceError::Failed(fault.to_string())),
            }
        }
    }

    /// Makes a change once. A card waits for its turn, and is suspect until the change has ended.
    fn attempt(&mut self, change: impl Change) -> Result<(), Fault> {
        let volume = self.volume.as_mut().ok_or_else(|| Fault::other("the token is closed"))?;
        let card = volume.card_id();
        let probation = card.map_or(0, |id| self.suspects.probation(id));
        volume.limits.verify_after_restart =
            probation > 0 || self.token.facts.needs_restart_to_verify();
        if volume.limits.tears {
            self.token.turn.take();
        }
        // It is noted first, since the cut may end this process too.
        card.into_iter().for_each(|id| self.suspects.note(id, PROBATION));
        let outcome = change(volume, &mut self.token);
        self.token.turn.give_up();
        let is_harmless = outcome.is_ok() || probation == 0 && self.token.check_present().is_ok();
        if let Some(id) = card.filter(|_| is_harmless) {
            self.suspects.note(id, probation.saturating_sub(1));
        }
        if probation > 0 {
            self.publish_info();
        }
        outcome
    }

    pub(super) fn commit(&self, record: impl FnOnce(&mut Ledger)) -> Result<(), DeviceError> {
        self.memory.with(|ledger| {
            record(ledger);
            self.state_room(ledger);
        })
    }
}
