//! The PIN, in the Secret that the agents mount.

use async_trait::async_trait;
use hsm_core::Pin;
use hsm_k8s::ClusterState;
use hsm_store::{PinRecord, RecordError};

pub(super) struct InSecret(pub(super) ClusterState);

#[async_trait]
impl PinRecord for InSecret {
    async fn current(&self) -> Result<Pin, RecordError> {
        let pin = hsm_daemon::parse_pin(self.0.read_pin().await?.0.expose());
        Ok(pin.map_err(|problem| format!("the PIN in its Secret {problem}"))?)
    }

    async fn has_previous(&self) -> Result<bool, RecordError> {
        Ok(self.0.read_pin().await?.1)
    }

    async fn record(&self, old: &Pin, new: &Pin) -> Result<(), RecordError> {
        Ok(self.0.record_pin(old, new).await?)
    }

    async fn forget_previous(&self) -> Result<(), RecordError> {
        Ok(self.0.forget_previous_pin().await?)
    }

    async fn own_pin(&self, device: &str) -> Result<Option<Pin>, RecordError> {
        let pin = self.0.read_own_pin(device).await?.map(|it| hsm_daemon::parse_pin(it.expose()));
        Ok(pin.transpose().map_err(|problem| format!("its own PIN in the Secret {problem}"))?)
    }

    async fn set_own_pin(&self, device: &str, pin: Option<&Pin>) -> Result<(), RecordError> {
        Ok(self.0.set_own_pin(device, pin).await?)
    }
}
