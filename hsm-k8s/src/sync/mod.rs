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
mod options;
mod origin;
mod plan;
mod spec;
mod status;
#[cfg(test)]
mod tests;
mod writes;

use std::{
    pin::pin,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{
    StreamExt,
    future::OptionFuture,
    stream::{BoxStream, select_all},
};
use hsm_store::{Event, Store};
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, ResourceExt, runtime::watcher};
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{Instant, sleep_until},
};

use self::needs::{Need, Needs};
pub use self::{counts::SyncCounts, options::SyncOptions};
pub(crate) use self::{
    desired::secret_name,
    spec::{check_spec, reads},
};
use crate::{
    Error, HSMSecret,
    agreement::ACCEPT_SET,
    cache::cache,
    known::{Key, Known},
    names::MANAGED_BY,
    policies::Policies,
    queue::{Lane, Queue},
    secret_watches::SecretWatches,
};

const RECONCILES_AT_ONCE: usize = 16;

/// After a restart of everything, the agents get this long before the statuses blame them.
const STARTUP_GRACE: Duration = Duration::from_secs(30);

/// Keeps a Secret in step with the store for each [`HSMSecret`].
#[must_use]
pub struct SecretSync {
    context: Arc<Context>,
    causes: BoxStream<'static, Cause>,
    counts: SyncCounts,
}

struct Context {
    client: Client,
    store: Store,
    options: SyncOptions,
    resources: Known<HSMSecret>,
    /// Only the Secrets with our label.
    secrets: Known<Secret>,
    /// Those that we only write some keys into.
    others_secrets: SecretWatches<Key>,
    policies: Policies,
    needs: Mutex<Needs>,
    /// Keys and templates take real work, and must leave a core for the rest.
    computing: Semaphore,
    started: Instant,
    has_read: AtomicBool,
}

/// Why resources need another look.
enum Cause {
    Resource(Box<watcher::Event<HSMSecret>>),
    Secret(Box<watcher::Event<Secret>>),
    Store(Event),
    Rights(Option<String>),
    TargetOf(Key),
}

impl SecretSync {
    /// Checks that the cluster can be read, and loads the Secrets that are ours. Writes nothing.
    pub async fn start(client: Client, store: Store, options: SyncOptions) -> Result<Self, Error> {
        let (all, ours) = (watcher::Config::default, format!("{}={}", MANAGED_BY.0, MANAGED_BY.1));
        let (resources, edits) = cache("HSMSecrets", options.api(&client), all()).await?;
        let (secrets, damage) = cache("Secrets", options.api(&client), all().labels(&ours)).await?;
        let (policies, rights) = Policies::load(&client, &options).await?;
        let (others_secrets, targets) = SecretWatches::new(client.clone());
        let causes = select_all([
            edits.map(|event| Cause::Resource(event.into())).boxed(),
            damage.map(|event| Cause::Secret(event.into())).boxed(),
            store.watch("").map(Cause::Store).boxed(),
            rights.map(Cause::Rights).boxed(),
            targets.map(Cause::TargetOf).boxed(),
        ]);
        let context = Context {
            client,
            store,
            options,
            resources: Known::new(resources),
            secrets: Known::new(secrets),
            others_secrets,
            policies,
            needs: Mutex::default(),
            computing: Semaphore::new(2),
            started: Instant::now(),
            has_read: false.into(),
        };
        Ok(Self { context: context.into(), causes: causes.boxed(), counts: SyncCounts::default() })
    }

    /// Has these counts follow it while it runs.
    pub fn counted_in(self, counts: SyncCounts) -> Self {
        Self { counts, ..self }
    }

    /// Syncs until `stop` is ready and the work in progress has ended.
    pub async fn run(self, stop: impl Future<Output = ()> + Send + Sync + 'static) {
        let Self { context, mut causes, counts } = self;
        let namespace = context.options.namespace.as_deref().unwrap_or("(all)");
        tracing::info!(namespace, operator = context.options.operator_name, "syncing HSMSecrets");
        let counting = counts.follow(context.resources.cache.clone());
        let (mut queue, mut running, mut stop) = (Queue::new(), JoinSet::new(), pin!(stop));
        context.look_at_all(&mut queue, None);
        loop {
            while running.len() < RECONCILES_AT_ONCE
                && let Some(key) = queue.pop(Instant::now())
            {
                let context = context.clone();
                running.spawn(async move { (apply::look(&context, &key).await, key) });
            }
            let timer = queue.next_timer().filter(|_| running.len() < RECONCILES_AT_ONCE);
            tokio::select! {
                () = &mut stop => break,
                Some(cause) = causes.next() => context.note(cause, &mut queue),
                Some(ended) = running.join_next() => {
                    let (pause, key) = ended.unwrap_or_else(|bug| std::panic::resume_unwind(bug.into_panic()));
                    counting.checked();
                    queue.done(key, pause.map(|pause| Instant::now() + pause));
                }
                Some(()) = OptionFuture::from(timer.map(sleep_until)) => {}
            }
        }
        running.join_all().await;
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
        work: impl FnOnce() -> Result<T, String> + Send + 'static,
    ) -> Result<T, String> {
        let _turn = self.computing.acquire().await;
        tokio::task::spawn_blocking(work).await.unwrap_or(Err("making the value has failed".into()))
    }

    fn note(&self, cause: Cause, queue: &mut Queue<Key, Instant>) {
        use watcher::Event::{Apply, Delete, InitDone};
        let affected = match cause {
            Cause::Resource(event) => match *event {
                Apply(resource) if self.resources.saw(&resource) => Vec::new(),
                // Another resource may be waiting to generate what this one reads.
                Apply(resource) if resource.annotations().contains_key(ACCEPT_SET) => {
                    let (needs, all) = (spec::needs(&resource), self.needs());
                    needs.iter().flat_map(|it| all.of(it)).chain([Key::of(&resource)]).collect()
                }
                Apply(resource) => vec![Key::of(&resource)],
                Delete(resource) => {
                    self.resources.saw(&resource);
                    vec![Key::of(&resource)]
                }
                InitDone => {
                    self.resources.forget_writes();
                    return self.look_at_all(queue, None);
                }
                _ => Vec::new(),
            },
            Cause::Secret(event) => match *event {
                Apply(secret) | Delete(secret) if !self.secrets.saw(&secret) => {
                    self.needs().of(&Need::Secret(Key::of(&secret)))
                }
                InitDone => {
                    self.secrets.forget_writes();
                    return self.look_at_all(queue, None);
                }
                _ => Vec::new(),
            },
            Cause::Store(Event::Written(path) | Event::Deleted(path)) => {
                self.needs().of(&Need::Path(path.to_string()))
            }
            Cause::Store(_) => return self.look_at_all(queue, None),
            Cause::Rights(namespace) => return self.look_at_all(queue, namespace.as_deref()),
            Cause::TargetOf(resource) => vec![resource],
        };
        affected.into_iter().for_each(|key| queue.push(key, Lane::Urgent));
    }

    fn look_at_all(&self, queue: &mut Queue<Key, Instant>, namespace: Option<&str>) {
        let resources = self.resources.cache.state_filter(|it| {
            namespace.is_none() || it.metadata.namespace.as_deref() == namespace
        });
        for resource in resources {
            // So that a change of its path is urgent even before its first look.
            let key = Key::of(&*resource);
            self.needs().set(&key, spec::needs(&resource));
            queue.push(
                key,
                if status::is_for_this_spec(&resource) { Lane::Routine } else { Lane::Urgent },
            );
        }
    }
}
