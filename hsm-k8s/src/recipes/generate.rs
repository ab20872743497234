//! Random values.

use hsm_core::SecretValue;

use crate::GeneratedKey;

impl GeneratedKey {
    /// What is wrong, if anything, with the way out.
    pub(crate) fn check(&self) -> Result<(), String> {
        todo!()
    }

    /// The keys that it makes: `key`, and then that of a public half, if it has one.
    pub(crate) fn names(&self) -> Vec<String> {
        todo!()
    }

    /// A new value for each of its names. It may take seconds.
    pub(crate) fn make(&self) -> Result<Vec<(String, SecretValue)>, String> {
        todo!()
    }
}
