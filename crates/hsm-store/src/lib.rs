#![doc = include_str!("../README.md")]

mod admin;
mod annex;
mod binding;
mod builder;
mod calls;
mod driver;
mod health;
mod legacy;
mod migration;
mod pin;
mod restore;
mod store;
mod trash;

#[cfg(test)]
mod tests;

pub use binding::Binding;
pub use builder::StoreBuilder;
pub use health::{Absence, Health, State};
pub use hsm_mirror::{
    Advice, Backlog, Condition, CopyState, DeviceReport, Edit, Error, Event, Found, Listing,
    MAX_HISTORY, MAX_TRASH_SECONDS, Member, Patch, Report, SetChange, SetRefusal, Staleness,
    Standing, Written,
};
pub use migration::{MigrationDevice, MigrationPlan};
pub use pin::{PinError, PinPlan, PinRecord, PinRotation, RecordError};
pub use store::Store;
