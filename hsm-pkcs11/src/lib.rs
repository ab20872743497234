//! Encrypted, crash-safe hsm-secrets records on a PKCS#11 token.
//!
//! [`Pkcs11Client`] is an [`HsmClient`](hsm_core::HsmClient). One thread owns the token: it reads
//! the token once, answers from memory, and reconnects by itself when the token comes back. Only
//! one client, in one process, may use a token at a time.
//!
//! ```no_run
//! use hsm_core::HsmClient;
//! use hsm_pkcs11::{Pins, Pkcs11Client, Pkcs11Config};
//!
//! # async fn run(pin: hsm_core::Pin) -> Result<(), Box<dyn std::error::Error>> {
//! let mut config = Pkcs11Config::new("/usr/lib/softhsm/libsofthsm2.so", Pins::new(pin));
//! config.selector.label = Some("secrets".into());
//! let device = Pkcs11Client::open(config).await?;
//! println!("{} records", device.inventory(None).await?.entries.len());
//! # Ok(())
//! # }
//! ```

mod attempts;
mod client;
mod config;
mod connection;
mod error;
mod files;
mod lag;
mod module;
mod profile;
mod volume;
mod worker;

#[cfg(test)]
mod tests;

pub use client::Pkcs11Client;
pub use config::{PinSource, Pins, Pkcs11Config, Provision, Selector};
pub use error::OpenError;
pub use module::init::initialize_token;
pub use profile::{Profile, ProfileOverrides, UnknownProfile};
