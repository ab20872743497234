//! TPM 2.0 attestation, with RSA-2048 or P-256 keys and SHA-256.
//!
//! The machine uses an [`Attester`]. The verifier needs no TPM:
//!
//! 1. It decides whether it trusts the [`EndorsementKey`], by its fingerprint or its certificate.
//! 2. It wraps a secret in a [`Credential`]. Only a TPM that holds both that key and the
//!    [`AttestationKey`] can unwrap it.
//! 3. It checks a [`Quote`] over a fresh nonce. That means nothing unless the secret came back.

mod attester;
mod certificate;
mod credential;
mod error;
mod key;
mod marshal;
mod quote;

pub use attester::Attester;
pub use credential::Credential;
pub use error::Error;
pub use key::{AttestationKey, EndorsementKey, KeyKind};
pub use quote::Quote;
