//! When to renew, when to try again, and what the status says. It does no I/O.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::secret::{self, Held};
use crate::{
    HSMPullBinding, HSMPullBindingStatus,
    runtime::{error::ReconcileError, status::Verdict},
};

/// A skewed clock or a cached token must not make a loop.
const SHORTEST_USE: SignedDuration = SignedDuration::from_secs(3);
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
const LONGEST_RETRY_AFTER: Duration = Duration::from_hours(1);

/// Why a credential is not current.
#[derive(Clone, Debug)]
pub(super) enum Trouble {
    /// It lasts until something that is watched changes.
    Obstacle(String),
    /// The source has failed just now.
    Failed { cause: String, inputs: String, retry_after: Option<Duration> },
    /// It failed before, and is left alone for now.
    Resting,
}

impl From<ReconcileError> for Trouble {
    fn from(error: ReconcileError) -> Self {
        Self::Obstacle(error.report())
    }
}

/// `None` for a credential that does not end.
pub(super) fn renewal(held: &Held, percent: i32) -> Option<Timestamp> {
    let (refreshed, expires) = (held.refreshed?, held.expires?);
    let used = expires.duration_since(refreshed) / 100 * percent.clamp(10, 90);
    refreshed.checked_add(used.max(SHORTEST_USE)).ok()
}

pub(super) fn is_resting(binding: &HSMPullBinding, inputs: &str, now: Timestamp) -> bool {
    binding.status.as_ref().is_some_and(|status| {
        status.failed_inputs.as_deref() == Some(inputs)
            && status.next_attempt_time.as_ref().is_some_and(|it| now < it.0)
    })
}

fn next_attempt(
    failures: i32,
    retry_after: Option<Duration>,
    jitter: u8,
    now: Timestamp,
) -> Timestamp {
    let pause = (FIRST_PAUSE * (1 << (failures - 1).clamp(0, 10))).min(LONGEST_PAUSE);
    let pause = (pause + pause * jitter.into() / 1024)
        .max(retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER));
    // A status keeps whole seconds, and this must not come early.
    Timestamp::from_second(now.as_second() + pause.as_secs().cast_signed() + 1).unwrap_or(now)
}

pub(super) fn status(
    binding: &HSMPullBinding,
    held: Option<&Held>,
    trouble: Option<Trouble>,
    jitter: u8,
    now: Timestamp,
) -> HSMPullBindingStatus {
    let before = binding.status.clone().unwrap_or_default();
    let mut status = before.clone();
    status.secret_name = binding.metadata.name.as_deref().map(secret::name);
    status.last_token_refresh_time = held.and_then(|it| it.refreshed).map(Time);
    status.token_expiration_time = held.and_then(|it| it.expires).map(Time);
    match trouble {
        Some(Trouble::Resting) => {}
        Some(Trouble::Failed { cause, inputs, retry_after }) => {
            let failures = before
                .failures
                .filter(|_| before.failed_inputs.as_ref() == Some(&inputs))
                .unwrap_or(0)
                .saturating_add(1);
            status.next_attempt_time = Some(Time(next_attempt(failures, retry_after, jitter, now)));
            (status.error, status.failures, status.failed_inputs) =
                (Some(cause), Some(failures), Some(inputs));
        }
        Some(Trouble::Obstacle(cause)) => status.error = Some(cause),
        None => {
            (status.error, status.failures, status.failed_inputs, status.next_attempt_time) =
                (None, None, None, None)
        }
    }
    let has_ended = |held: &Held| held.expires.is_some_and(|it| it <= now);
    let verdict = match (status.error.clone(), held) {
        (None, _) => Verdict::yes("Valid", "the pull secret is current"),
        (Some(cause), Some(held)) if has_ended(held) => Verdict::no("Expired", cause),
        (Some(cause), Some(_)) => Verdict::yes("FailingStillValid", cause),
        (Some(cause), None) => Verdict::no("Failed", cause),
    };
    verdict.record(&mut status.conditions, "Ready", binding, now);
    status
}
