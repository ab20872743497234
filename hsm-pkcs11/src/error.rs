//! Why a token does not open.

use std::path::PathBuf;

use hsm_core::DeviceError;

use crate::{Selector, module::Fault};

/// Why a token does not open. It never holds a PIN.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The module is missing, or is no PKCS#11 module.
    #[error(
        "the PKCS#11 module {path:?} can't be loaded ({cause}); check its path and its configuration"
    )]
    #[non_exhaustive]
    Module {
        /// The module.
        path: PathBuf,
        /// What the loader or the module said.
        cause: String,
    },
    /// No token matches.
    #[error("no token matches [{selector}]; plug it in, initialise it, or pick one that is ready: {}", list(.present))]
    #[non_exhaustive]
    NoToken {
        /// What was asked for.
        selector: Selector,
        /// The tokens that are there.
        present: Vec<Selector>,
    },
    /// More than one token matches.
    #[error("several tokens match; pick one by its serial or slot: {}", list(.0))]
    SeveralTokens(Vec<Selector>),
    /// The token has no user PIN.
    #[error("the token has no user PIN yet; initialise it first, as that is never done unasked")]
    NotInitialized,
    /// No token is waiting to be initialised.
    #[error("every token of this module is initialised already, and none is ever erased")]
    NothingToInitialize,
    /// A token has the label that a new one was to get.
    #[error("a token with the label {0:?} exists already; use it, or choose another label")]
    LabelTaken(String),
    /// A blank token was to be initialised and was not, for the reason given.
    #[error("the blank token is not initialised: {0}")]
    Provision(String),
    /// Another client in this process has the token.
    #[error("the token is already open in this process; share that client instead")]
    InUse,
    /// The PIN source failed, for the reason given.
    #[error("{0}")]
    PinSource(String),
    /// The PIN can't be the token's, and was not tried.
    #[error(
        "the PIN was not tried, because this token's PINs have {min} to {max} bytes; correct it"
    )]
    #[non_exhaustive]
    PinLength {
        /// The shortest.
        min: usize,
        /// The longest.
        max: usize,
    },
    /// The token has refused the PIN, now or earlier.
    #[error("wrong PIN: the token has refused it, and it is not tried again; correct the PIN")]
    WrongPin,
    /// A try is spent, and the PIN was changed so lately that the source may still give an old one.
    #[error(
        "the PIN was changed just before this start and its files may lag, so no second try is \
         spent; wait until 3 minutes after the change"
    )]
    PinJustChanged,
    /// One more wrong PIN would lock the token.
    #[error(
        "the token has one PIN try left, which is never spent unasked; log in once by hand with \
         the right PIN (pkcs11-tool --login --list-objects)"
    )]
    FinalTry,
    /// Too many wrong PINs were tried.
    #[error("the token is locked after too many wrong PINs; unblock it with its SO PIN")]
    Locked,
    /// The record of attempts can't be kept, so no PIN is tried.
    #[error(
        "the record of PIN attempts {path:?} can't be kept ({cause}), so no PIN is tried; mend or remove it"
    )]
    #[non_exhaustive]
    Attempts {
        /// The file.
        path: PathBuf,
        /// What went wrong.
        cause: String,
    },
    /// A later release has written to the token.
    #[error("the token was written by a later release; upgrade")]
    LaterFormat,
    /// The token or its module failed, for the reason given.
    #[error("the token failed: {0}")]
    Token(String),
}

fn list(tokens: &[Selector]) -> String {
    let tokens: Vec<_> = tokens.iter().map(|token| format!("[{token}]")).collect();
    if tokens.is_empty() { "none".into() } else { tokens.join(" ") }
}

impl OpenError {
    pub(crate) fn for_callers(&self) -> DeviceError {
        match self {
            Self::PinLength { .. } | Self::WrongPin | Self::FinalTry | Self::Locked => {
                DeviceError::LoginRefused(self.to_string())
            }
            _ => DeviceError::Unavailable(self.to_string()),
        }
    }
}

impl From<Fault> for OpenError {
    fn from(fault: Fault) -> Self {
        Self::Token(fault.to_string())
    }
}
