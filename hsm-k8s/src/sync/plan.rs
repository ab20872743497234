//! What to do about one resource. It does no I/O.

use hsm_core::Revision;
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::ResourceExt;

use super::{
    content::{Content, Lack},
    desired::{self, OWNER, REVISION},
    fields::{self, Section},
    merge,
    status::{Delivered, Finding, SyncStatus},
};
use crate::{
    HSMSecret,
    names::{SERVICE_ACCOUNT_TOKEN, short_hash},
};

/// No Secret has this version, so a write that names it can only create one.
pub(super) const ONLY_IF_ABSENT: &str = "1";

pub(super) struct Plan {
    pub(super) write: Option<Write>,
    /// What holds once the write, if any, has succeeded.
    pub(super) finding: Finding,
}

/// Each Secret's `resourceVersion` is that of the one that the plan was made for.
pub(super) enum Write {
    /// By server-side apply, which removes what that manager no longer wants.
    Apply {
        secret: Secret,
        manager: String,
    },
    /// For what server-side apply would leave: these fields go, and the owners are replaced.
    Patch {
        secret: Secret,
        remove: Vec<(Section, String)>,
    },
    /// Deletes it, and makes this one in its place.
    Replace(Secret),
    Delete(Secret),
}

impl From<Finding> for Plan {
    fn from(finding: Finding) -> Self {
        Self { write: None, finding }
    }
}

fn is_resource(owner: &OwnerReference, resource: &HSMSecret) -> bool {
    owner.controller == Some(true) && Some(&owner.uid) == resource.metadata.uid.as_ref()
}

/// Whether the resource may write to the Secret.
pub(super) fn is_target_of(secret: &Secret, resource: &HSMSecret) -> bool {
    if secret.type_.as_deref() == Some(SERVICE_ACCOUNT_TOKEN) {
        return false;
    }
    if resource.spec.target.merge {
        return merge::consents(secret, resource);
    }
    match secret.owner_references().iter().find(|owner| owner.controller == Some(true)) {
        Some(owner) => is_resource(owner, resource),
        None => secret.annotations().get(OWNER) == resource.metadata.name.as_ref(),
    }
}

pub(super) fn plan(
    resource: &HSMSecret,
    content: Result<&Content, &Lack>,
    existing: Option<&Secret>,
) -> Plan {
    let (name, merges) = (desired::secret_name(resource), resource.spec.target.merge);
    match existing {
        Some(secret) if is_target_of(secret, resource) => {}
        None if !merges => {}
        _ if merges => return merge::no_consent(resource).into(),
        _ => {
            let message = format!(
                "the Secret {name} exists and is not this resource's, so it is left alone; delete it, or set another secretName"
            );
            return Finding::new(SyncStatus::Error, message).into();
        }
    }
    let content = match content {
        Ok(content) => content,
        Err(Lack::Unfit(cause)) => return Finding::new(SyncStatus::Error, cause).into(),
        Err(Lack::Absent { path, in_a_set }) => {
            return plan_absent(resource, path.as_str(), *in_a_set, existing);
        }
    };
    let mut plan =
        match content.check(resource).and_then(|()| plan_content(resource, content, existing)) {
            Ok(plan) => plan,
            Err(cause) => Finding::new(SyncStatus::Error, cause).into(),
        };
    plan.finding.hsm_checksum = Some(content.checksum());
    plan
}

fn plan_absent(
    resource: &HSMSecret,
    path: &str,
    in_a_set: bool,
    existing: Option<&Secret>,
) -> Plan {
    let merges = resource.spec.target.merge;
    let existing =
        existing.filter(|secret| !merges || !merge::our_keys(secret, resource).is_empty());
    // A path that was only mistyped has not been deleted.
    let mut delivered =
        resource.status.iter().flat_map(|status| status.delivered_paths.iter().flatten());
    let must_go =
        resource.spec.target.delete_with_source && in_a_set && delivered.any(|it| it == path);
    let write = existing.filter(|_| must_go).map(|secret| match merges {
        true => merge::apply(resource, secret, Default::default()),
        false => Write::Delete(secret.clone()),
    });
    let mut finding = match existing.filter(|_| !must_go) {
        None => Finding::new(
            SyncStatus::Pending,
            format!("no secret is stored at {path}; write it, and it arrives at once"),
        ),
        Some(_) => Finding::new(
            SyncStatus::OutOfSync,
            format!("no secret is stored at {path} any more; the Secret keeps its last content"),
        ),
    };
    finding.hsm_checksum = Some(None);
    Plan { write, finding }
}

fn plan_content(
    resource: &HSMSecret,
    content: &Content,
    existing: Option<&Secret>,
) -> Result<Plan, String> {
    let mut finding = match content.stale {
        false => Finding::new(SyncStatus::InSync, "the Secret holds what the devices hold"),
        true => Finding::new(
            SyncStatus::Pending,
            "too few devices answer to prove that the Secret is current; bring one back",
        ),
    };
    let out_of_sync = |message| Ok(Finding::new(SyncStatus::OutOfSync, message).into());
    let mut wanted = desired::build(resource, content);
    let write = match existing {
        None => {
            wanted.metadata.resource_version = Some(ONLY_IF_ABSENT.into());
            Some(Write::Apply { secret: wanted, manager: crate::FIELD_MANAGER.into() })
        }
        Some(existing) => {
            // The Go operator kept a Secret's first type, and an upgrade must delete none.
            if wanted.type_ != existing.type_
                && !resource.spec.target.merge
                && !existing.annotations().contains_key(REVISION)
            {
                wanted.type_.clone_from(&existing.type_);
                finding = Finding::new(
                    SyncStatus::OutOfSync,
                    "the Go operator made the Secret with another type; delete it, and it is made anew",
                );
            }
            let write = match resource.spec.target.merge {
                true => merge::difference(resource, content, existing)?,
                false => difference(wanted, existing, resource),
            };
            if write.is_some() && content.stale && !may_replace(existing, content) {
                return Ok(finding.into());
            }
            let is_sealed = existing.immutable == Some(true) && !resource.spec.target.replace;
            if is_sealed
                && write
                    .as_ref()
                    .is_some_and(|it| resource.spec.target.merge || matches!(it, Write::Replace(_)))
            {
                return out_of_sync(
                    "the Secret is immutable, and so out of date; delete it, or set target.replace",
                );
            }
            if write.is_some() && is_held(resource, content, existing) {
                return out_of_sync(
                    "the stored secret has changed, and autoSync is off; to sync once, change an annotation of this resource",
                );
            }
            write
        }
    };
    finding.delivered =
        Some(Delivered { checksum: content.checksum(), request: sync_request(resource) });
    Ok(Plan { write, finding })
}

fn difference(mut wanted: Secret, existing: &Secret, resource: &HSMSecret) -> Option<Write> {
    let (goal, now) = (fields::contents(&wanted), fields::contents(existing));
    // The Go operator's Secrets lack the revision, which alone is no reason to write.
    let differs = |(field, value): &(&fields::Field, &&[u8])| match now.get(*field) {
        Some(held) => held != *value,
        None => **field != (Section::Annotations, REVISION),
    };
    let mut extra = fields::ours(existing);
    extra.insert((Section::Annotations, OWNER));
    extra.retain(|field| now.contains_key(field) && !goal.contains_key(field));
    let changed: Vec<_> = goal
        .iter()
        .filter(differs)
        .map(|(field, _)| field.0)
        .chain(extra.iter().map(|field| field.0))
        .collect();
    let (is_sealed, is_retyped) =
        (existing.immutable == Some(true), wanted.type_ != existing.type_);
    let is_reowned = existing.owner_references().iter().any(|it| is_resource(it, resource))
        == resource.spec.target.orphan;
    if changed.is_empty() && !is_retyped && !is_reowned && (is_sealed || wanted.immutable.is_none())
    {
        return None;
    }
    let needs_patch = is_reowned || !extra.is_disjoint(&fields::inherited(existing));
    let remove: Vec<_> =
        extra.into_iter().map(|(section, name)| (section, name.to_owned())).collect();
    wanted.metadata.resource_version = existing.resource_version();
    let others =
        existing.owner_references().iter().filter(|it| !is_resource(it, resource)).cloned();
    if is_retyped || is_sealed && changed.contains(&Section::Data) {
        wanted.owner_references_mut().extend(others);
        return Some(Write::Replace(wanted));
    }
    wanted.immutable = existing.immutable.filter(|_| is_sealed).or(wanted.immutable);
    if !needs_patch {
        return Some(Write::Apply { secret: wanted, manager: crate::FIELD_MANAGER.into() });
    }
    wanted.owner_references_mut().extend(others);
    Some(Write::Patch { secret: wanted, remove })
}

/// A stale read may mend a Secret or move it forward, but never back.
fn may_replace(existing: &Secret, content: &Content) -> bool {
    let Some(held) = existing.annotations().get(REVISION) else { return false };
    let held: Vec<_> = held.split(',').map(|text| text.parse::<Revision>().ok()).collect();
    // An absence is always proven, so it is never older.
    let is_forward =
        |(held, read): (&Option<_>, &Option<_>)| read.is_none() || held.is_some() && held <= read;
    held.len() == content.revisions.len() && held.iter().zip(&content.revisions).all(is_forward)
}

/// Whether autoSync is off, and neither the resource nor our keys have been edited since the last sync.
fn is_held(resource: &HSMSecret, content: &Content, existing: &Secret) -> bool {
    let (Some(request), Some(status)) = (sync_request(resource), &resource.status) else {
        return false;
    };
    let ours = if resource.spec.target.merge {
        merge::our_keys(existing, resource)
    } else {
        fields::ours(existing)
    };
    let contents = fields::contents(existing);
    let data =
        contents.iter().filter(|(field, _)| field.0 == Section::Data && ours.contains(field));
    let held = content.checksum_of(data.map(|((_, key), value)| (*key, *value)));
    status.synced_for == Some(request) && status.secret_checksum == held
}

fn sync_request(resource: &HSMSecret) -> Option<String> {
    (!resource.spec.auto_sync).then(|| {
        let edits = serde_json::json!([resource.metadata.generation, resource.annotations()]);
        short_hash(&edits.to_string())
    })
}
