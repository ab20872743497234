#![doc = include_str!("../README.md")]

mod copy;

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use hsm_core::{LegacyObject, Secret, SecretPath, Versioned};

use crate::copy::DeviceCopy;

/// What the devices hold under one name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Resolved {
    /// The name, as it is on the tokens.
    pub name: String,
    /// What it comes to.
    pub outcome: Outcome,
    /// The devices that hold just that.
    pub copies: usize,
    /// What a person should know: disagreements and oddities. They name keys, and never values.
    pub notes: Vec<String>,
    /// For each device: whether its own copy is a live secret.
    pub live_on: Vec<bool>,
    /// For each device: the objects that a migration destroys.
    pub disposable_on: Vec<u64>,
}

/// What a name comes to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// A secret.
    Live(SecretPath, Arc<Versioned>),
    /// It is deleted, or has no keys.
    Absent,
    /// It has keys, but can't be a secret here, for the reason given.
    Unfit(String),
}

/// Each name on any of the devices, which are given with their names, in byte order.
pub fn resolve(devices: &[(String, Vec<LegacyObject>)]) -> Vec<Resolved> {
    let mut names = BTreeMap::<&str, Vec<Vec<&LegacyObject>>>::new();
    for (at, (_, objects)) in devices.iter().enumerate() {
        for object in objects {
            let holders = names
                .entry(object.split_label().0)
                .or_insert_with(|| vec![Vec::new(); devices.len()]);
            holders[at].push(object);
        }
    }
    names.into_iter().map(|(name, holders)| resolve_name(name, devices, &holders)).collect()
}

fn resolve_name(
    name: &str,
    devices: &[(String, Vec<LegacyObject>)],
    holders: &[Vec<&LegacyObject>],
) -> Resolved {
    let parsed: Vec<_> = holders.iter().map(|objects| DeviceCopy::parse(objects)).collect();
    let copies: Vec<_> = parsed
        .iter()
        .zip(devices)
        .filter_map(|(copy, (device, _))| Some((device, copy.as_ref()?)))
        .collect();
    let disposable = |objects: &Vec<&LegacyObject>| {
        objects.iter().filter(|it| it.is_disposable()).count() as u64
    };
    let mut resolved = Resolved {
        name: name.into(),
        outcome: Outcome::Absent,
        copies: 0,
        notes: Vec::new(),
        live_on: parsed
            .iter()
            .map(|copy| copy.as_ref().is_some_and(|copy| !copy.data.is_empty()))
            .collect(),
        disposable_on: holders.iter().map(disposable).collect(),
    };
    let Some(winner) = choose(&copies, devices.len()) else { return resolved };
    let (agreeing, differing): (Vec<_>, Vec<_>) =
        copies.iter().partition(|(_, copy)| copy.data == winner.data);
    resolved.copies = agreeing.len();
    resolved.notes.clone_from(&winner.notes);
    resolved.notes.extend(differing.iter().map(|(device, copy): &(&String, &DeviceCopy)| {
        format!("device {device} has {}, which loses to {}", copy.describe(), winner.describe())
    }));
    if winner.data.is_empty() {
        return resolved;
    }
    // A copy that the Go mirror made has lost the user's metadata.
    let best = agreeing
        .iter()
        .map(|(_, copy)| *copy)
        .max_by_key(|it| (it.has_metadata, !it.mirrored, it.version, it.written_at_ms));
    let DeviceCopy { data, metadata, version, written_at_ms, .. } = best.unwrap_or(winner).clone();
    resolved.outcome = match (SecretPath::from_stored(name), Secret::from_stored(data, metadata)) {
        (Ok(path), Ok(secret)) => {
            Outcome::Live(path, Versioned::imported(secret, version, written_at_ms).into())
        }
        (Err(invalid), _) => Outcome::Unfit(invalid.to_string()),
        (_, Err(_)) => Outcome::Unfit("it is past the 2 MiB of a record".into()),
    };
    resolved
}

/// The content that most devices hold; else the highest version; else the newest time.
fn choose<'a>(copies: &[(&String, &'a DeviceCopy)], devices: usize) -> Option<&'a DeviceCopy> {
    let holders =
        |copy: &DeviceCopy| copies.iter().filter(|(_, other)| other.data == copy.data).count();
    if let Some((_, common)) = copies.iter().find(|(_, copy)| holders(copy) * 2 > devices) {
        return Some(common);
    }
    let live = copies.iter().filter(|(_, copy)| !copy.data.is_empty());
    let live = live.max_by_key(|(device, it)| {
        (it.has_metadata, it.version, it.written_at_ms, Reverse(*device))
    });
    let tombstone =
        copies.iter().filter(|(_, copy)| copy.deleted).max_by_key(|(_, copy)| copy.written_at_ms);
    // A tombstone has no version, so time decides. Within one second, the secret is kept.
    match (live, tombstone) {
        (Some((_, live)), Some((_, tombstone))) if tombstone.written_at_ms > live.written_at_ms => {
            Some(tombstone)
        }
        _ => live.or(copies.first()).map(|(_, copy)| *copy),
    }
}

#[cfg(test)]
mod tests;
