//! One device: what it offers, and the rules that it keeps.

pub(crate) mod blindspots;
pub(crate) mod capacity;
pub(crate) mod client;
pub(crate) mod error;
pub(crate) mod inventory;
pub(crate) mod ledger;
pub(crate) mod legacy;
pub(crate) mod memory;
pub(crate) mod wear;
