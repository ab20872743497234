//! Reading and changing secrets.

use hsm_core::{Secret, SecretPath, Versioned};
use hyper::{Method, StatusCode};

use super::{Call, Client};
use crate::{
    Code, Error, Patch, Revision,
    wire::{Deleted, History, Listing, Put, Query, Rename, Rollback, SecretData, Written},
};

/// A secret, as it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stored {
    /// Its keys, values and metadata.
    pub secret: Secret,
    /// Names this content.
    pub revision: Revision,
    /// Counts the writes to the path, from 1.
    pub version: u64,
    /// The Unix time of the write in milliseconds, cut to whole seconds.
    pub written_at_ms: u64,
    /// The members in reach that are known to hold this copy.
    pub copies: usize,
    /// Whether a newer write or a delete may be out of sight.
    pub stale: bool,
}

/// What must be true of a path for a write to go ahead. If it is not, the write is refused with
/// [`Code::PreconditionFailed`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Condition {
    /// Nothing.
    #[default]
    Always,
    /// It holds no secret.
    Absent,
    /// It holds a secret.
    Present,
    /// It holds this revision.
    Revision(Revision),
}

/// Whether a read may give what can't be proven current. An absence is always proven.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Staleness {
    /// Only in a set of two or under the policy `any`, where one missing device leaves no proof.
    #[default]
    BySet,
    /// Fail instead.
    Refuse,
    /// Give the newest copy in sight, marked as stale.
    Accept,
}

impl Stored {
    /// The content with its version and time, as a backup holds it and [`Client::import`] takes it.
    pub fn content(&self) -> Versioned {
        Versioned::imported(self.secret.clone(), self.version, self.written_at_ms)
    }

    pub(super) fn from_wire(answer: SecretData) -> Option<Self> {
        let SecretData { data, metadata, revision, device_count: copies, stale, .. } = answer;
        let (metadata, origin) = metadata.split();
        let (version, written_at_ms) = origin?;
        let data = data.into_iter().map(|(key, value)| (key, value.0)).collect();
        let secret = Secret::from_stored(data, metadata).ok()?;
        Some(Self { secret, revision, version, written_at_ms, copies, stale })
    }
}

impl Condition {
    /// The path is still as [`Client::get`] has found it.
    pub fn unchanged(read: Option<&Stored>) -> Self {
        read.map_or(Self::Absent, |stored| Self::Revision(stored.revision.clone()))
    }
}

impl Staleness {
    pub(super) fn query(self) -> Query {
        let stale = (self != Self::BySet).then_some(self == Self::Accept);
        Query { stale, ..Query::default() }
    }
}

pub(super) fn on_secret(method: Method, path: &SecretPath) -> Call {
    Call::new(method, "/hsm/secrets").segment(path.as_str())
}

impl Client {
    /// What a path is proven to hold. `None` is a proven absence, and never a failure.
    pub async fn get(&self, path: &SecretPath) -> Result<Option<Stored>, Error> {
        match self.read(path, Staleness::Refuse).await {
            Err(error) if error.is(Code::SecretNotFound) => Ok(None),
            stored => stored.map(Some),
        }
    }

    /// A secret that must exist.
    pub async fn read(&self, path: &SecretPath, staleness: Staleness) -> Result<Stored, Error> {
        let answer = self.call(on_secret(Method::GET, path).query(&staleness.query())).await?;
        Stored::from_wire(answer).ok_or(Error::Garbled(StatusCode::OK))
    }

    /// The paths that start with this text, and that the caller may list.
    pub async fn list(&self, prefix: &str, staleness: Staleness) -> Result<Listing, Error> {
        let query = Query { prefix: prefix.into(), ..staleness.query() };
        self.call(Call::new(Method::GET, "/hsm/secrets").query(&query)).await
    }

    /// The revisions that are kept of a secret, without their values.
    pub async fn history(&self, path: &SecretPath, staleness: Staleness) -> Result<History, Error> {
        self.call(on_secret(Method::GET, path).segment("history").query(&staleness.query())).await
    }

    /// Creates a secret, or replaces all of it.
    pub async fn put(
        &self,
        path: &SecretPath,
        secret: &Secret,
        condition: Condition,
    ) -> Result<Written, Error> {
        self.call(on_secret(Method::PUT, path).only_if(condition).body(&Put::from(secret))).await
    }

    /// The same, but with the version and the time that the content once had. It takes an administrator.
    pub async fn import(
        &self,
        path: &SecretPath,
        content: &Versioned,
        condition: Condition,
    ) -> Result<Written, Error> {
        let call = on_secret(Method::PUT, path).query(&Query { import: true, ..Query::default() });
        self.call(call.only_if(condition).body(&Put::import(content))).await
    }

    /// Changes some keys and keeps the rest. It creates the secret if there is none.
    pub async fn patch(
        &self,
        path: &SecretPath,
        patch: &Patch,
        condition: Condition,
    ) -> Result<Written, Error> {
        self.call(on_secret(Method::PATCH, path).only_if(condition).body(patch)).await
    }

    /// Writes the content of an earlier revision again.
    pub async fn roll_back(
        &self,
        path: &SecretPath,
        revision: Revision,
        condition: Condition,
    ) -> Result<Written, Error> {
        let call = on_secret(Method::POST, path).segment("rollback").only_if(condition);
        self.call(call.body(&Rollback { revision })).await
    }

    /// Moves a secret, with its history, to a path that holds none.
    pub async fn rename(&self, from: &SecretPath, to: &SecretPath) -> Result<Written, Error> {
        self.rename_with(from, to, Condition::Always, false).await
    }

    /// The same, if `from` meets the condition. With `replace`, what `to` holds goes to the trash.
    pub async fn rename_with(
        &self,
        from: &SecretPath,
        to: &SecretPath,
        condition: Condition,
        replace: bool,
    ) -> Result<Written, Error> {
        let call = on_secret(Method::POST, from).segment("rename").only_if(condition);
        self.call(call.body(&Rename { to: to.to_string(), replace })).await
    }

    /// Deletes a secret, into the trash if the set has one. An absent one is no error.
    pub async fn delete(&self, path: &SecretPath, condition: Condition) -> Result<Deleted, Error> {
        self.call(on_secret(Method::DELETE, path).only_if(condition)).await
    }

    /// Removes one key, which must exist and not be the last. If `path/key` is a secret too, it is
    /// refused with [`Code::AmbiguousPath`]; [`Client::patch`] is never ambiguous.
    pub async fn delete_key(
        &self,
        path: &SecretPath,
        key: &str,
        condition: Condition,
    ) -> Result<Deleted, Error> {
        self.call(on_secret(Method::DELETE, path).segment(key).only_if(condition)).await
    }
}
