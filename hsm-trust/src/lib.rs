//! Certificates and mutual TLS for hsm-secrets.
//!
//! An [`Authority`] issues an [`Identity`] for each [`Role`]. An agent accepts the operator's
//! identity alone, so that one agent can't read another.

mod authority;
mod identity;
mod verifier;

pub use authority::{Authority, Role};
pub use identity::{Identity, provider};

/// Why a certificate can't be made or used. It never holds a key.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file can't be read.
    #[error("{0:?} can't be read")]
    Read(std::path::PathBuf, #[source] std::io::Error),
    /// The named part holds no PEM block of its kind.
    #[error("the {0} is not in PEM form; give a file with a -----BEGIN line of that kind")]
    NotPem(&'static str),
    /// The parts are well formed, but don't work or don't belong together.
    #[error("the certificate, its key and its authority can't be used for TLS")]
    Unusable(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// A key or a certificate can't be made.
    #[error("a certificate can't be issued")]
    Issue(#[source] Box<dyn std::error::Error + Send + Sync>),
}
