//! The metrics of scheduled backups.

use std::time::Duration;

use futures::FutureExt;
use hsm_k8s::BackupSchedule;
use hsm_store::{Staleness, Standing, Store};
use prometheus_client::registry::Registry;
use tokio::time::timeout;

use super::{gauge, gauges};

/// A scrape must not wait for a device that hangs.
const LIST_PATIENCE: Duration = Duration::from_secs(1);

pub(super) async fn describe(registry: &mut Registry, schedules: &[BackupSchedule], store: &Store) {
    if schedules.is_empty() {
        return;
    }
    let mut each = |name, help, value: fn(&BackupSchedule) -> Option<i64>| {
        let values = schedules.iter().filter_map(|it| Some((it.name.as_str(), value(it)?)));
        gauges(registry, name, help, "cronjob", values);
    };
    each("backup_last_success_timestamp_seconds", "When the last whole backup ended", |it| {
        Some(it.last_success?.as_second())
    });
    each("backup_created_timestamp_seconds", "Since when backups are scheduled", |it| {
        Some(it.created.as_second())
    });
    each("backup_max_age_seconds", "The age at which a backup is overdue", |it| {
        Some(it.max_age.as_secs())
    });
    gauge(registry, "set_empty", "Whether there is no secret to back up", is_empty(store).await);
}

/// Devices that can't tell are not empty, unless the installation has never had a set.
async fn is_empty(store: &Store) -> bool {
    let Ok(report) = store.last_report().await else { return false };
    if store.set_id().now_or_never().is_none() {
        let is_unused = |standing| matches!(standing, Standing::Blank | Standing::Unknown);
        return report.devices.iter().all(|device| is_unused(device.standing));
    }
    // Listing the Go operator's layout would read every token at each scrape.
    if report.set.is_some_and(|set| set.migrating) {
        return false;
    }
    let listed = timeout(LIST_PATIENCE, store.list_with("", Staleness::Refuse)).await;
    matches!(listed, Ok(Ok(listing)) if listing.paths.is_empty())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use hsm_core::{MemoryClient, Secret};

    use super::*;

    #[tokio::test]
    async fn a_store_is_empty_when_it_is_new_or_proves_it_and_not_when_its_set_is_missing() {
        assert!(is_empty(&Store::builder().start().await).await);
        let store = Store::builder().device("a", Arc::new(MemoryClient::new())).start().await;
        assert!(is_empty(&store).await);
        let path = "db".parse().unwrap();
        store.put(&path, Secret::new([("k", "v")]).unwrap()).await.unwrap();
        assert!(!is_empty(&store).await);
        store.delete(&path).await.unwrap();
        assert!(is_empty(&store).await);
        assert!(!is_empty(&Store::builder().pinned(store.set_id().await).start().await).await);
    }
}
