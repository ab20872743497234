#![doc = include_str!("../README.md")]

#[cfg(feature = "client")]
pub mod client;
pub mod wire;

#[cfg(feature = "server")]
mod authorizer;
#[cfg(feature = "server")]
mod code;
#[cfg(feature = "server")]
mod endpoint;
#[cfg(feature = "server")]
mod registry;
#[cfg(feature = "server")]
mod tpm;

#[cfg(feature = "server")]
pub use self::{
    authorizer::{Admission, Authorizer, Claim, Grants},
    code::CodeAuthorizer,
    endpoint::{Endpoint, Meter},
    registry::{Applicant, KeyRule, Machine, Pcrs, Registry},
    tpm::TpmAuthorizer,
};

/// Why a machine does not get what it asks for. The text is logged, and told to the machine.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// Final: asking again will not help.
    #[error("denied: {0}")]
    Denied(String),
    /// Denied until an administrator approves the machine.
    #[error("not approved: {0}")]
    Pending(String),
    /// Nothing is decided, and it may be asked again.
    #[error("unavailable: {0}")]
    Unavailable(String),
}

impl Refusal {
    /// Its word in an answer, a log and a metric.
    pub fn outcome(&self) -> &'static str {
        match self {
            Self::Denied(_) => "denied",
            Self::Pending(_) => "pending",
            Self::Unavailable(_) => "unavailable",
        }
    }

    /// The reason alone.
    pub fn reason(&self) -> &str {
        match self {
            Self::Denied(reason) | Self::Pending(reason) | Self::Unavailable(reason) => reason,
        }
    }
}
