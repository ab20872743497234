//! The controller that delivers secrets.

mod apply;
mod change;
mod content;
mod counts;
mod desired;
mod fields;
mod generation;
mod merge;
mod needs;
mod origin;
mod plan;
mod schedule;
mod spec;
mod status;
#[cfg(test)]
mod tests;
mod writes;

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    stream::{self, BoxStream, select_all},
};
use hsm_store::{Event, Store};
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, ResourceExt, runtime::watcher};
use tokio::{sync::Semaphore, time::Instant};

pub(super) use self::counts::Failing;
pub use self::counts::SyncCounts;
use self::needs::{Need, Needs};
pub(crate) use self::{
    desired::secret_name,
    spec::{check_spec, reads},
};
use crate::{
    Error, HSMSecret, SyncOptions, Watches,
    access::guarded_store::GuardedStore,
    delivery::agreement::ACCEPT_SET,
    names::MANAGED_BY,
    runtime::{
        error::ReconcileError,
        known::{Key, Known},
        scheduler::{self, Lane, Monotonic, Requests, asking, urgent},
        secret_watches::SecretWatches,
        watches::Change,
    },
};

/// After a restart of everything, the agents get this long before the statuses blame them.
const STARTUP_GRACE: Duration = Duration::from_secs(30);

/// Keeps a Secret in step with the store for each [`HSMSecret`].
#[must_use]
pub struct SecretSync {
    context: Arc<Context>,
    requests: BoxStream<'static, Requests>,
    counts: SyncCounts,
}

struct Context {
    client: Client,
    store: GuardedStore,
    options: SyncOptions,
    resources: Known<HSMSecret>,
    /// Only the Secrets with our label.
    secrets: Known<Secret>,
    /// Those that we only write some keys into.
    others_secrets: SecretWatches<Key>,
    needs: Mutex<Needs>,
    /// Keys and templates take real work, and must leave a core for the rest.
    computing: Semaphore,
    started: Instant,
    has_read: AtomicBool,
}

impl SecretSync {
    /// Checks that the cluster can be read, and loads the Secrets that are ours. Writes nothing.
    pub async fn start(client: Client, store: Store, options: SyncOptions) -> Result<Self, Error> {
        Self::start_on(&Watches::new(client), store, options).await
    }

    pub(super) async fn start_on(
        watches: &Watches,
        store: Store,
        options: SyncOptions,
    ) -> Result<Self, Error> {
        let client = watches.client().clone();
        let ours = watcher::Config::default().labels(&format!("{}={}", MANAGED_BY.0, MANAGED_BY.1));
        let (resources, resource_changes) =
            watches.of("HSMSecrets", options.api(&client), watcher::Config::default()).await?;
        let (secrets, secret_changes) = watches.of("Secrets", options.api(&client), ours).await?;
        let (store, rights_changes) = GuardedStore::load(store, watches, &options).await?;
        let (others_secrets, target_changes) = SecretWatches::new(client.clone());
        let stored_changes = store.watch();
        let context = Arc::new(Context {
            client,
            store,
            options,
            resources: Known::new(resources),
            secrets: Known::new(secrets),
            others_secrets,
            needs: Mutex::default(),
            computing: Semaphore::new(2),
            started: Instant::now(),
            has_read: false.into(),
        });
        let requests = select_all([
            asking(resource_changes, &context, Context::on_resource),
            asking(secret_changes, &context, Context::on_secret),
            asking(stored_changes, &context, Context::on_stored),
            asking(rights_changes, &context, |it, namespace| it.all_in(namespace.as_deref())),
            target_changes.map(|resource| urgent([resource])).boxed(),
        ]);
        Ok(Self { context, requests: requests.boxed(), counts: SyncCounts::default() })
    }

    /// Has these counts follow it while it runs.
    pub fn counted_in(self, counts: SyncCounts) -> Self {
        Self { counts, ..self }
    }

    /// Syncs until `stop` is ready and the work in progress has ended.
    pub async fn run(self, stop: impl Future<Output = ()> + Send + Sync + 'static) {
        let Self { context, requests, counts } = self;
        let namespace = context.options.namespace.as_deref().unwrap_or("(all)");
        tracing::info!(namespace, operator = context.options.operator_name, "syncing HSMSecrets");
        let counting = Arc::new(counts.follow(context.resources.cache.clone()));
        let requests = stream::iter([context.all_in(None)]).chain(requests);
        let reconcile = move |key| {
            let (context, counting) = (context.clone(), counting.clone());
            async move {
                let pause = apply::look(&context, &key).await;
                counting.checked();
                Some(Instant::now() + pause?)
            }
            .boxed()
        };
        scheduler::run(Monotonic, requests.boxed(), Box::new(reconcile), stop.boxed()).await;
    }
}

impl Context {
    fn is_starting(&self) -> bool {
        !self.has_read.load(Ordering::Relaxed) && self.started.elapsed() < STARTUP_GRACE
    }

    fn needs(&self) -> MutexGuard<'_, Needs> {
        self.needs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, ReconcileError> + Send + 'static,
    ) -> Result<T, ReconcileError> {
        let _turn = self.computing.acquire().await;
        // A panic's message could quote a value.
        let failed = |_| Err(ReconcileError::blocked("making the value has failed"));
        tokio::task::spawn_blocking(work).await.unwrap_or_else(failed)
    }

    fn on_resource(&self, change: Change<HSMSecret>) -> Requests {
        match change {
            Change::Applied(resource) if self.resources.saw(&resource) => Requests::new(),
            // Another resource may be waiting to generate what this one reads.
            Change::Applied(resource) if resource.annotations().contains_key(ACCEPT_SET) => {
                let (needs, all) = (spec::needs(&resource), self.needs());
                urgent(needs.iter().flat_map(|it| all.of(it)).chain([Key::of(&*resource)]))
            }
            Change::Applied(resource) => urgent([Key::of(&*resource)]),
            Change::Deleted(resource) => {
                self.resources.saw(&resource);
                urgent([Key::of(&*resource)])
            }
            Change::Relisted => {
                self.resources.forget_writes();
                // A new list does not say what was deleted, and such a resource may still hold a watch.
                let known = self.needs().resources().into_iter().map(|key| (key, Lane::Routine));
                known.chain(self.all_in(None)).collect()
            }
        }
    }

    fn on_secret(&self, change: Change<Secret>) -> Requests {
        match change {
            Change::Applied(secret) | Change::Deleted(secret) => match self.secrets.saw(&secret) {
                true => Requests::new(),
                false => urgent(self.needs().of(&Need::Secret(Key::of(&*secret)))),
            },
            Change::Relisted => {
                self.secrets.forget_writes();
                self.all_in(None)
            }
        }
    }

    fn on_stored(&self, event: Event) -> Requests {
        match event {
            Event::Written(path) | Event::Deleted(path) => {
                urgent(self.needs().of(&Need::Path(path.to_string())))
            }
            _ => self.all_in(None),
        }
    }

    /// The resources of one namespace, or of all.
    fn all_in(&self, namespace: Option<&str>) -> Requests {
        let resources = self.resources.cache.state_filter(|it| {
            namespace.is_none() || it.metadata.namespace.as_deref() == namespace
        });
        let request = |resource: &Arc<HSMSecret>| {
            // So that a change of its path is urgent even before its first reconcile.
            let key = Key::of(&**resource);
            self.needs().set(&key, spec::needs(resource));
            (key, if status::is_for_this_spec(resource) { Lane::Routine } else { Lane::Urgent })
        };
        resources.iter().map(request).collect()
    }
}
