//! The agent as a real process, on real PKCS#11 modules.

mod modules;
mod rig;
mod startup;
