//! Waiting for the end of a burst of changes.

use std::time::Duration;

use tokio::time::Instant;

const QUIET: Duration = Duration::from_secs(5);
const LONGEST: Duration = Duration::from_secs(60);

pub(super) struct Burst {
    began: Instant,
    moved: Instant,
    versions: String,
}

impl Burst {
    pub(super) fn new(now: Instant) -> Self {
        Self { began: now, moved: now, versions: String::new() }
    }

    /// `None` once it is time to act.
    pub(super) fn wait(&mut self, versions: &str, now: Instant) -> Option<Duration> {
        if self.versions != versions {
            (self.versions, self.moved) = (versions.into(), now);
        }
        let due = (self.moved + QUIET).min(self.began + LONGEST);
        (now < due).then(|| due - now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_ends_after_a_quiet_time_or_at_the_bound() {
        let began = Instant::now();
        let end = |versions: fn(u64) -> u64| {
            let mut burst = Burst::new(began);
            (0..99).find(|at| {
                burst.wait(&versions(*at).to_string(), began + Duration::from_secs(*at)).is_none()
            })
        };
        assert_eq!([end(|_| 0), end(|at| at.min(3)), end(|at| at)], [Some(5), Some(8), Some(60)]);
    }
}
