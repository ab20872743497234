//! All controllers of delivery, started and run together.

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use hsm_store::Store;
use tokio::task::JoinSet;

use super::sync::Failing;
use crate::{
    Error, PullSecrets, Restarts, SecretPush, SecretSharing, SecretSync, SyncCounts, SyncOptions,
    Watches,
};

type Stop = Shared<BoxFuture<'static, ()>>;

/// [`SecretSync`], [`SecretPush`], [`SecretSharing`], [`Restarts`] and [`PullSecrets`], on one set of
/// watches. Run one at a time in a cluster.
#[must_use]
pub struct Controllers {
    #[cfg(feature = "enrolment")]
    watches: Watches,
    sync: SecretSync,
    failing: Vec<Failing>,
    others: Vec<Box<dyn FnOnce(Stop) -> BoxFuture<'static, ()> + Send>>,
}

impl Controllers {
    /// Loads their caches, and writes nothing. Any but `SecretSync` is left out if its CRD or its rights
    /// are missing, so that a set-up from before it still runs.
    pub async fn start(
        watches: &Watches,
        store: &Store,
        options: &SyncOptions,
    ) -> Result<Self, Error> {
        let mut all = Self {
            #[cfg(feature = "enrolment")]
            watches: watches.clone(),
            sync: SecretSync::start_on(watches, store.clone(), options.clone()).await?,
            failing: Vec::new(),
            others: Vec::new(),
        };
        let push = SecretPush::start_on(watches, store.clone(), options.clone()).await;
        all.failing.extend(push.iter().map(|it| it.failing()));
        all.add_optional("push", push, |it, stop| it.run(stop).boxed())?;
        let sharing = SecretSharing::start_on(watches, options.clone()).await;
        all.failing.extend(sharing.iter().map(|it| it.failing()));
        all.add_optional("sharing", sharing, |it, stop| it.run(stop).boxed())?;
        let restarts = Restarts::start_on(watches, options).await;
        all.add_optional("restarts", restarts, |it, stop| it.run(stop).boxed())?;
        let pull = PullSecrets::start_on(watches, store.clone(), options).await;
        all.failing.extend(pull.iter().map(|it| it.failing()));
        all.add_optional("pull secrets", pull, |it, stop| it.run(stop).boxed())?;
        Ok(all)
    }

    /// Has these counts follow the resources while it runs.
    pub fn counted_in(self, counts: SyncCounts) -> Self {
        counts.include(self.failing.clone());
        Self { sync: self.sync.counted_in(counts), ..self }
    }

    /// Adds the [`NodeApprover`](crate::NodeApprover).
    #[cfg(feature = "enrolment")]
    pub async fn with_approver(mut self) -> Result<Self, Error> {
        let approver = crate::NodeApprover::start_on(&self.watches).await?;
        self.others.push(Box::new(|stop| approver.run(stop).boxed()));
        Ok(self)
    }

    /// Works until `stop` is ready and the work in progress has ended. Dropping it ends them at once.
    pub async fn run(self, stop: impl Future<Output = ()> + Send + 'static) {
        let stop = stop.boxed().shared();
        let mut tasks = JoinSet::from_iter(self.others.into_iter().map(|run| run(stop.clone())));
        tasks.spawn(self.sync.run(stop));
        tasks.join_all().await;
    }

    fn add_optional<C: Send + 'static>(
        &mut self,
        feature: &str,
        started: Result<C, Error>,
        run: fn(C, Stop) -> BoxFuture<'static, ()>,
    ) -> Result<(), Error> {
        match started {
            Ok(controller) => self.others.push(Box::new(move |stop| run(controller, stop))),
            Err(error) if error.is_lasting() => {
                tracing::warn!(feature, %error, "a feature is off until the next start")
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, time::Duration};

    use super::*;
    use crate::runtime::fake::{FakeCluster, empty_list};

    #[tokio::test(start_paused = true)]
    async fn each_kind_is_watched_once_and_only_while_a_controller_needs_it() {
        let cluster = FakeCluster::new(|_| Some(empty_list()));
        let (watches, store) = (Watches::new(cluster.client()), Store::builder().start().await);
        let mut options = SyncOptions::in_namespace("ops");
        options.namespace = None;
        let open_watches = async || {
            // The clock moves only once every task waits.
            tokio::time::sleep(Duration::from_secs(1)).await;
            let mut counts = BTreeMap::new();
            cluster.open_watches().into_iter().for_each(|it| *counts.entry(it).or_insert(0) += 1);
            counts
        };

        let controllers = Controllers::start(&watches, &store, &options).await.unwrap();
        let open = open_watches().await;
        for plural in ["hsmsecrets", "hsmaccesspolicies", "namespaces", "hsmpushsecrets"] {
            assert_eq!(open.get(plural), Some(&1), "{plural} in {open:?}");
        }
        // Those that sync has made, and pull secrets, which have another label.
        assert_eq!(
            open.into_iter().filter(|(_, count)| *count > 1).collect::<Vec<_>>(),
            [("secrets".into(), 2)]
        );

        drop(controllers);
        assert_eq!(open_watches().await, BTreeMap::new());
    }
}
