//! The controllers that deliver secrets, started and run together.

use anyhow::{Context, Result};
use futures::{FutureExt, future::BoxFuture};
use hsm_daemon::Stop;
use hsm_k8s::{Restarts, SecretPush, SecretSharing, SecretSync, SyncCounts, SyncOptions};
use hsm_store::Store;
use kube::Client;
use tokio::task::JoinSet;

pub(crate) struct Controllers(Vec<BoxFuture<'static, ()>>);

impl Controllers {
    /// Loads their caches, and writes nothing.
    pub(crate) async fn start(
        client: &Client,
        store: &Store,
        options: &SyncOptions,
        counts: SyncCounts,
        stop: &Stop,
    ) -> Result<Self> {
        let stopped = || stop.clone().cancelled_owned();
        let sync = SecretSync::start(client.clone(), store.clone(), options.clone()).await?;
        let mut all = Self(vec![sync.counted_in(counts).run(stopped()).boxed()]);
        let push = SecretPush::start(client.clone(), store.clone(), options.clone()).await;
        all.add_optional("push", push.map(|it| it.run(stopped())))?;
        let sharing = SecretSharing::start(client.clone(), options.clone()).await;
        all.add_optional("sharing", sharing.map(|it| it.run(stopped())))?;
        let restarts = Restarts::start(client.clone(), options.clone()).await;
        all.add_optional("restarts", restarts.map(|it| it.run(stopped())))?;
        let pull =
            hsm_k8s::PullSecrets::start(client.clone(), store.clone(), options.clone()).await;
        all.add_optional("pull secrets", pull.map(|it| it.run(stopped())))?;
        Ok(all)
    }

    /// Adds the one that decides the certificate requests of enrolled machines.
    pub(crate) async fn with_approver(mut self, client: &Client, stop: &Stop) -> Result<Self> {
        let approver = hsm_k8s::NodeApprover::start(client.clone()).await?;
        self.0.push(approver.run(stop.clone().cancelled_owned()).boxed());
        Ok(self)
    }

    /// One whose CRD or rights are missing is left out, so that a set-up from before it still runs.
    fn add_optional(
        &mut self,
        feature: &str,
        started: Result<impl Future<Output = ()> + Send + 'static, hsm_k8s::Error>,
    ) -> Result<()> {
        match started {
            Ok(controller) => self.0.push(controller.boxed()),
            Err(error) if error.is_lasting() => {
                tracing::warn!(feature, %error, "a feature is off until the next start")
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Ends once they have been stopped. Dropping it ends them at once.
    pub(crate) async fn run(self) -> Result<()> {
        let mut tasks = JoinSet::from_iter(self.0);
        while let Some(ended) = tasks.join_next().await {
            ended.context("a controller has failed")?;
        }
        Ok(())
    }
}
