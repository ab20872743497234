//! Values that the sticks leave to their nodes' disks.

use std::time::Duration;

use futures::future::join_all;
use hsm_core::SecretPath;
use hsm_mirror::{Mirror, Request};
use tokio::time::Instant;

use crate::{Error, Store};

/// So many share a write to a stick.
const AT_ONCE: usize = 8;

impl Store {
    /// The secrets whose values are not on the sticks, as last heard.
    pub async fn in_annex(&self) -> Result<Vec<SecretPath>, Error> {
        self.look(Mirror::in_annex).await
    }

    /// After a [`SetChange::Annex`](crate::SetChange::Annex), moves values to the annex and back for
    /// about this long, and says how many are left. Their revisions stay.
    pub async fn relocate(&self, effort: Duration) -> Result<usize, Error> {
        let set = self.report().await?.set;
        let (began, mut paths) = (Instant::now(), self.look(Mirror::misplaced).await?);
        // What leaves the sticks makes room for what comes back.
        paths.sort_by_key(|path| !set.as_ref().is_some_and(|set| set.allows_annex(path)));
        let mut left = paths.len();
        for paths in paths.chunks(AT_ONCE) {
            let moves = paths.iter().map(|path| self.request(Request::Relocate(path.clone())));
            join_all(moves).await.into_iter().try_for_each(|moved| moved.map(drop))?;
            left -= paths.len();
            if began.elapsed() >= effort {
                break;
            }
        }
        Ok(left)
    }
}
