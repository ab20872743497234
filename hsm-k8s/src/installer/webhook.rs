//! Registering the webhook.

use k8s_openapi::{ByteString, api::admissionregistration::v1::ValidatingWebhookConfiguration};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;

use super::{
    Installer,
    parts::{self, Part},
};
use crate::{ADMISSION_PATH, HSMCluster, runtime::error::ReconcileError};

pub(super) const NAME: &str = "hsm-secrets";

/// cert-manager's injector keeps the bundle of a configuration that has such an annotation.
const INJECTOR: &str = "cert-manager.io/inject-";

impl Installer {
    fn registered_webhook(&self) -> Option<std::sync::Arc<ValidatingWebhookConfiguration>> {
        self.caches.webhooks.state().pop()
    }

    /// The authorities that the API server trusts now, if it is our job to tell it.
    pub(super) fn published_bundle(&self) -> Option<Vec<u8>> {
        bundle_of(&*self.registered_webhook().filter(|it| !has_injector(it))?)
    }

    /// With no bundle, what is registered stays as it is.
    pub(super) async fn keep_webhook(
        &self,
        cluster: &HSMCluster,
        bundle: Option<Vec<u8>>,
    ) -> Result<(), ReconcileError> {
        let (api, live) = (Api::all(self.client.clone()), self.registered_webhook());
        let Some(service) =
            self.options.webhook_service.as_ref().filter(|_| cluster.spec.webhook.enabled)
        else {
            return match live {
                Some(live) => parts::remove(&api, &*live).await,
                None => Ok(()),
            };
        };
        let Some(bundle) =
            live.as_deref().filter(|it| has_injector(it)).and_then(bundle_of).or(bundle)
        else {
            return Ok(());
        };
        let mut part = Part::new(json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": { "name": NAME, "ownerReferences": Vec::from_iter(cluster.controller_owner_ref(&())) },
            "webhooks": [{
                "name": "validate.hsm.j5t.io",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                // The controllers make the same checks, so nothing is lost when no operator runs.
                "failurePolicy": "Ignore",
                "timeoutSeconds": 5,
                "clientConfig": { "service": { "namespace": self.options.namespace, "name": service, "path": ADMISSION_PATH } },
                "rules": [{ "apiGroups": ["hsm.j5t.io"], "apiVersions": ["v1alpha1"], "operations": ["CREATE", "UPDATE"], "resources": ["*"] }],
            }],
        }));
        part.0["webhooks"][0]["clientConfig"]["caBundle"] = json!(ByteString(bundle));
        if live.as_deref().is_some_and(|live| part.is_met_by(live)) {
            return Ok(());
        }
        part.write(&api, live.as_deref()).await
    }
}

fn has_injector(live: &ValidatingWebhookConfiguration) -> bool {
    live.annotations().keys().any(|name| name.starts_with(INJECTOR))
}

fn bundle_of(live: &ValidatingWebhookConfiguration) -> Option<Vec<u8>> {
    Some(live.webhooks.as_ref()?.first()?.client_config.ca_bundle.clone()?.0)
}
