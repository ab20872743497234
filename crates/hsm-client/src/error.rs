//! Why a call has failed.

use hyper::StatusCode;

use crate::wire::{Code, Refusal};

/// Any error, as the cause of another.
pub type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a call has failed. It never holds a value or a token.
///
/// A secret may have been changed only after [`Error::Lost`], [`Error::Garbled`] or
/// [`Code::OutcomeUnknown`]. A change of the PIN or of the members that fails says how far it got.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operator has refused.
    #[error("{refusal}")]
    #[non_exhaustive]
    Refused {
        /// The answer's status.
        status: StatusCode,
        /// What it says.
        refusal: Refusal,
    },
    /// The URL is malformed.
    #[error("the URL must look like https://HOST:PORT")]
    Url,
    /// The URL is `http` and not on loopback. See [`crate::ClientBuilder::allow_plain_http`].
    #[error("the URL would send secrets over the network in the clear; use https")]
    PlainHttp,
    /// No authority can be trusted.
    #[error("the authorities hold no certificate in PEM")]
    NoAuthority,
    /// The token, or a revision in a condition, can't go into a header.
    #[error("a token or a revision is not one line of ASCII")]
    Header,
    /// Nothing was sent, as the route without that name is another one.
    #[error("the name of a key or of a device is empty")]
    EmptyName,
    /// The [`Credentials`](crate::Credentials) have failed.
    #[error(transparent)]
    Credentials(Cause),
    /// Nothing was sent, as there is no connection.
    #[error("{0} does not answer")]
    Unreachable(String, #[source] Cause),
    /// Nothing was sent, as the server speaks no TLS or its certificate is refused.
    #[error("TLS has failed")]
    Untrusted(#[source] rustls::Error),
    /// The request may have arrived.
    #[error("the answer was lost, so a change may or may not have been made")]
    Lost(#[source] Cause),
    /// The answer is larger than this many bytes.
    #[error("the answer is past the limit of {} MiB", .0 >> 20)]
    TooLarge(usize),
    /// The parser's own error is dropped, as it may quote a value.
    #[error("the answer, {0}, is not this API's")]
    Garbled(StatusCode),
}

impl Error {
    /// Why the operator has refused, if it has.
    pub fn code(&self) -> Option<&Code> {
        match self {
            Self::Refused { refusal, .. } => Some(&refusal.code),
            _ => None,
        }
    }

    /// Whether the operator has refused for this cause.
    pub fn is(&self, code: Code) -> bool {
        self.code() == Some(&code)
    }
}
