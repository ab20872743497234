//! The agent as a real process, on real PKCS#11 modules.

mod discover;
mod modules;
mod pcscd;
mod provision;
mod rig;
mod startup;
