//! The store as controllers see it: a path can be reached only through a check that has passed.

use futures::Stream;
use hsm_core::SecretPath;
use hsm_registry::SIGNER_PATH;
use hsm_store::{Condition, Edit, Event, Found, Staleness, Store, Written};

use super::policies::{Policies, Right, RightsChanges};
use crate::{Error, NamespaceSelector, SyncOptions, Watches};

pub(crate) struct GuardedStore {
    store: Store,
    policies: Policies,
}

/// A path that a namespace may have.
pub(crate) struct Readable<'a> {
    store: &'a Store,
    path: SecretPath,
}

/// A path that a namespace may write. What it holds may be compared, but not delivered.
pub(crate) struct Writable<'a>(Readable<'a>);

/// It does not depend on what the path holds, as it comes before any read.
#[derive(Debug, thiserror::Error)]
#[error(
    "no HSMAccessPolicy lets the namespace {namespace} {right} {path}; add it to the {right}Namespaces of one"
)]
pub(crate) struct Denied {
    namespace: String,
    right: Right,
    path: SecretPath,
}

impl GuardedStore {
    /// Loads the policies. They stay current while the stream is kept.
    pub(crate) async fn load(
        store: Store,
        watches: &Watches,
        options: &SyncOptions,
    ) -> Result<(Self, RightsChanges), Error> {
        let (policies, changes) = Policies::load(watches, options).await?;
        Ok((Self { store, policies }, changes))
    }

    pub(crate) fn to_sync(
        &self,
        namespace: &str,
        path: &SecretPath,
    ) -> Result<Readable<'_>, Denied> {
        self.check(Right::Sync, namespace, path)
    }

    pub(crate) fn to_write(
        &self,
        namespace: &str,
        path: &SecretPath,
    ) -> Result<Writable<'_>, Denied> {
        self.check(Right::Write, namespace, path).map(Writable)
    }

    /// The operator's own key for registries' tokens. An HSMRegistry grants its use, and it is never delivered.
    pub(crate) fn signer(&self) -> Writable<'_> {
        Writable(Readable { store: &self.store, path: SIGNER_PATH.parse().expect("a path") })
    }

    /// Events name paths, and hold no value.
    pub(crate) fn watch(&self) -> impl Stream<Item = Event> + Send + use<> {
        self.store.watch("")
    }

    pub(crate) fn selects(&self, selector: &NamespaceSelector, namespace: &str) -> bool {
        self.policies.selects(selector, namespace)
    }

    fn check(
        &self,
        right: Right,
        namespace: &str,
        path: &SecretPath,
    ) -> Result<Readable<'_>, Denied> {
        match self.policies.allow(right, namespace, path) {
            true => Ok(Readable { store: &self.store, path: path.clone() }),
            false => Err(Denied { namespace: namespace.into(), right, path: path.clone() }),
        }
    }
}

impl Readable<'_> {
    pub(crate) async fn get(&self, staleness: Staleness) -> Result<Found, hsm_store::Error> {
        self.store.get_with(&self.path, staleness).await
    }
}

impl Writable<'_> {
    pub(crate) fn path(&self) -> &SecretPath {
        &self.0.path
    }

    /// What the path is proven to hold.
    pub(crate) async fn current(&self) -> Result<Found, hsm_store::Error> {
        self.0.get(Staleness::Refuse).await
    }

    pub(crate) async fn write(
        &self,
        edit: Edit,
        condition: Condition,
    ) -> Result<Written, hsm_store::Error> {
        self.0.store.write(&self.0.path, edit, condition).await
    }
}
