//! What the API shows of the cluster.

mod machines;
mod rotation;
mod uses;
mod writers;

use std::{fmt::Debug, time::Duration};

use async_trait::async_trait;
use hsm_core::{
    Secret, SecretPath, SecretValue,
    overview::{Machine, Overview, OverviewError, Use},
};
use kube::{Api, Client, api::ListParams};
use serde::de::DeserializeOwned;

use crate::{SyncOptions, runtime::error::describe};

const PAGE: u32 = 500;
const PATIENCE: Duration = Duration::from_secs(20);

/// An [`Overview`] that asks Kubernetes each time, so that every replica may have one.
pub struct ClusterOverview {
    client: Client,
    options: SyncOptions,
}

impl ClusterOverview {
    /// Shows the resources that an operator with these options handles.
    pub fn new(client: Client, options: SyncOptions) -> Self {
        Self { client, options }
    }
}

#[async_trait]
impl Overview for ClusterOverview {
    async fn uses(&self, path: &SecretPath) -> Result<Vec<Use>, OverviewError> {
        in_time(uses::find(&self.client, &self.options, path)).await
    }

    async fn generate(
        &self,
        path: &SecretPath,
        keys: &[String],
        stored: &Secret,
    ) -> Result<Vec<(String, SecretValue)>, OverviewError> {
        let recipes = in_time(rotation::recipes(&self.client, &self.options, path)).await?;
        rotation::make(rotation::choose(recipes, path, keys)?, stored.clone()).await
    }

    async fn machines(&self) -> Result<Vec<Machine>, OverviewError> {
        in_time(pick(Api::all(self.client.clone()), |it| Some(machines::summary(it)))).await
    }

    async fn approve(&self, name: &str, version: &str) -> Result<(), OverviewError> {
        in_time(machines::approve(&self.client, name, version)).await
    }
}

async fn in_time<T>(
    call: impl Future<Output = Result<T, OverviewError>>,
) -> Result<T, OverviewError> {
    let late = |_| OverviewError::Unavailable("Kubernetes does not answer in time".into());
    tokio::time::timeout(PATIENCE, call).await.map_err(late)?
}

fn unavailable(error: kube::Error) -> OverviewError {
    OverviewError::Unavailable(describe(&error))
}

/// A kind that is not installed, or that the operator may not list, is a feature that is off.
async fn pick<K: Clone + Debug + DeserializeOwned, T>(
    api: Api<K>,
    choose: impl Fn(&K) -> Option<T>,
) -> Result<Vec<T>, OverviewError> {
    let (mut picked, mut params) = (Vec::new(), ListParams::default().limit(PAGE));
    loop {
        let page = match api.list(&params).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => return Ok(picked),
            page => page.map_err(unavailable)?,
        };
        picked.extend(page.items.iter().filter_map(&choose));
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(picked),
        }
    }
}
