//! What to do about one resource. It does no I/O.

use hsm_core::{Revision, SecretPath, SetConfig, Versioned};
use hsm_store::Found;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::{
    desired::{self, REVISION},
    fields::{self, Section},
    status::{Finding, SyncStatus},
};
use crate::{
    HSMSecret,
    names::{is_object_name, is_secret_key, short_hash},
};

const SERVICE_ACCOUNT_TOKEN: &str = "kubernetes.io/service-account-token";

/// No Secret has this version, so a write that names it can only create one.
const ONLY_IF_ABSENT: &str = "1";

pub(super) struct Plan {
    pub(super) write: Option<Write>,
    /// What holds once the write, if any, has succeeded.
    pub(super) finding: Finding,
}

pub(super) struct Write {
    /// Its `resourceVersion` is that of the Secret that the plan was made for.
    pub(super) secret: Secret,
    /// Fields to remove by name. If there are none, server-side apply removes what must go.
    pub(super) remove: Vec<(Section, String)>,
}

impl From<Finding> for Plan {
    fn from(finding: Finding) -> Self {
        Self { write: None, finding }
    }
}

pub(super) fn is_owned_by(secret: &Secret, resource: &HSMSecret) -> bool {
    let mut owners = secret.owner_references().iter();
    owners.any(|owner| {
        owner.controller == Some(true) && Some(&owner.uid) == resource.metadata.uid.as_ref()
    })
}

/// Why the resource can't be served, whatever the store holds.
pub(crate) fn check_spec(resource: &HSMSecret) -> Result<SecretPath, String> {
    if !is_object_name(&desired::secret_name(resource)) {
        return Err(
            "secretName is not a valid name; use lower-case letters, digits, '-' and '.'".into()
        );
    }
    if desired::secret_type(resource) == SERVICE_ACCOUNT_TOKEN {
        return Err("a service account's token is never written; choose another secretType".into());
    }
    resource
        .name_any()
        .parse()
        .map_err(|invalid| format!("the resource's name is no path: {invalid}"))
}

pub(super) fn plan(
    resource: &HSMSecret,
    path: &SecretPath,
    found: &Found,
    existing: Option<&Secret>,
) -> Plan {
    let name = desired::secret_name(resource);
    if existing.is_some_and(|it| {
        !is_owned_by(it, resource) || it.type_.as_deref() == Some(SERVICE_ACCOUNT_TOKEN)
    }) {
        let message = format!(
            "the Secret {name} exists and is not this resource's, so it is left alone; delete it, or set another secretName"
        );
        return Finding::new(SyncStatus::Error, message).into();
    }
    let Some(stored) = &found.secret else {
        let mut finding = match existing {
            None => Finding::new(
                SyncStatus::Pending,
                format!("no secret is stored at {path}; write it, and it arrives at once"),
            ),
            Some(_) => Finding::new(
                SyncStatus::OutOfSync,
                format!(
                    "no secret is stored at {path} any more; the Secret keeps its last content"
                ),
            ),
        };
        finding.hsm_checksum = Some(None);
        return finding.into();
    };
    let set = found.set.as_deref();
    let mut plan = plan_stored(resource, path, set, stored, found.stale, existing);
    let pairs = stored.secret.iter().map(|(key, value)| (key, value.expose()));
    plan.finding.hsm_checksum = Some(checksum(set, path, pairs));
    plan
}

fn plan_stored(
    resource: &HSMSecret,
    path: &SecretPath,
    set: Option<&SetConfig>,
    stored: &Versioned,
    stale: bool,
    existing: Option<&Secret>,
) -> Plan {
    if let Some((key, _)) = stored.secret.iter().find(|(key, _)| !is_secret_key(key)) {
        let message = format!(
            "a Secret can't have the key {key:?}; rename it, with only letters, digits, '-', '_' and '.'"
        );
        return Finding::new(SyncStatus::Error, message).into();
    }
    let mut wanted = desired::build(resource, stored);
    let mut finding = Finding::new(SyncStatus::InSync, "the Secret holds what the devices hold");
    if stale {
        finding = Finding::new(
            SyncStatus::Pending,
            "too few devices answer to prove that the Secret is current; bring one back",
        );
    }
    let write = match existing {
        None => {
            wanted.metadata.resource_version = Some(ONLY_IF_ABSENT.into());
            Some(Write { secret: wanted, remove: Vec::new() })
        }
        Some(existing) => {
            if std::mem::replace(&mut wanted.type_, existing.type_.clone()) != existing.type_ {
                finding = Finding::new(
                    SyncStatus::OutOfSync,
                    "the type of a Secret can't change; delete the Secret, and it is made anew",
                );
            }
            let write = difference(wanted, existing);
            if write.is_some() && stale && !may_replace(existing, stored.revision) {
                return finding.into();
            }
            if existing.immutable == Some(true)
                && write.as_ref().is_some_and(|it| it.secret.data != existing.data)
            {
                let message = "the Secret is immutable; delete it, and it is made anew";
                return Finding::new(SyncStatus::OutOfSync, message).into();
            }
            if write.is_some() && is_held(resource, path, set, existing) {
                let message = "the stored secret has changed, and autoSync is off; to sync once, change an annotation of this resource";
                return Finding::new(SyncStatus::OutOfSync, message).into();
            }
            write
        }
    };
    let pairs = stored.secret.iter().map(|(key, value)| (key, value.expose()));
    finding.delivered = Some((checksum(set, path, pairs), sync_request(resource)));
    Plan { write, finding }
}

fn difference(mut wanted: Secret, existing: &Secret) -> Option<Write> {
    let (goal, now) = (fields::contents(&wanted), fields::contents(existing));
    // The Go operator's Secrets lack the revision, which alone is no reason to write.
    let missing = goal.iter().any(|(field, value)| match now.get(field) {
        Some(held) => held != value,
        None => *field != (Section::Annotations, REVISION),
    });
    let mut extra = fields::ours(existing);
    extra.retain(|field| now.contains_key(field) && !goal.contains_key(field));
    if !missing && extra.is_empty() {
        return None;
    }
    if extra.is_disjoint(&fields::inherited(existing)) {
        extra.clear();
    }
    let remove = extra.into_iter().map(|(section, name)| (section, name.into())).collect();
    wanted.metadata.resource_version = existing.resource_version();
    Some(Write { secret: wanted, remove })
}

/// A stale read may mend a Secret or move it forward, but never back.
fn may_replace(existing: &Secret, stale: Revision) -> bool {
    let held = existing.annotations().get(REVISION).and_then(|text| text.parse::<Revision>().ok());
    held.is_some_and(|held| held <= stale)
}

/// Whether autoSync is off, and neither the resource nor our keys have been edited since the last sync.
fn is_held(
    resource: &HSMSecret,
    path: &SecretPath,
    set: Option<&SetConfig>,
    existing: &Secret,
) -> bool {
    let (Some(request), Some(status)) = (sync_request(resource), &resource.status) else {
        return false;
    };
    let (ours, contents) = (fields::ours(existing), fields::contents(existing));
    let data =
        contents.iter().filter(|(field, _)| field.0 == Section::Data && ours.contains(field));
    let held = checksum(set, path, data.map(|((_, key), value)| (*key, *value)));
    status.synced_for == Some(request) && status.secret_checksum == held
}

fn sync_request(resource: &HSMSecret) -> Option<String> {
    (!resource.spec.auto_sync).then(|| {
        let edits = serde_json::json!([resource.metadata.generation, resource.annotations()]);
        short_hash(&edits.to_string())
    })
}

/// The Go operator's layout has no key to make one with.
fn checksum<'a>(
    set: Option<&SetConfig>,
    path: &SecretPath,
    pairs: impl IntoIterator<Item = (&'a str, &'a [u8])>,
) -> Option<String> {
    Some(format!("sha256:{}", hex::encode(set?.keyed_checksum(path, pairs))))
}
