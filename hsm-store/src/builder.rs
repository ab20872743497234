//! Starting a store.

use std::{
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use hsm_core::{HsmClient, SetId, random_bytes};
use hsm_mirror::{Mirror, Seed};

use crate::{
    Store,
    driver::{Clock, Device, Driver},
};

/// Gathers the devices of a [`Store`].
#[must_use]
pub struct StoreBuilder {
    devices: Vec<Device>,
    pinned: Option<SetId>,
    pub(crate) seed: Seed,
    pub(crate) clock: Clock,
}

impl Store {
    /// A builder with no devices.
    pub fn builder() -> StoreBuilder {
        let owner = u64::from_ne_bytes(random_bytes());
        StoreBuilder {
            devices: Vec::new(),
            pinned: None,
            seed: Seed::new(owner, SetId::random(), random_bytes::<32>().to_vec().into()),
            clock: Box::new(|| {
                let since = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
                since.as_millis().try_into().unwrap_or(u64::MAX)
            }),
        }
    }
}

impl StoreBuilder {
    /// Adds a device. The name stands for it in reports and errors, and should be its own.
    pub fn device(mut self, name: impl Into<String>, client: Arc<dyn HsmClient>) -> Self {
        self.devices.push(Device { name: name.into(), client });
        self
    }

    /// Serves only this set, so that blank or foreign devices are an error and not an empty store.
    /// Keep what [`Store::set_id`] gives, and pass it here at the next start.
    pub fn pinned(self, pinned: Option<SetId>) -> Self {
        Self { pinned, ..self }
    }

    /// Starts the store on the current Tokio runtime, and returns once each device has answered or
    /// failed. It writes nothing to devices that agree, and runs until its last clone is dropped.
    pub async fn start(self) -> Store {
        let names = self.devices.iter().map(|device| device.name.clone());
        let mirror = Mirror::new(self.seed.pinned(self.pinned), names);
        let store = Store::new(Driver::spawn(mirror, self.devices.into(), self.clock, self.pinned));
        store.when(|mirror| mirror.has_tried_all().then_some(())).await;
        store
    }
}
