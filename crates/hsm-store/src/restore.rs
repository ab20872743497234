//! Marking the set while it is filled from a backup.

use std::collections::BTreeSet;

use hsm_core::{SecretPath, SetId, access::PathPattern};
use hsm_mirror::{Mirror, Request};

use crate::{Binding, Error, Store};

impl Store {
    /// Checks that a restore of secrets with these encoded lengths could begin, and that they fit,
    /// with `annex` allowed beside the set's own rules. Says whether it would form a new
    /// set. It writes nothing.
    pub async fn check_restore(
        &self,
        secrets: Vec<(SecretPath, u64)>,
        annex: BTreeSet<PathPattern>,
    ) -> Result<bool, Error> {
        self.request(Request::Probe).await?;
        self.look(move |mirror| mirror.check_room(&secrets, &annex).and(mirror.check_restore()))
            .await?
    }

    /// Marks the set as restoring, unless it is, and gives the name of the mark. Until
    /// [`Store::end_restore`], also across restarts, an absent path and any write but an import get
    /// [`Error::Restoring`], and lists are stale.
    ///
    /// Blank devices form a new set, which takes the place of a pinned one that is missing.
    pub async fn begin_restore(&self, name: &str) -> Result<String, Error> {
        let begin = |new_set| self.request(Request::BeginRestore(name.into(), new_set));
        match begin(None).await {
            Err(Error::SetMissing(_)) if self.look(Mirror::check_restore).await? == Ok(true) => {
                // Pinned first, or a crash would leave the devices in a set that is not ours.
                let binding = Binding::new(SetId::random());
                if let Some(keep) = &self.driver.keep {
                    keep(binding.clone()).await.map_err(Error::NotPinned)?;
                }
                self.follow(binding.clone()).await?;
                begin(Some(binding.set)).await?
            }
            begun => begun?,
        };
        self.request(Request::Probe).await?;
        let mark = self.look(|mirror| mirror.report().set?.restoring.clone()).await?;
        mark.ok_or(Error::OutcomeUnknown)
    }

    /// Takes the mark of a restore off, if there is one.
    pub async fn end_restore(&self) -> Result<(), Error> {
        self.request(Request::EndRestore).await.map(drop)
    }
}
