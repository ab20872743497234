//! What orders owners, copies and revisions.

use std::{fmt, str::FromStr};

/// One owner's term. Devices accept changes only under the highest epoch that they have promised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Epoch {
    /// Above every number that the owner saw, and at least the Unix time in milliseconds.
    pub number: u64,
    /// Random, so that two owners never share an epoch.
    pub owner: u64,
}

/// Orders the copies of a record. No two different records share a stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stamp {
    /// The term in which the copy was written.
    pub epoch: Epoch,
    /// Rises with each write of that term.
    pub counter: u64,
}

/// Names one content of a path. It survives a new stamp, and never repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revision(pub(crate) Stamp);

/// Text that is not a [`Revision`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a revision; give one exactly as a read or a write returned it")]
#[non_exhaustive]
pub struct InvalidRevision;

impl Stamp {
    /// The length of [`Stamp::to_bytes`].
    pub const BYTES: usize = 24;

    /// The epoch's number, its owner and the counter, each big-endian.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let words = [self.epoch.number, self.epoch.owner, self.counter].map(u64::to_be_bytes);
        std::array::from_fn(|index| words[index / 8][index % 8])
    }

    /// The inverse of [`Stamp::to_bytes`]; `None` for any other length.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&[number, owner, counter], []) = bytes.as_chunks() else { return None };
        let [number, owner, counter] = [number, owner, counter].map(u64::from_be_bytes);
        Some(Self { epoch: Epoch { number, owner }, counter })
    }
}

impl From<Stamp> for Revision {
    /// The revision of content that is first written with this stamp.
    fn from(stamp: Stamp) -> Self {
        Self(stamp)
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Stamp { epoch, counter } = self.0;
        write!(f, "{:x}-{:x}-{counter:x}", epoch.number, epoch.owner)
    }
}

impl FromStr for Revision {
    type Err = InvalidRevision;

    fn from_str(text: &str) -> Result<Self, InvalidRevision> {
        let mut words = text.split('-').map(|word| u64::from_str_radix(word, 16).ok());
        let mut word = || words.next().flatten().ok_or(InvalidRevision);
        let epoch = Epoch { number: word()?, owner: word()? };
        let revision = Self(Stamp { epoch, counter: word()? });
        (revision.to_string() == text).then_some(revision).ok_or(InvalidRevision)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revision_has_one_spelling() {
        let revision = Revision(Stamp { epoch: Epoch { number: 255, owner: 0 }, counter: 16 });
        assert_eq!("ff-0-10".parse(), Ok(revision));
        for text in ["", "ff-0", "ff-0-10-", "FF-0-10", "ff-00-10", "+ff-0-10", " ff-0-10"] {
            assert_eq!(text.parse::<Revision>(), Err(InvalidRevision), "{text}");
        }
    }
}
