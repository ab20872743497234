//! The marks on a secret that is pushed from a cluster, by which a rollback stays.

use crate::{Metadata, Secret, Versioned};

impl Metadata {
    /// What the `source` of a pushed secret starts with.
    pub const PUSHED_BY: &str = "HSMPushSecret ";

    /// The label that names a pushed revision which was taken back, so that it is not pushed again.
    pub const ROLLED_BACK_FROM: &str = "hsm.j5t.io/rolled-back-from";
}

impl Secret {
    /// The same content, as it takes `current` back.
    pub fn taking_back(mut self, current: Option<&Versioned>) -> Self {
        let Some(current) = current.filter(|it| it.secret != self) else { return self };
        let is_pushed = current.secret.metadata.source.starts_with(Metadata::PUSHED_BY);
        let labels = &current.secret.metadata.labels;
        // A second step back must not let the push through, and a step forward must.
        let pushed = match current.rolled_back_from() {
            Some(pushed) if pushed.data == self.data => None,
            Some(_) => labels.get(Metadata::ROLLED_BACK_FROM).cloned(),
            None => is_pushed.then(|| current.revision.to_string()),
        };
        match pushed {
            Some(revision) => {
                self.metadata.labels.insert(Metadata::ROLLED_BACK_FROM.into(), revision)
            }
            None => self.metadata.labels.remove(Metadata::ROLLED_BACK_FROM),
        };
        self
    }
}

impl Versioned {
    /// The pushed content that this one has taken back, while the history has it.
    pub fn rolled_back_from(&self) -> Option<&Secret> {
        let revision = self.secret.metadata.labels.get(Metadata::ROLLED_BACK_FROM)?.parse().ok()?;
        Some(&self.history.iter().find(|it| it.revision == revision)?.secret)
    }
}
