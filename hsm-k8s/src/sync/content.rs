//! What a resource's inputs add up to. It does no I/O.

use std::{collections::BTreeMap, sync::Arc};

use hsm_core::{Revision, SecretPath, SecretValue, SetConfig, Versioned, limits::SECRET_BYTES};
use hsm_store::Found;

use super::{desired, spec::Input};
use crate::{HSMSecret, names::is_secret_key, recipes::template};

/// What the Secret should hold.
#[derive(Clone, Debug)]
pub(super) struct Content {
    pub(super) data: BTreeMap<String, SecretValue>,
    /// The first input, whose labels and description the Secret gets.
    pub(super) path: SecretPath,
    pub(super) first: Option<Arc<Versioned>>,
    /// One for each input; `None` where an optional one is absent.
    pub(super) revisions: Vec<Option<Revision>>,
    pub(super) stale: bool,
    pub(super) set: Option<Arc<SetConfig>>,
}

/// Why there is nothing to deliver.
#[derive(Debug)]
pub(super) enum Lack {
    /// `in_a_set` is false for blank devices, which may only be the wrong ones.
    Absent {
        path: SecretPath,
        in_a_set: bool,
    },
    Unfit(String),
}

/// Merges what was read for each input. There is at least one.
pub(super) fn merge(inputs: &[Input], found: &[Found]) -> Result<Content, Lack> {
    let none_is_there = found.iter().all(|it| it.secret.is_none());
    let mut data = BTreeMap::new();
    for (Input { path, optional, keys }, found) in inputs.iter().zip(found) {
        let stored = match &found.secret {
            Some(stored) => &stored.secret,
            None if *optional && !none_is_there => continue,
            None => return Err(Lack::Absent { path: path.clone(), in_a_set: found.set.is_some() }),
        };
        if keys.is_empty() {
            data.extend(stored.iter().map(|(key, value)| (key.into(), value.clone())));
        }
        for choice in *keys {
            let missing = || {
                Lack::Unfit(format!(
                    "{path} has no key {:?}; store it, or drop it from keys",
                    choice.key
                ))
            };
            data.insert(
                choice.new_name().into(),
                stored.get(&choice.key).ok_or_else(missing)?.clone(),
            );
        }
    }
    Ok(Content {
        data,
        path: inputs[0].path.clone(),
        first: found[0].secret.clone(),
        revisions: found.iter().map(|it| Some(it.secret.as_ref()?.revision)).collect(),
        stale: found.iter().any(|it| it.stale),
        set: found[0].set.clone(),
    })
}

impl Content {
    pub(super) fn with_templates(mut self, resource: &HSMSecret) -> Result<Self, String> {
        // The same each time, or a salted hash would be a change at every look.
        let salt = self
            .set
            .as_ref()
            .map_or([0; 32], |set| set.keyed_checksum(&self.path, [("", &b"salt"[..])]));
        let made = template::render(&resource.spec.templates, &self.data, &salt)?;
        if resource.spec.templates_only {
            self.data.clear();
        }
        self.data.extend(made);
        Ok(self)
    }

    /// Whether a Secret of the resource's type can hold it.
    pub(super) fn check(&self, resource: &HSMSecret) -> Result<(), String> {
        if let Some(key) = self.data.keys().find(|key| !is_secret_key(key)) {
            return Err(format!(
                "a Secret can't have the key {key:?}; rename it, with only letters, digits, '-', '_' and '.'"
            ));
        }
        if self.data.values().map(|value| value.expose().len()).sum::<usize>() > SECRET_BYTES {
            return Err(
                "the values are past the 1 MiB of a Secret; choose fewer keys, or split it".into(),
            );
        }
        let type_ = desired::secret_type(resource);
        let mut needed = required_keys(type_).iter().filter(|_| !resource.spec.target.merge);
        match needed.find(|any_of| !any_of.iter().any(|key| self.data.contains_key(*key))) {
            Some(any_of) => Err(format!(
                "a Secret of the type {type_} needs the key {}; store it, or rename another to it",
                any_of.join(" or ")
            )),
            None => Ok(()),
        }
    }

    pub(super) fn checksum(&self) -> Option<String> {
        self.checksum_of(self.data.iter().map(|(key, value)| (key.as_str(), value.expose())))
    }

    /// The Go operator's layout has no key to make one with.
    pub(super) fn checksum_of<'a>(
        &self,
        pairs: impl IntoIterator<Item = (&'a str, &'a [u8])>,
    ) -> Option<String> {
        Some(format!(
            "sha256:{}",
            hex::encode(self.set.as_ref()?.keyed_checksum(&self.path, pairs))
        ))
    }
}

fn required_keys(type_: &str) -> &'static [&'static [&'static str]] {
    match type_ {
        "kubernetes.io/tls" => &[&["tls.crt"], &["tls.key"]],
        "kubernetes.io/basic-auth" => &[&["username", "password"]],
        "kubernetes.io/ssh-auth" => &[&["ssh-privatekey"]],
        "kubernetes.io/dockercfg" => &[&[".dockercfg"]],
        "kubernetes.io/dockerconfigjson" => &[&[".dockerconfigjson"]],
        "bootstrap.kubernetes.io/token" => &[&["token-id"], &["token-secret"]],
        _ => &[],
    }
}
