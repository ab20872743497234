//! What the probes say.

use std::sync::{Arc, OnceLock};

use hsm_daemon::Probe;
use hsm_store::Store;

/// Ready once everything has started. Missing devices don't count: the API must be there to say so.
#[derive(Clone, Default)]
pub(crate) struct Health(Arc<OnceLock<Store>>);

impl Health {
    pub(crate) fn start(&self, store: &Store) {
        self.0.get_or_init(|| store.clone());
    }

    /// Ready at once while there is nothing to wind down, and otherwise never.
    pub(crate) async fn unless_started(&self) {
        if self.0.get().is_some() {
            std::future::pending().await
        }
    }
}

impl Probe for Health {
    fn live(&self) -> Result<(), String> {
        self.0
            .get()
            .is_none_or(Store::is_running)
            .then_some(())
            .ok_or("the store has stopped".into())
    }

    async fn ready(&self) -> Result<(), String> {
        self.0.get().ok_or("starting")?;
        self.live()
    }
}
