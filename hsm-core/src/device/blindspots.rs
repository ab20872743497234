//! The records that a device may hold but can't read.

use std::collections::BTreeSet;

use ring::hmac;

use crate::{RecordKey, SecretValue};

/// The keyed hash that stands for a record's key in a token's labels.
pub type Tag = [u8; 10];

/// Turns record keys into the [`Tag`]s of one device.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tagger(SecretValue);

impl Tagger {
    /// A tagger with this secret key.
    pub fn new(key: SecretValue) -> Self {
        Self(key)
    }

    /// The secret key.
    pub fn key(&self) -> &SecretValue {
        &self.0
    }

    /// The tag of a record key.
    pub fn tag(&self, key: &RecordKey) -> Tag {
        let mac_key = hmac::Key::new(hmac::HMAC_SHA256, self.0.expose());
        let mac = hmac::sign(&mac_key, key.as_str().as_bytes());
        std::array::from_fn(|index| mac.as_ref()[index])
    }
}

/// The keys for which "not in the inventory" does not prove "not on the device".
///
/// A corrupt record no longer tells its path; only the tag in its label is left. So the device
/// hands over its tagger, and one broken record casts doubt on one path instead of on all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Blindspots {
    /// The inventory is complete.
    #[default]
    None,
    /// The records with these tags can't be read.
    Tags(Tagger, BTreeSet<Tag>),
    /// Any record may be out of sight.
    All,
}

/// Where a device's [`Blindspots`] come from, which decides what can lift them.
///
/// The set lifts them with a purge of [`RecordKey::Unreadable`], once the device has again every
/// record that it may have lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Doubt {
    /// There are none, or the device can't lift them.
    #[default]
    Lasting,
    /// The device has lost a record, or may have. Enough sound members can vouch for it, and
    /// otherwise the user must accept the loss.
    Damage,
    /// The device has ghosts from a release that took no note of them. They were never counted as
    /// a loss, so all members together can vouch for it, however many have such ghosts.
    Inherited,
}

impl Blindspots {
    /// Whether the device may hold a record under this key without listing it.
    pub fn covers(&self, key: &RecordKey) -> bool {
        match self {
            Self::None => false,
            Self::Tags(tagger, tags) => tags.contains(&tagger.tag(key)),
            Self::All => true,
        }
    }

    /// Whether every unreadable record belongs to one of these keys, so that none is nameless.
    pub fn lie_within<'a>(&self, keys: impl IntoIterator<Item = &'a RecordKey>) -> bool {
        match self {
            Self::None => true,
            Self::Tags(tagger, tags) => {
                tags.is_subset(&keys.into_iter().map(|key| tagger.tag(key)).collect())
            }
            Self::All => false,
        }
    }

    /// Notes that the record under this key has been replaced by a readable one.
    pub fn clear(&mut self, key: &RecordKey) {
        if let Self::Tags(tagger, tags) = self {
            tags.remove(&tagger.tag(key));
            if tags.is_empty() {
                *self = Self::None;
            }
        }
    }
}
