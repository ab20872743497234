//! Many hardware security modules as one secret store.
//!
//! A [`Store`] mirrors each secret across its devices, which can be any mix of
//! [`HsmClient`](hsm_core::HsmClient) backends. An acknowledged write survives the loss of any
//! minority of them, and an absence is reported only when it is proven.
//!
//! ```
//! use std::sync::Arc;
//!
//! use hsm_core::{MemoryClient, Secret};
//! use hsm_store::Store;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut builder = Store::builder();
//! for name in ["a", "b", "c"] {
//!     builder = builder.device(name, Arc::new(MemoryClient::new()));
//! }
//! let store = builder.start().await;
//!
//! let path = "prod/db".parse()?;
//! store.put(&path, Secret::new([("password", "correct horse")])?).await?;
//! let found = store.get(&path).await?.secret.ok_or("absent")?;
//! assert_eq!(found.version, 1);
//! # Ok(())
//! # }
//! ```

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
