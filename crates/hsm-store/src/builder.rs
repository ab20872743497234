//! Starting a store.

use std::{
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use futures::FutureExt;
use hsm_core::{HsmClient, SetId};
use hsm_mirror::Seed;

use crate::{
    Binding, Store,
    binding::Keep,
    driver::{Clock, Device, Driver, Mandate, random_seed},
};

/// Gathers the devices of a [`Store`].
#[must_use]
pub struct StoreBuilder {
    devices: Vec<Device>,
    binding: Option<Binding>,
    keep: Option<Keep>,
    mandate: Mandate,
    pub(crate) seed: Seed,
    pub(crate) clock: Clock,
}

impl Store {
    /// A builder with no devices.
    pub fn builder() -> StoreBuilder {
        StoreBuilder {
            devices: Vec::new(),
            binding: None,
            keep: None,
            mandate: Box::new(|| true),
            seed: random_seed(),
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
        Self { binding: pinned.map(Binding::new), ..self }
    }

    /// As [`StoreBuilder::pinned`], but it also remembers its members, and those given up, which so
    /// can't pass for the set after a restart. `keep` must store each binding durably, and the
    /// last one is passed here at the next start. No device is told that another was given up
    /// until `keep` has succeeded.
    pub fn bound<Kept, Cause: ToString>(
        self,
        binding: Option<Binding>,
        keep: impl Fn(Binding) -> Kept + Send + Sync + 'static,
    ) -> Self
    where
        Kept: Future<Output = Result<(), Cause>> + Send + 'static,
    {
        let keep = move |binding| {
            keep(binding).map(|kept| kept.map_err(|cause| cause.to_string())).boxed()
        };
        Self { binding, keep: Some(Arc::new(keep)), ..self }
    }

    /// For one of several replicas: changes the devices only while `is_owner` says so. At other
    /// times a change, or a read that needs one, gets [`Error::NotOwner`](crate::Error::NotOwner).
    /// It is asked very often. The data is safe whatever it says.
    pub fn owner_while(self, is_owner: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { mandate: Box::new(is_owner), ..self }
    }

    /// Starts the store on the current Tokio runtime, and returns once each device has answered or
    /// failed. It writes nothing to devices that agree, and runs until its last clone is dropped.
    pub async fn start(self) -> Store {
        let Self { devices, binding, keep, mandate, seed, clock } = self;
        let store = Store::new(Driver::spawn(seed, devices.into(), clock, mandate, binding, keep));
        store.when(|mirror| mirror.has_tried_all().then_some(())).await;
        store
    }
}
