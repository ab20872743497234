//! Which keys, labels and annotations of a Secret are ours, by its `managedFields`.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry};
use kube::ResourceExt;

use super::merge;
use crate::{FIELD_MANAGER, HSMSecret, names::MANAGED_BY};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Section {
    Data,
    Labels,
    Annotations,
}

pub(super) type Field<'a> = (Section, &'a str);

impl Section {
    /// Where the section is in a Secret's JSON.
    pub(super) fn path(self) -> &'static [&'static str] {
        match self {
            Self::Data => &["data"],
            Self::Labels => &["metadata", "labels"],
            Self::Annotations => &["metadata", "annotations"],
        }
    }
}

/// Every key, label and annotation, with its value.
pub(super) fn contents(secret: &Secret) -> BTreeMap<Field<'_>, &[u8]> {
    let data = secret
        .data
        .iter()
        .flatten()
        .map(|(key, value)| ((Section::Data, key.as_str()), &value.0[..]));
    let texts = [(Section::Labels, secret.labels()), (Section::Annotations, secret.annotations())];
    let texts = texts.into_iter().flat_map(|(section, map)| {
        map.iter().map(move |(name, text)| ((section, name.as_str()), text.as_bytes()))
    });
    data.chain(texts).collect()
}

fn names<'a>(
    entry: &'a ManagedFieldsEntry,
    path: &[&str],
) -> impl Iterator<Item = &'a str> + use<'a> {
    let root = entry.fields_v1.as_ref().map(|fields| &fields.0);
    let section = path.iter().fold(root, |node, name| node?.get(format!("f:{name}")));
    section
        .and_then(|it| it.as_object())
        .into_iter()
        .flat_map(|it| it.keys())
        .filter_map(|it| it.strip_prefix("f:"))
}

/// Our own entries, and that of whoever made the Secret for its resource: the Go operator, say.
fn our_entries(secret: &Secret) -> impl Iterator<Item = &ManagedFieldsEntry> {
    secret.managed_fields().iter().filter(|entry| {
        entry.manager.as_deref() == Some(FIELD_MANAGER)
            || names(entry, &["metadata"]).any(|name| name == "ownerReferences")
                && names(entry, Section::Labels.path()).any(|name| name == MANAGED_BY.0)
    })
}

fn fields<'a>(entries: impl Iterator<Item = &'a ManagedFieldsEntry>) -> BTreeSet<Field<'a>> {
    let sections = [Section::Data, Section::Labels, Section::Annotations];
    let of = |entry| {
        sections.into_iter().flat_map(move |it| names(entry, it.path()).map(move |name| (it, name)))
    };
    entries.flat_map(of).collect()
}

pub(super) fn ours(secret: &Secret) -> BTreeSet<Field<'_>> {
    fields(our_entries(secret))
}

/// The keys that a resource has written, with their values.
pub(super) fn our_data<'a>(
    secret: &'a Secret,
    resource: &HSMSecret,
) -> BTreeMap<&'a str, &'a [u8]> {
    let ours =
        if resource.spec.target.merge { merge::our_keys(secret, resource) } else { ours(secret) };
    let data = secret.data.iter().flatten().map(|(key, value)| (key.as_str(), &value.0[..]));
    data.filter(|(key, _)| ours.contains(&(Section::Data, key))).collect()
}

/// Those of [`ours`] that server-side apply would leave in place.
pub(super) fn inherited(secret: &Secret) -> BTreeSet<Field<'_>> {
    fields(our_entries(secret).filter(|entry| {
        (entry.manager.as_deref(), entry.operation.as_deref())
            != (Some(FIELD_MANAGER), Some("Apply"))
    }))
}

pub(super) fn managed_by(secret: &Secret, is_meant: impl Fn(&str) -> bool) -> BTreeSet<Field<'_>> {
    fields(
        secret
            .managed_fields()
            .iter()
            .filter(|entry| entry.manager.as_deref().is_some_and(&is_meant)),
    )
}
