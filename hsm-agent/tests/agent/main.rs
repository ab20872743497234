//! The agent as a real process, on real PKCS#11 modules.

mod discover;
mod disk;
mod get;
mod modules;
mod owner;
mod pcscd;
mod provision;
mod rig;
mod startup;
