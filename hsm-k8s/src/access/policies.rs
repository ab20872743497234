//! Which namespace may have, or write, which path.

use std::fmt;

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use hsm_core::SecretPath;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, ResourceExt,
    runtime::{
        reflector::{ObjectRef, Store},
        watcher::Config,
    },
};

use crate::{Error, HSMAccessPolicy, SyncOptions, Watches, runtime::watches::Change};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Right {
    Sync,
    Write,
}

/// The namespace whose rights may have changed; `None` for any.
pub(crate) type RightsChanges = BoxStream<'static, Option<String>>;

pub(crate) struct Policies {
    /// `None` where none is needed.
    policies: Option<Store<HSMAccessPolicy>>,
    /// `None` if the operator may not list them. No selector matches then.
    namespaces: Option<Store<Namespace>>,
    own_namespace: Option<String>,
}

/// An operator that serves only its own namespace needs none.
pub(super) fn are_needed(options: &SyncOptions) -> bool {
    let at_home = options.namespace.is_some() && options.namespace == options.operator_namespace;
    !options.ignore_policies && !at_home
}

impl Policies {
    /// They stay current while the stream is kept.
    pub(crate) async fn load(
        watches: &Watches,
        options: &SyncOptions,
    ) -> Result<(Self, RightsChanges), Error> {
        let mut loaded = Self {
            policies: None,
            namespaces: None,
            own_namespace: options.operator_namespace.clone(),
        };
        if !are_needed(options) {
            return Ok((loaded, stream::pending().boxed()));
        }
        let client = watches.client();
        let (policies, events) =
            watches.of("HSMAccessPolicies", Api::all(client.clone()), Config::default()).await?;
        loaded.policies = Some(policies);
        let mut changes = events.map(|_| None).boxed();
        match watches
            .of::<Namespace>("Namespaces", Api::all(client.clone()), Config::default())
            .await
        {
            Ok((namespaces, events)) => {
                loaded.namespaces = Some(namespaces);
                let events = events.filter_map(async |event| match event {
                    Change::Applied(namespace) => Some(Some(namespace.name_any())),
                    Change::Relisted => Some(None),
                    Change::Deleted(_) => None,
                });
                changes = stream::select(changes, events).boxed();
            }
            Err(error) if error.is_lasting() => {
                tracing::warn!(%error, "syncNamespaceSelector matches nothing")
            }
            Err(error) => return Err(error),
        }
        Ok((loaded, changes))
    }

    pub(crate) fn selects(&self, selector: &crate::NamespaceSelector, namespace: &str) -> bool {
        let labelled = self.namespaces.as_ref().and_then(|all| all.get(&ObjectRef::new(namespace)));
        labelled.is_some_and(|it| selector.matches(it.labels()))
    }

    pub(super) fn allow(&self, right: Right, namespace: &str, path: &SecretPath) -> bool {
        let Some(policies) =
            self.policies.as_ref().filter(|_| self.own_namespace.as_deref() != Some(namespace))
        else {
            return true;
        };
        let labelled = self.namespaces.as_ref().and_then(|all| all.get(&ObjectRef::new(namespace)));
        let allows = |policy: &HSMAccessPolicy| match right {
            Right::Sync => {
                policy.spec.lets_sync(namespace, labelled.as_deref().map(ResourceExt::labels), path)
            }
            Right::Write => policy.spec.lets_write(namespace, path),
        };
        policies.find(allows).is_some()
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Sync { "sync" } else { "write" })
    }
}
