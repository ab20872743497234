//! What the doctor says of scheduled backups. It goes by the status of their CronJobs.

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::batch::v1::CronJob;
use kube::{
    ResourceExt,
    api::{ApiResource, ListParams},
};

use crate::{api::Api, cli::Globals, cluster, output::say};

/// The operator's metrics read the same label and annotation, with the same default.
const LABEL: &str = "hsm.j5t.io/backup=true";
const MAX_AGE: &str = "hsm.j5t.io/max-age-hours";
const USUAL_MAX_AGE_HOURS: u32 = 26;

/// Prints what is no problem, and gives the problems.
pub(super) async fn examine(globals: &Globals, api: &mut Api) -> Result<Vec<String>> {
    let Ok(client) = cluster::connect(globals).await else { return Ok(Vec::new()) };
    let (kind, labelled) =
        (ApiResource::erase::<CronJob>(&()), ListParams::default().labels(LABEL));
    let jobs = match cluster::list(&client, kind, api.known_namespace(), &labelled).await {
        Ok(jobs) => jobs,
        Err(error) if error.is::<cluster::Refused>() => {
            say!("skipped  scheduled backups: {error}");
            return Ok(Vec::new());
        }
        Err(_) => return Ok(Vec::new()),
    };
    if jobs.is_empty() {
        say!(
            "note     no backup is scheduled; set the chart's value backup.recipients to a public key of age or SSH"
        );
    }
    let mut problems = Vec::new();
    for job in jobs {
        let job: CronJob = serde_json::from_value(job)?;
        let (name, namespace) = (job.name_any(), job.namespace().unwrap_or_default());
        let last = match last_success(&job) {
            Some(time) => format!("made its last whole backup at {time}"),
            None => "has made no whole backup yet".into(),
        };
        match trouble(&job, Timestamp::now()) {
            None => say!("ok       the CronJob {name} {last}"),
            // A backup of nothing fails.
            Some(_) if is_empty(api).await => say!("ok       the CronJob {name} has no secret to back up"),
            Some(trouble) => problems.push(format!(
                "the CronJob {name} {trouble}, and {last}; see `kubectl -n {namespace} logs -l {LABEL}`, \
                 and then run it: `kubectl -n {namespace} create job --from=cronjob/{name} backup-{}`",
                Timestamp::now().as_second()
            )),
        }
    }
    Ok(problems)
}

async fn is_empty(api: &mut Api) -> bool {
    let listing = api.get("/hsm/secrets?stale=false").await;
    listing.is_ok_and(|listing| listing["count"] == 0 && listing["unfit"].is_null())
}

fn last_success(job: &CronJob) -> Option<Timestamp> {
    Some(job.status.as_ref()?.last_successful_time.as_ref()?.0)
}

fn trouble(job: &CronJob, now: Timestamp) -> Option<&'static str> {
    let status = job.status.clone().unwrap_or_default();
    let is_running = status.active.is_some_and(|jobs| !jobs.is_empty());
    if !is_running && status.last_schedule_time.map(|it| it.0) > last_success(job) {
        return Some("failed in its last run");
    }
    let hours = job.annotations().get(MAX_AGE).and_then(|it| it.parse().ok());
    let max_age = jiff::SignedDuration::from_hours(hours.unwrap_or(USUAL_MAX_AGE_HOURS).into());
    let since = last_success(job).or(job.creation_timestamp().map(|it| it.0))?;
    let is_suspended = job.spec.as_ref().is_some_and(|spec| spec.suspend == Some(true));
    (now.duration_since(since) > max_age).then_some(if is_suspended {
        "is suspended"
    } else {
        "is overdue"
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_backup_is_in_trouble_once_it_has_failed_or_is_overdue() {
        let hour = |hour: i64| Timestamp::from_second(hour * 3600).unwrap();
        let (failed, overdue) = (Some("failed in its last run"), Some("is overdue"));
        // The hours of the last start and success, whether it runs, its limit, and the hour now.
        for (started, succeeded, runs, max_age, now, expected) in [
            (None, None, false, "", 26, None),
            (None, None, false, "", 27, overdue),
            (Some(3), None, true, "", 4, None),
            (Some(3), None, false, "", 4, failed),
            (Some(3), Some(3), false, "", 29, None),
            (Some(3), Some(3), false, "", 30, overdue),
            (Some(3), Some(3), false, "170", 30, None),
            (Some(27), Some(3), false, "170", 28, failed),
            (Some(27), Some(3), true, "", 30, overdue),
            // A Job that was started by hand has mended it.
            (Some(27), Some(28), false, "", 30, None),
        ] {
            let time = |at: Option<i64>| at.map(|at| hour(at).to_string());
            let job = json!({
                "metadata": { "creationTimestamp": time(Some(0)), "annotations": { MAX_AGE: max_age } },
                "status": {
                    "lastScheduleTime": time(started),
                    "lastSuccessfulTime": time(succeeded),
                    "active": Vec::from_iter(runs.then(|| json!({}))),
                },
            });
            let found = trouble(&serde_json::from_value(job.clone()).unwrap(), hour(now));
            assert_eq!(found, expected, "{job} at hour {now}");
        }
    }
}
