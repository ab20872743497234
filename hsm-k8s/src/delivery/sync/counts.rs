//! Figures about a running controller.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::SystemTime,
};

use kube::{Resource, runtime::reflector::Store};

use super::status::SyncStatus;
use crate::{HSMSecret, Troubled, runtime::watches::Kind};

/// Counts the resources of a [`SecretSync`](super::SecretSync), for metrics.
#[derive(Clone, Default)]
pub struct SyncCounts(Arc<Mutex<Figures>>);

#[derive(Default)]
struct Figures {
    resources: Option<Store<HSMSecret>>,
    last_check: Option<SystemTime>,
    others: Vec<Failing>,
}

/// A kind, and how many of it fail.
#[derive(Clone)]
pub(crate) struct Failing(String, Arc<dyn Fn() -> usize + Send + Sync>);

impl Failing {
    pub(crate) fn among<K: Kind + Troubled>(resources: Store<K>) -> Self {
        let count = move || resources.state().iter().filter(|it| !it.troubles().is_empty()).count();
        Self(<K as Resource>::kind(&()).into(), Arc::new(count))
    }
}

/// The counts follow a controller until this is dropped.
pub(super) struct Counting(SyncCounts);

impl SyncCounts {
    /// How many have each `syncStatus`. It is empty while nothing syncs.
    pub fn get(&self) -> Vec<(&'static str, usize)> {
        let Some(resources) = self.figures().resources.as_ref().map(Store::state) else {
            return Vec::new();
        };
        let statuses =
            || resources.iter().filter_map(|it| it.status.as_ref()?.sync_status.as_deref());
        SyncStatus::ALL
            .map(|it| (it.name(), statuses().filter(|name| *name == it.name()).count()))
            .into()
    }

    /// For each kind that is served, how many of it fail. It is empty while nothing syncs.
    pub fn failing(&self) -> Vec<(String, usize)> {
        let figures = self.figures();
        let Some(secrets) = figures.resources.clone().map(Failing::among) else {
            return Vec::new();
        };
        let kinds = [secrets].into_iter().chain(figures.others.iter().cloned());
        kinds.map(|Failing(kind, count)| (kind, count())).collect()
    }

    pub(crate) fn include(&self, others: Vec<Failing>) {
        self.figures().others = others;
    }

    /// When a resource was last compared with the devices.
    pub fn last_check(&self) -> Option<SystemTime> {
        self.figures().last_check
    }

    pub(super) fn follow(self, resources: Store<HSMSecret>) -> Counting {
        self.figures().resources = Some(resources);
        Counting(self)
    }

    fn figures(&self) -> MutexGuard<'_, Figures> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Counting {
    pub(super) fn checked(&self) {
        self.0.figures().last_check = Some(SystemTime::now());
    }
}

impl Drop for Counting {
    fn drop(&mut self) {
        *self.0.figures() = Figures::default();
    }
}
