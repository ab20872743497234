//! Looking at deleted secrets. [`Edit`](crate::Edit) has the ways to bring them back and to erase them.

use hsm_core::SecretPath;
use hsm_mirror::Request;

use crate::{
    Error, Found, Listing, Staleness, Store,
    store::{found, listing},
};

impl Store {
    /// As [`Store::get_with`], and if the secret is deleted, fills [`Found::trash`].
    pub async fn get_with_trash(
        &self,
        path: &SecretPath,
        staleness: Staleness,
    ) -> Result<Found, Error> {
        match self.request(Request::GetWithTrash(path.clone(), staleness)).await {
            Err(Error::NotMigrated) => self.get_with(path, staleness).await,
            reply => reply.map(found),
        }
    }

    /// Lists the paths that start with `prefix` and have a deleted secret among their revisions,
    /// also if they were written since. One whose annexes are all lost turns out to have none.
    pub async fn list_trash(&self, prefix: &str, staleness: Staleness) -> Result<Listing, Error> {
        match self.request(Request::ListTrash(prefix.into(), staleness)).await {
            Err(Error::NotMigrated) => Ok(Listing::default()),
            reply => reply.map(listing),
        }
    }
}
