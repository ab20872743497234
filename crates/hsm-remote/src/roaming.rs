//! A device whose agent changes its address.

use std::sync::{PoisonError, RwLock};

use async_trait::async_trait;
use hsm_core::{
    Cursor, DeviceError, DeviceInfo, Fence, HsmClient, Inventory, LegacyObject, Pin, Record,
    RecordKey, Stamp,
};

use crate::RemoteClient;

/// A device behind an agent that moves, as a pod does.
#[derive(Debug)]
pub struct RoamingClient(RwLock<Result<RemoteClient, String>>);

impl RoamingClient {
    /// The agent, or why there is none now.
    pub fn new(agent: Result<RemoteClient, String>) -> Self {
        Self(agent.into())
    }

    /// Sends later calls to this agent, or fails them with this reason.
    pub fn redirect(&self, agent: Result<RemoteClient, String>) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = agent;
    }

    fn agent(&self) -> Result<RemoteClient, DeviceError> {
        self.0
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
            .map_err(DeviceError::Unavailable)
    }
}

#[async_trait]
impl HsmClient for RoamingClient {
    async fn info(&self) -> Result<DeviceInfo, DeviceError> {
        self.agent()?.info().await
    }

    async fn inventory(&self, since: Option<Cursor>) -> Result<Inventory, DeviceError> {
        self.agent()?.inventory(since).await
    }

    async fn read(&self, key: &RecordKey) -> Result<Option<Record>, DeviceError> {
        self.agent()?.read(key).await
    }

    async fn promise(&self, fence: Fence) -> Result<(), DeviceError> {
        self.agent()?.promise(fence).await
    }

    async fn store(&self, fence: Fence, record: Record) -> Result<(), DeviceError> {
        self.agent()?.store(fence, record).await
    }

    async fn store_many(&self, records: Vec<(Fence, Record)>) -> Vec<Result<(), DeviceError>> {
        match self.agent() {
            Ok(agent) => agent.store_many(records).await,
            Err(error) => vec![Err(error); records.len()],
        }
    }

    async fn renew(&self) -> Result<(), DeviceError> {
        self.agent()?.renew().await
    }

    async fn purge(&self, fence: Fence, key: &RecordKey, stamp: Stamp) -> Result<(), DeviceError> {
        self.agent()?.purge(fence, key, stamp).await
    }

    async fn scrub(&self) -> Result<(), DeviceError> {
        self.agent()?.scrub().await
    }

    async fn legacy_objects(&self, name: Option<String>) -> Result<Vec<LegacyObject>, DeviceError> {
        self.agent()?.legacy_objects(name).await
    }

    async fn discard_legacy(&self, name: &str) -> Result<(), DeviceError> {
        self.agent()?.discard_legacy(name).await
    }

    async fn change_pin(&self, old: &Pin, new: &Pin) -> Result<(), DeviceError> {
        self.agent()?.change_pin(old, new).await
    }
}
