//! How long certificates last.

use std::time::Duration;

use crate::certificate::Seconds;

const DAY: u64 = 24 * 60 * 60;

/// Keeps every date within what a certificate can hold.
const LONGEST: Duration = Duration::from_secs(36_500 * DAY);

/// Anything shorter would end before it is stored.
const SHORTEST_LIFE: Seconds = 10;

/// How long certificates last. A new validity applies to those issued from then on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Policy {
    /// The life of a leaf, which never outlives its authority. 90 days by default.
    pub leaf_validity: Duration,
    /// How long before its end a leaf is renewed. 30 days by default. If it is not less than
    /// `leaf_validity`, a third of that is taken.
    pub renew_before: Duration,
    /// The life of an authority, raised to six overlaps if it is less. Ten years by default.
    pub authority_validity: Duration,
    /// The longest that a holder may take to see a write. An hour by default.
    pub overlap: Duration,
    /// Any change of this text replaces the authority.
    pub rotation: String,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            leaf_validity: Duration::from_secs(90 * DAY),
            renew_before: Duration::from_secs(30 * DAY),
            authority_validity: Duration::from_secs(3650 * DAY),
            overlap: Duration::from_secs(60 * 60),
            rotation: String::new(),
        }
    }
}

/// A policy's durations, adjusted so that nothing is due as soon as it is issued.
pub(super) struct Times {
    pub(super) leaf: Seconds,
    pub(super) renew_before: Seconds,
    pub(super) authority: Seconds,
    pub(super) rotate_before: Seconds,
    pub(super) overlap: Seconds,
}

impl From<&Policy> for Times {
    fn from(policy: &Policy) -> Self {
        let seconds = |duration: Duration| duration.min(LONGEST).as_secs().cast_signed();
        let leaf = seconds(policy.leaf_validity).max(SHORTEST_LIFE);
        let renew_before = Some(seconds(policy.renew_before)).filter(|before| *before < leaf);
        let overlap = seconds(policy.overlap);
        let authority = seconds(policy.authority_validity).max(6 * overlap).max(SHORTEST_LIFE);
        // A rotation takes two overlaps, and the third is for the time between its steps.
        let rotate_before = (leaf + 3 * overlap).min(authority / 2);
        Self {
            leaf,
            renew_before: renew_before.unwrap_or(leaf / 3),
            authority,
            rotate_before,
            overlap,
        }
    }
}
