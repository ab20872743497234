//! Which resources an operator handles.

use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource};

use crate::DEFAULT_OPERATOR_NAME;

/// Which resources a [`SecretSync`](super::SecretSync) handles.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SyncOptions {
    /// What a `parentRef` must name.
    pub operator_name: String,
    /// The namespace that a `parentRef` must name, if it names one. `None` accepts any.
    pub operator_namespace: Option<String>,
    /// The namespace to sync in; `None` for all.
    pub namespace: Option<String>,
    /// Whether any namespace may have any secret. Otherwise each but the operator's own needs an
    /// [`HSMAccessPolicy`](crate::HSMAccessPolicy).
    pub ignore_policies: bool,
}

impl SyncOptions {
    /// The operator in this namespace, syncing there alone.
    pub fn in_namespace(namespace: impl Into<String>) -> Self {
        let namespace = Some(namespace.into());
        let operator_name = DEFAULT_OPERATOR_NAME.into();
        Self {
            operator_name,
            operator_namespace: namespace.clone(),
            namespace,
            ignore_policies: false,
        }
    }

    pub(crate) fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
        &self,
        client: &Client,
    ) -> Api<K> {
        match &self.namespace {
            Some(namespace) => Api::namespaced(client.clone(), namespace),
            None => Api::all(client.clone()),
        }
    }

    pub(crate) fn selects(&self, parent: Option<&crate::ParentRef>) -> bool {
        parent.is_none_or(|parent| {
            let ours = self.operator_namespace.as_ref();
            parent.name == self.operator_name
                && (parent.namespace.is_empty()
                    || ours.is_none_or(|ours| *ours == parent.namespace))
        })
    }
}
