//! The CronJobs that make backups. Their statuses are the only record of when one was last made.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::batch::v1::CronJob;
use kube::ResourceExt;

/// Selects them.
pub const LABEL: &str = "hsm.j5t.io/backup=true";

/// The annotation that says how long one may go without a success.
pub const MAX_AGE: &str = "hsm.j5t.io/max-age-hours";
const USUAL_MAX_AGE_HOURS: u32 = 26;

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

impl From<&CronJob> for BackupSchedule {
    fn from(job: &CronJob) -> Self {
        let hours = job.annotations().get(MAX_AGE).and_then(|it| it.parse().ok());
        let success = job.status.as_ref().and_then(|it| it.last_successful_time.as_ref());
        Self {
            name: job.name_any(),
            created: job.creation_timestamp().map(|it| it.0).unwrap_or_default(),
            last_success: success.map(|it| it.0),
            max_age: SignedDuration::from_hours(hours.unwrap_or(USUAL_MAX_AGE_HOURS).into()),
        }
    }
}
