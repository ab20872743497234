//! The Secret that a resource asks for.

use std::collections::BTreeMap;

use hsm_core::Versioned;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Resource, ResourceExt, api::ObjectMeta};

use crate::{HSMSecret, names::is_label_text};

pub(super) const MANAGED_BY: (&str, &str) = ("managed-by", "hsm-secrets-operator");
const PATH_LABEL: &str = "hsm-path";

/// Lets a stale read be told from a newer one.
pub(super) const REVISION: &str = "hsm.j5t.io/revision";

pub(super) fn secret_name(resource: &HSMSecret) -> String {
    Some(resource.spec.secret_name.clone())
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| resource.name_any())
}

pub(super) fn secret_type(resource: &HSMSecret) -> &str {
    Some(resource.spec.secret_type.as_str()).filter(|name| !name.is_empty()).unwrap_or("Opaque")
}

pub(super) fn build(resource: &HSMSecret, stored: &Versioned) -> Secret {
    let mut labels = stored.labels();
    labels.insert(MANAGED_BY.0.into(), MANAGED_BY.1.into());
    labels.insert(PATH_LABEL.into(), resource.name_any());
    labels.retain(|name, value| is_label_text(name) && (value.is_empty() || is_label_text(value)));

    let metadata = stored.secret.metadata();
    let annotations = [
        ("hsm.j5t.io/description", &metadata.description),
        ("hsm.j5t.io/format", &metadata.format),
        ("hsm.j5t.io/data-type", &metadata.data_type),
        ("hsm.j5t.io/source", &metadata.source),
        ("hsm.j5t.io/created-at", &metadata.created_at),
        (REVISION, &stored.revision.to_string()),
    ];
    let annotations = annotations.into_iter().filter(|(_, text)| !text.is_empty());
    let annotations: BTreeMap<_, _> =
        annotations.map(|(name, text)| (name.into(), text.clone())).collect();
    let data =
        stored.secret.iter().map(|(key, value)| (key.into(), ByteString(value.expose().into())));
    Secret {
        metadata: ObjectMeta {
            name: Some(secret_name(resource)),
            namespace: resource.namespace(),
            labels: Some(labels),
            annotations: Some(annotations),
            owner_references: Some(Vec::from_iter(resource.controller_owner_ref(&()))),
            ..ObjectMeta::default()
        },
        data: Some(data.collect()),
        type_: Some(secret_type(resource).into()),
        ..Secret::default()
    }
}
