//! Following the CronJobs that make backups.

use std::convert::Infallible;

use futures::StreamExt;
use hsm_resources::backups::{BackupSchedule, LABEL};
use k8s_openapi::api::batch::v1::CronJob;
use kube::{
    Api, Client,
    runtime::{reflector, watcher},
};

use crate::{Error, Watches};

/// The scheduled backups of one namespace, as a watch has last shown them.
#[derive(Clone, Default)]
pub struct BackupSchedules(Option<reflector::Store<CronJob>>);

impl BackupSchedules {
    /// Loads them. The future keeps them current, and must be run. An operator whose role does not
    /// let it list CronJobs sees none.
    pub async fn watch(
        client: Client,
        namespace: &str,
    ) -> Result<(Self, impl Future<Output = Infallible> + Send + use<>), Error> {
        let labelled = watcher::Config::default().labels(LABEL);
        let (jobs, events) = match Watches::new(client.clone())
            .of("CronJobs", Api::namespaced(client, namespace), labelled)
            .await
        {
            Ok((jobs, events)) => (Some(jobs), events),
            Err(error) if error.is_lasting() => {
                tracing::warn!(%error, "there are no metrics of scheduled backups");
                (None, futures::stream::empty().boxed())
            }
            Err(error) => return Err(error),
        };
        let follow = async move {
            events.count().await;
            std::future::pending().await
        };
        Ok((Self(jobs), follow))
    }

    /// Each of them.
    pub fn list(&self) -> Vec<BackupSchedule> {
        let jobs = self.0.iter().flat_map(reflector::Store::state);
        jobs.map(|job| BackupSchedule::from(&*job)).collect()
    }
}
