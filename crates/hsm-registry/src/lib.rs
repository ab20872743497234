#![doc = include_str!("../README.md")]

mod clouds;
mod issuer;
mod stored;

use std::time::Duration;

use async_trait::async_trait;
use hsm_core::SecretValue;
use jiff::Timestamp;

pub use self::{clouds::*, issuer::*, stored::Stored};

/// Where a credential comes from.
#[async_trait]
pub trait Source: Send + Sync {
    /// Gets one. Lifetimes count from `now`.
    async fn fetch(&self, now: Timestamp) -> Result<Credential, Error>;
}

/// What a registry takes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Credential {
    /// The user.
    pub username: String,
    /// The password, which is text.
    pub password: SecretValue,
    /// When it ends, if it does.
    pub expires: Option<Timestamp>,
}

/// Why there is no credential. It never holds a token, and is the same for the same trouble.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting or an input can't be used, for the reason given.
    #[error("{0}")]
    Invalid(String),
    /// A service has said no, as the text says.
    #[error("{0}")]
    Refused(String),
    /// A service can't be reached, is busy, or gave an answer that can't be read.
    #[error("{cause}")]
    #[non_exhaustive]
    Unavailable {
        /// Which, and how.
        cause: String,
        /// How long it has asked to be left alone.
        retry_after: Option<Duration>,
    },
}

impl Credential {
    /// A credential with these parts.
    pub fn new(
        username: impl Into<String>,
        password: impl Into<SecretValue>,
        expires: Option<Timestamp>,
    ) -> Self {
        Self { username: username.into(), password: password.into(), expires }
    }
}

impl Error {
    /// [`Error::Unavailable`].
    pub fn unavailable(cause: impl Into<String>, retry_after: Option<Duration>) -> Self {
        Self::Unavailable { cause: cause.into(), retry_after }
    }
}
