//! What administrators have said about machines.

use std::{collections::BTreeMap, time::SystemTime};

use async_trait::async_trait;
use hsm_core::access::PathPattern;

use crate::Refusal;

/// Values of the SHA-256 bank, by their index.
pub type Pcrs = BTreeMap<u8, [u8; 32]>;

/// The record of one machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Machine {
    /// Names this state of the record.
    pub record: String,
    /// Whether an administrator has approved it.
    pub approved: bool,
    /// Whether one has taken that back.
    pub revoked: bool,
    /// Which TPM it has.
    pub key: Option<KeyRule>,
    /// It must show every value of one of these.
    pub measurements: Vec<Pcrs>,
    /// The secrets that it may fetch.
    pub paths: Vec<PathPattern>,
    /// Its one-time code's SHA-256 in hex, and when that ends.
    pub code: Option<(String, SystemTime)>,
}

/// How a TPM is recognised.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyRule {
    /// By the fingerprint of its endorsement key.
    Fingerprint(String),
    /// By the certificate in it.
    Certified {
        /// The maker's authorities, as PEM.
        maker: String,
        /// The certificate's serial number, in hex.
        serial: String,
    },
}

/// A machine that is not known, but has proven that it has this TPM and these measurements.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Applicant {
    /// The name that it asks for.
    pub name: String,
    /// Of its endorsement key.
    pub fingerprint: String,
    /// What it has shown.
    pub pcrs: Pcrs,
    /// Its IP address, or nothing.
    pub address: String,
}

/// Where the records are. It must answer as they are now: a revocation counts at once.
#[async_trait]
pub trait Registry: Send + Sync {
    /// The record of this name.
    async fn machine(&self, name: &str) -> Result<Option<Machine>, Refusal>;

    /// Shows an unknown machine to the administrators, if there is room. It approves nothing.
    async fn apply(&self, applicant: &Applicant) -> Result<(), Refusal>;

    /// Notes what a machine with the right key has shown, when that was not accepted.
    async fn note_measurements(&self, name: &str, pcrs: &Pcrs);
}

impl Machine {
    pub(crate) fn check_standing(&self, name: &str) -> Result<(), Refusal> {
        if self.revoked {
            return Err(Refusal::Denied(format!("the machine {name} is revoked")));
        }
        self.approved.then_some(()).ok_or_else(|| awaits_approval(name))
    }
}

pub(crate) fn awaits_approval(name: &str) -> Refusal {
    Refusal::Pending(format!(
        "an administrator must compare its fingerprint, and run `kubectl hsm machine approve {name}`"
    ))
}
