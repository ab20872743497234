//! Which PINs hold while the source lags behind the changes that callers have made.
//!
//! In a pod the source is a mounted Secret. It shows some of the Secret's states, in order, each up
//! to two minutes late. Following a state that is over would spend a try, or undo a change.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use hsm_core::Pin;

use crate::{Pins, files};

/// How long after a change the source may still show what was before it.
const LAG: Duration = Duration::from_secs(180);

pub(crate) struct Lag {
    /// The changes that the source may not have shown yet, as the old PIN and the new one.
    changes: Vec<(Pin, Pin)>,
    /// When the last of them was made.
    made: Instant,
    /// What the source said when it was last taken to lag.
    seen: Option<Pins>,
    /// An empty file whose age tells the next process that its source may lag.
    marker: Option<PathBuf>,
}

impl Lag {
    pub(crate) fn new(marker: Option<PathBuf>) -> Self {
        Self { changes: Vec::new(), made: Instant::now(), seen: None, marker }
    }

    /// Notes a change that a caller is about to make, while the source says `configured`.
    pub(crate) fn note(&mut self, configured: Pins, old: &Pin, new: &Pin) {
        let lags = self.made.elapsed() < LAG;
        self.changes.retain(|change| lags && (&change.0, &change.1) != (old, new));
        self.changes.push((old.clone(), new.clone()));
        (self.made, self.seen) = (Instant::now(), Some(configured));
    }

    /// Tells the next process that the token's PIN has been changed.
    pub(crate) fn mark(&self) {
        if let Some(marker) = &self.marker
            && let Err(error) = files::replace(marker, b"")
        {
            tracing::warn!(%error, ?marker, "the change of the PIN is not noted for a restart");
        }
    }

    /// The PINs that hold, given what the source says.
    pub(crate) fn correct(&mut self, configured: Pins) -> Pins {
        let Some((old, new)) = self.changes.last() else { return configured };
        let instead = Pins::new(new.clone()).with_previous(Some(old.clone()));
        if self.seen.as_ref() == Some(&configured) {
            return instead;
        }
        if self.made.elapsed() >= LAG || self.is_news(&configured, new) {
            (self.changes, self.seen) = (Vec::new(), None);
            return configured;
        }
        // After a change there and back, this may be from before both, so nothing is forgotten.
        if configured.pin == *new {
            self.seen = None;
            return configured;
        }
        self.seen = Some(configured);
        instead
    }

    /// Whether the source asks for something that no caller has asked for already.
    fn is_news(&self, configured: &Pins, latest: &Pin) -> bool {
        let mut changes = self.changes.iter();
        if configured.previous.as_ref() == Some(latest) && configured.pin != *latest {
            return !changes.any(|(old, new)| old == latest && *new == configured.pin);
        }
        !changes.any(|(old, new)| [old, new].contains(&&configured.pin))
    }

    /// Whether an earlier process changed the PIN so lately that the source can't be trusted yet.
    pub(crate) fn follows_a_restart(&self) -> bool {
        let age = || fs::metadata(self.marker.as_ref()?).ok()?.modified().ok()?.elapsed().ok();
        self.changes.is_empty() && age().is_some_and(|age| age < LAG)
    }
}
