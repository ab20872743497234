#![doc = include_str!("../README.md")]

mod admin;
mod builder;
mod driver;
mod legacy;
mod migration;
mod store;

#[cfg(test)]
mod tests;

pub use builder::StoreBuilder;
pub use hsm_mirror::{
    Condition, CopyState, DeviceReport, Edit, Error, Event, Found, Listing, MAX_HISTORY, Patch,
    Report, SetChange, SetRefusal, Staleness, Standing, Written,
};
pub use migration::MigrationPlan;
pub use store::Store;
