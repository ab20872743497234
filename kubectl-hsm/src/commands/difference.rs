//! Showing how two contents differ. Values stay hidden unless they are asked for.

use std::collections::BTreeSet;

use anyhow::Result;
use hsm_core::{Metadata, Secret, SecretValue};
use zeroize::Zeroizing;

use crate::output::{emit, inert, say};

/// The operator's own labels, which follow the values.
const BOOKKEEPING: [&str; 2] = [Metadata::CHANGED_AT, Metadata::ROLLED_BACK_FROM];

fn sign<T: PartialEq>(before: Option<T>, after: Option<T>) -> Option<char> {
    match (before, after) {
        (None, Some(_)) => Some('+'),
        (Some(_), None) => Some('-'),
        (before, after) => (before != after).then_some('~'),
    }
}

/// The keys that come or change, and then those that go.
fn changed_keys<'a>(before: Option<&'a Secret>, after: &'a Secret) -> Vec<(char, &'a str)> {
    let gone = before.into_iter().flat_map(Secret::iter).filter(|it| after.get(it.0).is_none());
    let change = |(key, _)| Some((sign(before.and_then(|it| it.get(key)), after.get(key))?, key));
    after.iter().chain(gone).filter_map(change).collect()
}

fn changed_metadata(before: &Metadata, after: &Metadata) -> Vec<String> {
    let fields = |it: &Metadata| {
        [&it.description, &it.format, &it.data_type, &it.created_at, &it.source]
            .map(|text| Some(text.clone()).filter(|text| !text.is_empty()))
    };
    let names = ["description", "format", "data type", "time of creation", "source"];
    let fields = names.into_iter().zip(fields(before).into_iter().zip(fields(after)));
    let fields =
        fields.filter_map(|(name, (old, new))| Some(format!("{} (the {name})", sign(old, new)?)));
    let labels = BTreeSet::from_iter(before.labels.keys().chain(after.labels.keys()));
    let labels = labels
        .into_iter()
        .filter(|name| !BOOKKEEPING.contains(&name.as_str()))
        .filter_map(|name| {
            Some(format!(
                "{} (the label {name})",
                sign(before.labels.get(name), after.labels.get(name))?
            ))
        });
    fields.chain(labels).collect()
}

/// A line for each key, and for each part of the metadata, that `after` replaces or drops.
pub(super) fn of_a_replacement(before: Option<&Secret>, after: &Secret) -> Vec<String> {
    let keys = changed_keys(before, after).into_iter().map(|(sign, key)| format!("{sign} {key}"));
    keys.chain(before.into_iter().flat_map(|it| changed_metadata(it.metadata(), after.metadata())))
        .collect()
}

/// A line for each key that comes or changes if these are merged in.
pub(super) fn of_a_merge(before: Option<&Secret>, keys: &Secret) -> Vec<String> {
    let changes = changed_keys(before, keys).into_iter().filter(|(sign, _)| *sign != '-');
    changes.map(|(sign, key)| format!("{sign} {key}")).collect()
}

pub(super) fn show(lines: &[String]) -> Result<()> {
    for line in lines {
        say!("{line}");
    }
    Ok(())
}

pub(super) fn show_with_values(before: &Secret, after: &Secret) -> Result<()> {
    for (sign, key) in changed_keys(Some(before), after) {
        say!("{sign} {key}");
        for (side, secret) in [("    < ", before), ("    > ", after)] {
            secret.get(key).map_or(Ok(()), |value| show_value(side, value))?;
        }
    }
    show(&changed_metadata(before.metadata(), after.metadata()))
}

fn show_value(side: &str, value: &SecretValue) -> Result<()> {
    let Ok(text) = str::from_utf8(value.expose()) else {
        say!("{side}({} bytes, not text)", value.expose().len());
        return Ok(());
    };
    for line in text.split('\n').map(|line| Zeroizing::new(inert(line))) {
        [side, &line, "\n"].iter().try_for_each(|part| emit(part.as_bytes()))?;
    }
    Ok(())
}
