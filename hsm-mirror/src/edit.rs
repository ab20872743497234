//! What a write makes of a path's content.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use hsm_core::{Metadata, Revision, Secret, SecretValue, Versioned};

use crate::Error;

/// A change to one path. It happens whole or not at all.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Edit {
    /// Replace all keys and metadata.
    Put(Secret),
    /// As `Put`, but keep the time and the version that the content had elsewhere. The version is
    /// raised if the path has counted further.
    Import(Arc<Versioned>),
    /// Change some keys and keep the rest. It creates the secret if there is none.
    Patch(Patch),
    /// Remove one key, which must exist and not be the last.
    DeleteKey(String),
    /// Write the content of an earlier revision again.
    Rollback(Revision),
    /// Delete the secret and its history. An absent one is no error.
    Delete,
}

/// Keys to set and to remove.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Patch {
    set: BTreeMap<String, SecretValue>,
    remove: BTreeSet<String>,
    metadata: Option<Metadata>,
}

/// What must be true of a path for a write to go ahead.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Condition {
    /// Nothing.
    #[default]
    Always,
    /// It holds no secret.
    Absent,
    /// It holds a secret.
    Present,
    /// It holds this revision.
    Revision(Revision),
}

impl Patch {
    /// Sets a key.
    pub fn set(mut self, key: impl Into<String>, value: impl Into<SecretValue>) -> Self {
        self.set.insert(key.into(), value.into());
        self
    }

    /// Removes a key, if it is there.
    pub fn remove(mut self, key: impl Into<String>) -> Self {
        let key = key.into();
        self.set.remove(&key);
        self.remove.insert(key);
        self
    }

    /// Replaces the metadata.
    pub fn metadata(self, metadata: Metadata) -> Self {
        Self { metadata: Some(metadata), ..self }
    }

    fn apply(&self, current: Option<&Secret>) -> Result<Secret, Error> {
        let kept = current.into_iter().flat_map(Secret::iter);
        let kept =
            kept.filter(|(key, _)| !self.remove.contains(*key) && !self.set.contains_key(*key));
        let pairs = kept.chain(self.set.iter().map(|(key, value)| (key.as_str(), value)));
        let secret = Secret::new(pairs.map(|(key, value)| (key, value.clone())))?;
        let metadata = self.metadata.as_ref().or(current.map(Secret::metadata));
        Ok(secret.with_metadata(metadata.cloned().unwrap_or_default())?)
    }
}

impl Condition {
    fn check(&self, current: Option<Revision>) -> Result<(), Error> {
        let holds = match self {
            Self::Always => true,
            Self::Absent => current.is_none(),
            Self::Present => current.is_some(),
            Self::Revision(revision) => current == Some(*revision),
        };
        holds.then_some(()).ok_or(Error::ConditionFailed { current })
    }
}

impl Edit {
    /// The content of a path after the edit.
    pub(crate) fn apply(
        &self,
        condition: &Condition,
        current: Option<&Versioned>,
    ) -> Result<Option<Secret>, Error> {
        condition.check(current.map(|current| current.revision))?;
        let secret = match self {
            Self::Delete => return Ok(None),
            Self::Put(secret) => secret.clone(),
            Self::Import(old) => old.secret.clone(),
            Self::Patch(patch) => patch.apply(current.map(|current| &current.secret))?,
            Self::DeleteKey(key) => {
                let secret = &current.ok_or(Error::NotFound)?.secret;
                secret.get(key).ok_or_else(|| Error::KeyNotFound(key.clone()))?;
                Patch::default().remove(key).apply(Some(secret))?
            }
            Self::Rollback(revision) => {
                let current = current.ok_or(Error::NotFound)?;
                let mut kept = std::iter::once(current).chain(&current.history);
                let wanted = kept.find(|kept| kept.revision == *revision);
                wanted.ok_or(Error::RevisionNotFound)?.secret.clone()
            }
        };
        Ok(Some(secret))
    }

    /// Whether the outcome is the same whatever the path holds.
    pub(crate) fn is_blind(&self, condition: &Condition) -> bool {
        matches!(self, Self::Put(_) | Self::Import(_) | Self::Delete)
            && *condition == Condition::Always
    }
}
