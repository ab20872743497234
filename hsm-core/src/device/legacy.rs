//! Objects in the layout of the Go operator. The `hsm-legacy` crate makes secrets of them.

use crate::SecretValue;

/// One data object on a token that the Go operator has written to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LegacyObject {
    /// The secret's name, and then usually a slash and the key.
    pub label: String,
    /// `None` if it can't be read.
    pub value: Option<SecretValue>,
    /// Whether other software made it. It is then read, but never destroyed.
    pub foreign: bool,
}

impl LegacyObject {
    /// How many objects a device with a limit allows beyond it while it holds such objects: what
    /// is left below the 128 at which OpenSC begins to hide some.
    pub const SPARE_OBJECTS: u64 = 7;

    /// The secret's name, and the rest of the label after the first slash.
    pub fn split_label(&self) -> (&str, Option<&str>) {
        self.label.split_once('/').map_or((&self.label, None), |(name, rest)| (name, Some(rest)))
    }

    /// Whether a migration destroys it.
    pub fn is_disposable(&self) -> bool {
        !self.foreign && self.value.is_some()
    }
}
