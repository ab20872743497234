//! The vocabulary of hsm-secrets, and [`HsmClient`], the trait for one device.
//!
//! A [`Secret`] lives at a [`SecretPath`]. A device holds it as a [`Record`], and a [`Stamp`]
//! orders the copies that different devices hold. To use many devices as one store, see the
//! `hsm-store` crate. To write a backend, wrap a [`Ledger`] around your storage, as
//! [`MemoryClient`] does, and run the suite in the `conformance` module against it.
//!
//! ```
//! use hsm_core::{Secret, SecretPath};
//!
//! let path: SecretPath = "prod/db".parse()?;
//! let secret = Secret::new([("password", "correct horse")])?;
//! assert_eq!(secret.get("password").map(|value| value.expose()), Some(&b"correct horse"[..]));
//! assert!(!format!("{path} {secret:?}").contains("horse"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod access;
#[cfg(any(test, feature = "conformance"))]
pub mod conformance;
mod device;
mod id;
pub mod limits;
mod name;
mod path;
mod pin;
mod record;
mod secret;

#[cfg(feature = "mock")]
pub use device::client::MockHsmClient;
pub use device::{
    blindspots::{Blindspots, Tag, Tagger},
    capacity::Capacity,
    client::{DeviceInfo, Fence, HsmClient, KeyProtection},
    error::DeviceError,
    inventory::{Cursor, DeviceState, Entry, Inventory},
    ledger::Ledger,
    legacy::LegacyObject,
    memory::MemoryClient,
};
pub use id::{DeviceId, InvalidId, SessionId, SetId, random_bytes};
pub use name::is_dns_name;
pub use path::{InvalidPath, SecretPath};
pub use pin::Pin;
pub use record::{
    Record, RecordKey, Versioned,
    codec::DecodeError,
    set::{Group, Policy, SetConfig},
    stamp::{Epoch, InvalidRevision, Revision, Stamp},
};
pub use secret::{InvalidSecret, Metadata, Secret, SecretValue};
