//! Looking after the set and its devices.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use hsm_core::{DeviceError, DeviceInfo, HsmClient, SecretPath, SetId};
use hsm_mirror::{Mirror, Request};
use tokio::{sync::oneshot, time::timeout};

use crate::{
    Advice, Backlog, CopyState, Error, Report, SetChange, Store,
    calls::{QUERY_DEADLINE, SCRUB_DEADLINE, bounded},
    driver::{Command, Device},
};

/// How long an answer that lists each device waits for a slow one.
const STRAGGLER_WAIT: Duration = Duration::from_millis(250);

/// What each device said, with its name.
type PerDevice<T> = Vec<(String, T)>;

impl Store {
    /// The set and its devices. It asks them first, but waits only briefly for a slow one.
    pub async fn report(&self) -> Result<Report, Error> {
        // The report itself shows who has not answered.
        drop(timeout(STRAGGLER_WAIT, self.request(Request::Probe)).await);
        self.look(Mirror::report).await
    }

    /// The set and its devices as last heard, which is at most a second ago. It asks none of them.
    pub async fn last_report(&self) -> Result<Report, Error> {
        self.look(Mirror::report).await
    }

    /// Goes on with these devices, each with its name, in place of those that it has. The members of
    /// the set stay as they are. Requests in progress get five seconds to end, and later ones wait.
    pub async fn replace_devices(
        &self,
        devices: impl IntoIterator<Item = (String, Arc<dyn HsmClient>)>,
    ) -> Result<(), Error> {
        let devices = devices.into_iter().map(|(name, client)| Device { name, client }).collect();
        let _between_migration_steps = self.migration.lock().await;
        self.driver.commands.send(Command::Replace(devices)).await.map_err(|_| Error::Timeout)?;
        self.look(|_| ()).await
    }

    /// For each device of the set that has been heard: the records in which it is behind.
    pub async fn lag(&self) -> Result<PerDevice<usize>, Error> {
        self.look(|mirror| named(mirror, mirror.lag())).await
    }

    /// As [`Store::lag`], and how much of that is being written just now.
    pub async fn backlog(&self) -> Result<PerDevice<Backlog>, Error> {
        self.look(|mirror| named(mirror, mirror.backlog())).await
    }

    /// What the user must do for a healthy set, as last heard, in the order in which to do it.
    pub async fn advice(&self) -> Result<Vec<Advice>, Error> {
        self.look(Mirror::advice).await
    }

    /// How each member stands with a path. It waits briefly for changes that are on their way.
    pub async fn copies(&self, path: &SecretPath) -> Result<PerDevice<CopyState>, Error> {
        let (landed, now) = (path.clone(), path.clone());
        let landed = self.when(move |mirror| {
            let all = mirror.copies(&landed);
            (!all.contains(&Some(CopyState::Pending))).then(|| named(mirror, all))
        });
        match timeout(STRAGGLER_WAIT, landed).await {
            Ok(Some(copies)) => Ok(copies),
            _ => self.look(move |mirror| named(mirror, mirror.copies(&now))).await,
        }
    }

    /// Waits until a set is formed or found, and gives its id; `None` if the store has stopped.
    pub async fn set_id(&self) -> Option<SetId> {
        *self.driver.pinned.clone().wait_for(Option::is_some).await.ok()?
    }

    /// Changes the set. A change of members or policy is finished in the background, also across
    /// restarts; [`Store::until_stable`] waits for that.
    pub async fn configure(&self, change: SetChange) -> Result<(), Error> {
        self.request(Request::Configure(change)).await.map(drop)
    }

    /// Waits until no change of members or policy is under way, for however long that takes.
    pub async fn until_stable(&self) -> Result<Report, Error> {
        self.request(Request::Probe).await?;
        let stable = self.when(|mirror| mirror.is_stable().then(|| mirror.report()));
        stable.await.ok_or(Error::Timeout)
    }

    /// What each device says about itself.
    pub async fn device_infos(&self) -> PerDevice<Result<DeviceInfo, DeviceError>> {
        self.on_each(QUERY_DEADLINE, |_| true, |device| async move { device.info().await }).await
    }

    /// Has each device read its storage again. What it finds corrupt is then repaired.
    pub async fn scrub(&self) -> PerDevice<Result<(), DeviceError>> {
        self.on_each(SCRUB_DEADLINE, |_| true, |device| async move { device.scrub().await }).await
    }

    /// Has one device write all its records anew. Until that ends, a stick's records are only on
    /// its node's disk. The store does this by itself when it is due, except in a set of one.
    ///
    /// Dropping the future does not stop the renewal.
    pub async fn renew(&self, device: &str) -> Result<(), Error> {
        self.request(Request::Probe).await?;
        let (done, answer) = oneshot::channel();
        let command = Command::Renew(device.into(), done);
        self.driver.commands.send(command).await.map_err(|_| Error::Timeout)?;
        answer.await.unwrap_or(Err(Error::OutcomeUnknown))
    }

    /// Whether the store's task still runs. It ends early only through a bug.
    pub fn is_running(&self) -> bool {
        !self.driver.commands.is_closed()
    }

    pub(crate) async fn on_each<T, Call: Future<Output = Result<T, DeviceError>>>(
        &self,
        deadline: Duration,
        wanted: impl Fn(&str) -> bool,
        call: impl Fn(Arc<dyn HsmClient>) -> Call,
    ) -> PerDevice<Result<T, DeviceError>> {
        let mut calls = Vec::new();
        for device in self.devices().iter().filter(|device| wanted(&device.name)) {
            let (name, call) =
                (device.name.clone(), bounded(deadline, call(device.client.clone())));
            calls.push(async { (name, call.await) });
        }
        join_all(calls).await
    }

    pub(crate) async fn look<T: Send + 'static>(
        &self,
        look: impl Fn(&Mirror) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.when(move |mirror| Some(look(mirror))).await.ok_or(Error::Timeout)
    }
}

fn named<T>(mirror: &Mirror, items: Vec<Option<T>>) -> PerDevice<T> {
    let named = mirror.report().devices.into_iter().zip(items);
    named.filter_map(|(device, item)| Some((device.name, item?))).collect()
}
