//! The plan's decisions, with no cluster and no devices.

mod deletion;
mod origin;
mod world;
