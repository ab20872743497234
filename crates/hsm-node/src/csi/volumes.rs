//! The mounted volumes, and keeping them current.
//!
//! Nothing is stored: after a restart, the kubelet's next republish brings each volume back.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::{StreamExt, stream};
use hsm_core::Revision;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};
use zeroize::Zeroizing;

use super::{
    files,
    layout::Layout,
    operator::{Operator, Reading, Setback},
    tmpfs,
};

const TICK: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const READS_AT_ONCE: usize = 8;

/// How long the values from before a swap stay, for a reader that was about to open one.
const GRACE: Duration = Duration::from_secs(2);

/// What the kubelet has asked for.
pub(super) struct Order {
    pub(super) layout: Layout,
    pub(super) group: Option<u32>,
    pub(super) token: Zeroizing<String>,
}

struct Volume {
    order: Arc<Order>,
    /// Those of the last reading, by path.
    revisions: Vec<Option<Revision>>,
    /// With none, it must be read again.
    tickets: Vec<String>,
    not_before: Instant,
    pause: Duration,
    swapped_at: Option<Instant>,
}

pub(super) struct Volumes {
    operator: Operator,
    /// By their targets. It is held while files are written, so that none outlives its mount.
    known: Mutex<BTreeMap<PathBuf, Volume>>,
    new_tickets: Notify,
}

impl Volume {
    fn new(order: Arc<Order>) -> Self {
        let (revisions, tickets, now) = (Vec::new(), Vec::new(), Instant::now());
        Self { order, revisions, tickets, not_before: now, pause: TICK, swapped_at: Some(now) }
    }

    fn is_advanced_by(&self, readings: &[Reading]) -> bool {
        readings.iter().all(|it| !it.stale)
            && readings.iter().zip(&self.revisions).all(|(it, known)| it.revision >= *known)
    }

    fn take(&mut self, target: &Path, readings: Vec<Reading>) -> Result<(), Setback> {
        if !self.is_advanced_by(&readings) {
            return Err(Setback::Outage("the devices in reach may be behind".into()));
        }
        self.revisions = readings.iter().map(|it| it.revision).collect();
        // The tickets are kept even if a key is missing: only another change can help.
        let secrets: Vec<_>;
        (secrets, self.tickets) = readings.into_iter().map(|it| (it.values, it.ticket)).unzip();
        let Order { layout, group, .. } = &*self.order;
        let files = layout.files(&secrets).map_err(Setback::Refused)?;
        let written =
            tmpfs::mount(target).and_then(|()| files::swap(target, &files, layout.mode, *group));
        let changed = written.map_err(|error| {
            self.tickets.clear();
            Setback::Refused(format!("the files can't be written: {error}"))
        })?;
        if changed {
            self.swapped_at = Some(Instant::now());
            tracing::info!(?target, files = files.len(), "a volume is written");
        }
        Ok(())
    }
}

impl Volumes {
    pub(super) fn new(operator: Operator) -> Self {
        Self { operator, known: Mutex::default(), new_tickets: Notify::new() }
    }

    fn known(&self) -> MutexGuard<'_, BTreeMap<PathBuf, Volume>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Once there are files it never fails, for the kubelet would then take them away.
    pub(super) async fn publish(
        &self,
        target: &Path,
        order: Result<Order, String>,
    ) -> Result<(), String> {
        if tmpfs::is_mounted(target) && files::exist(target) {
            match order.map(Arc::new) {
                Ok(order) => {
                    let mut known = self.known();
                    let volume = known.entry(target.into());
                    volume.or_insert_with(|| Volume::new(order.clone())).order = order.clone();
                }
                Err(cause) => tracing::warn!(?target, cause, "a volume keeps its files"),
            }
            return Ok(());
        }
        let mut volume = Volume::new(order?.into());
        let readings = self.read(&volume.order).await;
        let mut known = self.known();
        if let Err(setback) = readings.and_then(|readings| volume.take(target, readings)) {
            known.remove(target);
            tmpfs::unmount(target).map_err(|error| format!("{setback}; and then: {error}"))?;
            return Err(setback.to_string());
        }
        known.insert(target.into(), volume);
        self.new_tickets.notify_one();
        Ok(())
    }

    pub(super) fn unpublish(&self, target: &Path) -> io::Result<()> {
        let mut known = self.known();
        known.remove(target);
        tmpfs::unmount(target)
    }

    async fn read(&self, order: &Order) -> Result<Vec<Reading>, Setback> {
        let mut readings = Vec::new();
        for path in &order.layout.paths {
            readings.push(self.operator.read(path, &order.token).await?);
        }
        Ok(readings)
    }

    pub(super) async fn follow(&self) -> Infallible {
        tokio::select! {
            never = self.await_changes() => never,
            never = self.refresh_due() => never,
        }
    }

    /// One request waits for all of the node's volumes.
    async fn await_changes(&self) -> Infallible {
        loop {
            let tickets = Vec::from_iter(self.known().values().flat_map(|it| it.tickets.clone()));
            let any = !tickets.is_empty();
            tokio::select! {
                () = self.new_tickets.notified() => {}
                outdated = self.operator.outdated(tickets), if any => match outdated {
                    Ok(outdated) => {
                        for volume in self.known().values_mut() {
                            if volume.tickets.iter().any(|it| outdated.contains(it)) {
                                volume.tickets.clear();
                            }
                        }
                    }
                    Err(error) => {
                        tracing::warn!(%error, "changes can't be followed");
                        sleep(3 * TICK).await;
                    }
                },
            }
            sleep(TICK / 4).await;
        }
    }

    async fn refresh_due(&self) -> Infallible {
        loop {
            let mut due = Vec::new();
            for (target, volume) in self.known().iter_mut() {
                if volume.swapped_at.take_if(|at| at.elapsed() >= GRACE).is_some()
                    && let Err(error) = files::sweep(target)
                {
                    tracing::warn!(?target, %error, "earlier values stay until the next change");
                }
                if volume.tickets.is_empty() && volume.not_before <= Instant::now() {
                    due.push((target.clone(), volume.order.clone()));
                }
            }
            let refresh = |(target, order)| self.refresh(target, order);
            stream::iter(due).for_each_concurrent(READS_AT_ONCE, refresh).await;
            sleep(TICK).await;
        }
    }

    async fn refresh(&self, target: PathBuf, order: Arc<Order>) {
        let readings = self.read(&order).await;
        let mut known = self.known();
        if !tmpfs::is_mounted(&target) {
            known.remove(&target);
        }
        let Some(volume) = known.get_mut(&target) else { return };
        let taken = readings.and_then(|readings| volume.take(&target, readings));
        volume.pause = match &taken {
            Err(Setback::Refused(_)) if volume.tickets.is_empty() => LONGEST_PAUSE,
            Err(Setback::Outage(_)) => (volume.pause * 2).min(LONGEST_PAUSE),
            _ => TICK,
        };
        volume.not_before = Instant::now() + volume.pause;
        if let Err(cause) = taken {
            tracing::warn!(?target, %cause, "a volume keeps its files");
        }
        if !volume.tickets.is_empty() {
            self.new_tickets.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_or_older_reading_is_not_taken() {
        let layout = Layout::parse(&[("paths".into(), "a".into())].into()).unwrap();
        let mut volume =
            Volume::new(Order { layout, group: None, token: Zeroizing::default() }.into());
        volume.revisions = vec!["5-0-2".parse().ok()];
        for (revision, stale, taken) in [
            ("5-0-3", false, true),
            ("5-0-2", false, true),
            ("5-0-1", false, false),
            ("6-0-1", true, false),
        ] {
            let (values, ticket) = Default::default();
            let reading = Reading { values, revision: revision.parse().ok(), stale, ticket };
            assert_eq!(volume.is_advanced_by(&[reading]), taken, "{revision}");
        }
    }

    #[test]
    fn a_first_mount_refuses_a_stale_reading() {
        // The key is missing too, so that nothing is mounted even if the reading is taken.
        let attributes = [("paths".into(), "a".into()), ("keys".into(), "k".into())];
        let layout = Layout::parse(&attributes.into()).unwrap();
        let mut volume =
            Volume::new(Order { layout, group: None, token: Zeroizing::default() }.into());
        let (values, ticket) = Default::default();
        let reading = Reading { values, revision: "5-0-1".parse().ok(), stale: true, ticket };
        let refusal = volume.take(Path::new("unused"), vec![reading]).unwrap_err();
        assert!(refusal.to_string().contains("may be behind"), "{refusal}");
    }
}
