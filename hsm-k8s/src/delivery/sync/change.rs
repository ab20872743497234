//! What a delivery would do to the data of a Secret. It does no I/O.

use k8s_openapi::api::core::v1::Secret;

use super::{
    content::Content,
    fields,
    origin::{self, Origin},
};
use crate::HSMSecret;

/// The most that happens to any key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Change {
    None,
    Adds,
    Overwrites,
    Drops,
}

impl Change {
    pub(super) fn of(resource: &HSMSecret, content: &Content, existing: &Secret) -> Self {
        if fields::our_data(existing, resource).keys().any(|key| !content.data.contains_key(*key)) {
            return Self::Drops;
        }
        let held = |key: &String| existing.data.as_ref()?.get(key);
        let changes = content.data.iter().map(|(key, value)| match held(key) {
            None => Self::Adds,
            Some(held) if held.0 == value.expose() => Self::None,
            Some(_) => Self::Overwrites,
        });
        changes.max().unwrap_or(Self::None)
    }

    /// What must not happen to a last copy. A value that a user has stored may take its place.
    pub(super) fn risk(
        self,
        resource: &HSMSecret,
        content: &Content,
        existing: &Secret,
        origin: Origin,
    ) -> Option<&'static str> {
        if self <= Self::Adds || !origin::has_keys_in(resource, existing) {
            return None;
        }
        // Without a set nothing can have been lost, unless the Secret has seen one.
        if origin == Origin::Unknown && content.set.is_none() {
            return None;
        }
        let before = origin::noted_revisions(resource, existing)
            .filter(|before| before.len() == content.revisions.len());
        let was_there = |at: usize| before.as_ref().is_none_or(|before| before[at].is_some());
        if content.revisions.iter().enumerate().any(|(at, now)| now.is_none() && was_there(at)) {
            Some("it keeps its keys, though an optional source is absent")
        } else if self == Self::Drops && origin == Origin::AnotherSet {
            Some("it keeps the keys that the devices lack")
        } else if content.has_generated_keys || resource.spec.generate.is_some() {
            Some("generated values do not replace its own")
        } else {
            None
        }
    }
}
