//! Which resources an operator handles.

use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource};

use crate::DEFAULT_OPERATOR_NAME;

/// Which resources a controller handles.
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
    /// Whether a resource with no `parentRef` is left to another operator.
    pub require_parent_ref: bool,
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
            require_parent_ref: false,
        }
    }

    /// For an operator that runs beside another: it handles only the resources whose `parentRef` gives
    /// this name, and the other leaves those alone.
    #[must_use]
    pub fn beside_another(self, operator_name: impl Into<String>) -> Self {
        Self { operator_name: operator_name.into(), require_parent_ref: true, ..self }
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
        parent.map_or(!self.require_parent_ref, |parent| {
            let ours = self.operator_namespace.as_ref();
            parent.name == self.operator_name
                && (parent.namespace.is_empty()
                    || ours.is_none_or(|ours| *ours == parent.namespace))
        })
    }
}
