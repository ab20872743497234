//! Looking before a change, taking one back, and erasing for good.

use hsm_core::SecretPath;
use hyper::{Method, StatusCode};

use super::{Call, Client, Condition, Staleness, Stored, secrets::on_secret};
use crate::{
    Error, Revision,
    wire::{
        Current, Destroy, Destroyed, History, Query, RollbackKey, Rotate, Trash, Undelete, Uses,
        Written,
    },
};

fn about(route: &str, path: &SecretPath) -> Call {
    Call::new(Method::GET, route).segment(path.as_str())
}

impl Client {
    /// The revision that a path is proven to hold. Any right to read or change the path is enough.
    pub async fn current(&self, path: &SecretPath) -> Result<Option<Revision>, Error> {
        Ok(self.call::<Current>(about("/hsm/current", path)).await?.revision)
    }

    /// Who uses a path, and what a change or a delete does to each.
    pub async fn uses(&self, path: &SecretPath) -> Result<Uses, Error> {
        self.call(about("/hsm/uses", path)).await
    }

    /// The deleted secrets whose paths start with this text.
    pub async fn trash(&self, prefix: &str, staleness: Staleness) -> Result<Trash, Error> {
        let query = Query { prefix: prefix.into(), ..staleness.query() };
        self.call(Call::new(Method::GET, "/hsm/trash").query(&query)).await
    }

    /// As [`Client::history`], and also for a deleted secret. It is empty if nothing is kept.
    pub async fn revisions(
        &self,
        path: &SecretPath,
        staleness: Staleness,
    ) -> Result<History, Error> {
        self.call(about("/hsm/revisions", path).query(&staleness.query())).await
    }

    /// One of those revisions, with its values.
    pub async fn read_revision(
        &self,
        path: &SecretPath,
        revision: &Revision,
    ) -> Result<Stored, Error> {
        let answer = self.call(about("/hsm/revisions", path).segment(revision.as_str())).await?;
        Stored::from_wire(answer).ok_or(Error::Garbled(StatusCode::OK))
    }

    /// Gives one key the value that it had in an earlier revision.
    pub async fn roll_back_key(
        &self,
        path: &SecretPath,
        revision: Revision,
        key: &str,
        condition: Condition,
    ) -> Result<Written, Error> {
        let call = on_secret(Method::POST, path).segment("rollback-key").only_if(condition);
        self.call(call.body(&RollbackKey { revision, key: key.into() })).await
    }

    /// Brings back this revision from the trash, or else the one that was deleted last.
    pub async fn undelete(
        &self,
        path: &SecretPath,
        revision: Option<Revision>,
        condition: Condition,
    ) -> Result<Written, Error> {
        let call = on_secret(Method::POST, path).segment("undelete").only_if(condition);
        self.call(call.body(&Undelete { revision })).await
    }

    /// Erases for good.
    pub async fn destroy(
        &self,
        path: &SecretPath,
        what: &Destroy,
        condition: Condition,
    ) -> Result<Destroyed, Error> {
        let call = Call::new(Method::POST, "/hsm/destroy").segment(path.as_str());
        self.call(call.only_if(condition).body(what)).await
    }

    /// Makes these generated keys anew, or all if none is named.
    pub async fn rotate(
        &self,
        path: &SecretPath,
        keys: &[String],
        condition: Condition,
    ) -> Result<Written, Error> {
        let call = on_secret(Method::POST, path).segment("rotate").only_if(condition);
        self.call(call.body(&Rotate { keys: keys.into() })).await
    }
}
