#![doc = include_str!("../README.md")]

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
