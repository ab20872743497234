#![doc = include_str!("../README.md")]

mod attempts;
mod client;
mod config;
mod connection;
mod error;
mod files;
mod lag;
mod module;
mod profile;
mod suspects;
mod turn;
mod volume;
mod worker;

#[cfg(test)]
mod tests;

pub use client::Pkcs11Client;
pub use config::{PinSource, Pins, Pkcs11Config, Provision, Selector};
pub use error::OpenError;
pub use module::init::initialize_token;
pub use profile::{Profile, ProfileOverrides, UnknownProfile};
