//! Writing some keys into a Secret that is another's, and consents.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{ResourceExt, api::ObjectMeta};

use super::{
    Context,
    content::Content,
    desired,
    fields::{self, Field, Section},
    plan::Write,
    status::{Finding, SyncStatus},
};
use crate::{
    FIELD_MANAGER, HSMSecret,
    delivery::own_secrets::is_the_operators,
    names::{CONSENT, short_hash},
    runtime::{error::ReconcileError, known::Key},
};

pub(super) fn consents(secret: &Secret, resource: &HSMSecret) -> bool {
    let names = secret.annotations().get(CONSENT).into_iter().flat_map(|names| names.split(','));
    names.map(str::trim).any(|name| Some(name) == resource.metadata.name.as_deref())
}

pub(super) fn no_consent(resource: &HSMSecret) -> Finding {
    let (secret, name) = (desired::secret_name(resource), resource.name_any());
    let message = format!(
        "target.merge needs the Secret {secret} to exist with the annotation {CONSENT}={name}, and to be no service account's token"
    );
    Finding::new(SyncStatus::Error, message)
}

/// Each resource has its own, so that it removes only its own keys.
fn manager(resource: &HSMSecret) -> String {
    format!("{FIELD_MANAGER}-{}", short_hash(&resource.name_any()))
}

pub(super) fn our_keys<'a>(secret: &'a Secret, resource: &HSMSecret) -> BTreeSet<Field<'a>> {
    let ours = manager(resource);
    fields::managed_by(secret, |name| name == ours)
}

pub(super) fn apply(
    resource: &HSMSecret,
    existing: &Secret,
    data: BTreeMap<String, ByteString>,
) -> Write {
    let metadata = ObjectMeta {
        name: Some(existing.name_any()),
        resource_version: existing.resource_version(),
        ..ObjectMeta::default()
    };
    let data = Some(data).filter(|data| !data.is_empty());
    Write::Apply {
        secret: Secret { metadata, data, ..Secret::default() },
        manager: manager(resource),
    }
}

pub(super) fn difference(
    resource: &HSMSecret,
    content: &Content,
    existing: &Secret,
) -> Result<Option<Write>, ReconcileError> {
    let (wanted, held) = (desired::data(content), fields::contents(existing));
    let differing: Vec<_> = wanted
        .iter()
        .filter(|(key, value)| held.get(&(Section::Data, key)) != Some(&&value.0[..]))
        .collect();
    // One that has lost the Secret's consent will not write again, so its keys are free.
    let names = existing.annotations().get(CONSENT).into_iter().flat_map(|names| names.split(','));
    let mut rivals: Vec<_> =
        names.map(|name| format!("{FIELD_MANAGER}-{}", short_hash(name.trim()))).collect();
    rivals.retain(|it| *it != manager(resource));
    let theirs = fields::managed_by(existing, |name| {
        name == FIELD_MANAGER || rivals.iter().any(|it| it == name)
    });
    if let Some((key, _)) = differing.iter().find(|(key, _)| theirs.contains(&(Section::Data, key)))
    {
        return Err(ReconcileError::blocked(format!(
            "another HSMSecret writes the key {key:?} of this Secret; rename the key in one of them"
        )));
    }
    let has_extra = our_keys(existing, resource).iter().any(|(_, key)| !wanted.contains_key(*key));
    let is_needed = has_extra || !differing.is_empty();
    Ok(is_needed.then(|| apply(resource, existing, wanted)))
}

impl Context {
    /// Refuses the operator's own Secrets, whatever annotation they carry.
    pub(super) async fn check_not_ours(&self, secret: &Key) -> Result<(), ReconcileError> {
        if self.options.operator_namespace.as_ref() != Some(&secret.namespace) {
            return Ok(());
        }
        let is_ours = is_the_operators(&self.client, &secret.namespace, &secret.name).await;
        match is_ours.map_err(|error| {
            ReconcileError::failed("the operator's own Secrets can't be told", error)
        })? {
            true => Err(ReconcileError::blocked(format!(
                "the Secret {} is the operator's own, and is never written; set another secretName",
                secret.name
            ))),
            false => Ok(()),
        }
    }
}
