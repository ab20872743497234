//! The CronJobs that make backups. Their statuses are the only record of when one was last made.

use std::convert::Infallible;

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::batch::v1::CronJob;
use kube::{
    Api, Client, ResourceExt,
    runtime::{reflector, watcher},
};

use crate::{Error, cache::cache};

/// `kubectl hsm doctor` reads the same label and annotation, with the same default.
const LABEL: &str = "hsm.j5t.io/backup=true";
const MAX_AGE: &str = "hsm.j5t.io/max-age-hours";
const USUAL_MAX_AGE_HOURS: u32 = 26;

/// The scheduled backups of one namespace, as a watch has last shown them.
#[derive(Clone, Default)]
pub struct BackupSchedules(Option<reflector::Store<CronJob>>);

/// One CronJob that makes backups, and succeeds only if the backup is whole.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackupSchedule {
    /// The CronJob's name.
    pub name: String,
    /// When it was created.
    pub created: Timestamp,
    /// When it last succeeded.
    pub last_success: Option<Timestamp>,
    /// How long it may go without a success.
    pub max_age: SignedDuration,
}

impl BackupSchedules {
    /// Loads them. The future keeps them current, and must be run. An operator whose role does not
    /// let it list CronJobs sees none.
    pub async fn watch(
        client: Client,
        namespace: &str,
    ) -> Result<(Self, impl Future<Output = Infallible> + Send + use<>), Error> {
        let labelled = watcher::Config::default().labels(LABEL);
        let (jobs, events) =
            match cache("CronJobs", Api::namespaced(client, namespace), labelled).await {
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
        jobs.map(|job| {
            let hours = job.annotations().get(MAX_AGE).and_then(|it| it.parse().ok());
            let success = job.status.as_ref().and_then(|it| it.last_successful_time.as_ref());
            BackupSchedule {
                name: job.name_any(),
                created: job.creation_timestamp().map(|it| it.0).unwrap_or_default(),
                last_success: success.map(|it| it.0),
                max_age: SignedDuration::from_hours(hours.unwrap_or(USUAL_MAX_AGE_HOURS).into()),
            }
        })
        .collect()
    }
}
