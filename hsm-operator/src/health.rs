//! What the probes say.

use std::sync::{Arc, OnceLock};

use hsm_daemon::Probe;
use hsm_store::Store;
use tokio::sync::watch;

/// Ready once everything has started. Missing devices don't count, as the API must be there to say
/// so, unless the owner reaches them and this replica does not.
#[derive(Clone, Default)]
pub(crate) struct Health {
    store: Arc<OnceLock<Store>>,
    is_cut_off: Arc<OnceLock<watch::Receiver<bool>>>,
}

impl Health {
    pub(crate) fn start(&self, store: &Store) {
        self.store.get_or_init(|| store.clone());
    }

    pub(crate) fn unready_while(&self, is_cut_off: watch::Receiver<bool>) {
        self.is_cut_off.get_or_init(|| is_cut_off);
    }

    /// Ready at once while there is nothing to wind down, and otherwise never.
    pub(crate) async fn unless_started(&self) {
        if self.store.get().is_some() {
            std::future::pending().await
        }
    }
}

impl Probe for Health {
    fn live(&self) -> Result<(), String> {
        self.store
            .get()
            .is_none_or(Store::is_running)
            .then_some(())
            .ok_or("the store has stopped".into())
    }

    async fn ready(&self) -> Result<(), String> {
        self.store.get().ok_or("starting")?;
        if self.is_cut_off.get().is_some_and(|it| *it.borrow()) {
            return Err("this replica can't reach the devices that the owner reaches".into());
        }
        self.live()
    }
}
