#![doc = include_str!("../README.md")]

mod admin;
mod annex;
mod binding;
mod builder;
mod calls;
mod driver;
mod legacy;
mod migration;
mod pin;
mod restore;
mod store;

#[cfg(test)]
mod tests;

pub use binding::Binding;
pub use builder::StoreBuilder;
pub use hsm_mirror::{
    Advice, Backlog, Condition, CopyState, DeviceReport, Edit, Error, Event, Found, Listing,
    MAX_HISTORY, Member, Patch, Report, SetChange, SetRefusal, Staleness, Standing, Written,
};
pub use migration::{MigrationDevice, MigrationPlan};
pub use pin::{PinError, PinPlan, PinRecord, PinRotation, RecordError};
pub use store::Store;
