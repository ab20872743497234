//! The controller that delivers secrets.

mod apply;
mod desired;
mod fields;
mod plan;
mod status;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use futures::{StreamExt, stream, stream::BoxStream};
use hsm_core::SecretPath;
use hsm_store::{Event, Store};
use k8s_openapi::{NamespaceResourceScope, api::core::v1::Secret};
use kube::{
    Api, Client, Resource,
    runtime::{
        Controller, controller,
        reflector::{self, ObjectRef},
        watcher,
    },
};

pub(crate) use self::plan::check_spec;
use self::status::SyncStatus;
use crate::{
    DEFAULT_OPERATOR_NAME, Error, HSMAccessPolicy, HSMSecret,
    cache::{cache, check_list},
};

const RECONCILES_AT_ONCE: u16 = 16;

/// After a restart of everything, the agents get this long before the statuses blame them.
const STARTUP_GRACE: Duration = Duration::from_secs(30);

/// Which resources a [`SecretSync`] handles.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SyncOptions {
    /// What a `parentRef` must name.
    pub operator_name: String,
    /// The namespace that a `parentRef` must name, if it names one. `None` accepts any.
    pub operator_namespace: Option<String>,
    /// The namespace to sync in; `None` for all.
    pub namespace: Option<String>,
    /// Whether any namespace may have any secret. Otherwise each but the operator's own needs an
    /// [`HSMAccessPolicy`].
    pub ignore_policies: bool,
}

/// Keeps a Secret in step with the store for each [`HSMSecret`].
#[must_use]
pub struct SecretSync {
    context: Arc<Context>,
    /// From the cluster.
    causes: BoxStream<'static, Cause>,
    counts: SyncCounts,
}

/// Counts the resources of a [`SecretSync`], for metrics.
#[derive(Clone, Default)]
pub struct SyncCounts(Arc<Mutex<Option<reflector::Store<HSMSecret>>>>);

struct Counting(SyncCounts);

impl Drop for Counting {
    fn drop(&mut self) {
        *self.0.slot() = None;
    }
}

impl SyncCounts {
    /// How many have each `syncStatus`. It is empty while nothing syncs.
    pub fn get(&self) -> Vec<(&'static str, usize)> {
        let Some(resources) = self.slot().as_ref().map(reflector::Store::state) else {
            return Vec::new();
        };
        let statuses =
            || resources.iter().filter_map(|it| it.status.as_ref()?.sync_status.as_deref());
        SyncStatus::ALL
            .map(|it| (it.name(), statuses().filter(|name| *name == it.name()).count()))
            .into()
    }

    fn slot(&self) -> MutexGuard<'_, Option<reflector::Store<HSMSecret>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Context {
    client: Client,
    store: Store,
    options: SyncOptions,
    /// Only the Secrets with our label.
    secrets: reflector::Store<Secret>,
    /// `None` where none is needed.
    policies: Option<reflector::Store<HSMAccessPolicy>>,
    /// For each path, the namespaces in which a resource has asked for it.
    readers: Mutex<BTreeMap<String, BTreeSet<String>>>,
    started: Instant,
    has_read: AtomicBool,
}

impl SyncOptions {
    /// The operator in this namespace, syncing there alone.
    pub fn in_namespace(namespace: impl Into<String>) -> Self {
        let namespace = Some(namespace.into());
        let operator_name = DEFAULT_OPERATOR_NAME.into();
        Self {
            operator_name,
            operator_namespace: namespace.clone(),
            namespace,
            ignore_policies: false,
        }
    }

    fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
        &self,
        client: &Client,
    ) -> Api<K> {
        match &self.namespace {
            Some(namespace) => Api::namespaced(client.clone(), namespace),
            None => Api::all(client.clone()),
        }
    }

    fn selects(&self, resource: &HSMSecret) -> bool {
        resource.spec.parent_ref.as_ref().is_none_or(|parent| {
            let ours = self.operator_namespace.as_ref();
            parent.name == self.operator_name
                && (parent.namespace.is_empty()
                    || ours.is_none_or(|ours| *ours == parent.namespace))
        })
    }
}

impl SecretSync {
    /// Checks that the cluster can be read, and loads the Secrets that are ours. Writes nothing.
    pub async fn start(client: Client, store: Store, options: SyncOptions) -> Result<Self, Error> {
        let ours = format!("{}={}", desired::MANAGED_BY.0, desired::MANAGED_BY.1);
        let all = watcher::Config::default;
        check_list("HSMSecrets", &options.api::<HSMSecret>(&client), &all()).await?;
        let (secrets, events) =
            cache("Secrets", options.api::<Secret>(&client), all().labels(&ours)).await?;
        let (mut causes, mut policies) = (events.map(Cause::of_secret).boxed(), None);
        let at_home =
            options.namespace.is_some() && options.namespace == options.operator_namespace;
        if !options.ignore_policies && !at_home {
            let (cached, events) =
                cache("HSMAccessPolicies", Api::all(client.clone()), all()).await?;
            (causes, policies) =
                (stream::select(causes, events.map(|_| Cause::Anything)).boxed(), Some(cached));
        }
        let (readers, started, has_read) = (Mutex::default(), Instant::now(), false.into());
        let context =
            Context { client, store, options, secrets, policies, readers, started, has_read };
        Ok(Self { context: context.into(), causes, counts: SyncCounts::default() })
    }

    /// Has these counts follow it while it runs.
    pub fn counted_in(self, counts: SyncCounts) -> Self {
        Self { counts, ..self }
    }

    /// Syncs until `stop` is ready and the work in progress has ended.
    pub async fn run(self, stop: impl Future<Output = ()> + Send + Sync + 'static) {
        let Self { context, causes, counts } = self;
        let namespace = context.options.namespace.as_deref().unwrap_or("(all)");
        tracing::info!(namespace, operator = context.options.operator_name, "syncing HSMSecrets");
        let controller =
            Controller::new(context.options.api(&context.client), watcher::Config::default());
        let (resources, index) = (controller.store(), context.clone());
        *counts.slot() = Some(resources.clone());
        let _until_dropped = Counting(counts);
        let causes = stream::select(causes, context.store.watch("").map(Cause::of_store));
        controller
            .reconcile_on(
                causes.flat_map(move |cause| stream::iter(index.affected(cause, &resources))),
            )
            .with_config(controller::Config::default().concurrency(RECONCILES_AT_ONCE))
            .graceful_shutdown_on(stop)
            .run(apply::reconcile, apply::after_failure, context)
            .for_each(async |result| {
                if let Err(controller::Error::QueueError(error)) = result {
                    tracing::warn!(%error, "the watch of HSMSecrets has failed");
                }
            })
            .await;
    }
}

/// Why resources need another look.
enum Cause {
    Path(String),
    Owner(Option<ObjectRef<HSMSecret>>),
    Anything,
}

impl Cause {
    fn of_store(event: Event) -> Self {
        match event {
            Event::Written(path) | Event::Deleted(path) => Self::Path(path.to_string()),
            _ => Self::Anything,
        }
    }

    fn of_secret(event: watcher::Event<Secret>) -> Self {
        match event {
            watcher::Event::Apply(secret) | watcher::Event::Delete(secret) => {
                let namespace = secret.metadata.namespace.as_deref();
                let mut owners = secret.metadata.owner_references.iter().flatten();
                Self::Owner(
                    owners.find_map(|owner| ObjectRef::from_owner_ref(namespace, owner, ())),
                )
            }
            watcher::Event::Init | watcher::Event::InitApply(_) => Self::Owner(None),
            // A new list does not say what was deleted since the last one.
            watcher::Event::InitDone => Self::Anything,
        }
    }
}

impl Context {
    fn may_sync(&self, namespace: &str, path: &SecretPath) -> bool {
        let Some(policies) = &self.policies else { return true };
        self.options.operator_namespace.as_deref() == Some(namespace)
            || policies.state().iter().any(|policy| policy.spec.lets_sync(namespace, path))
    }

    fn is_starting(&self) -> bool {
        !self.has_read.load(Ordering::Relaxed) && self.started.elapsed() < STARTUP_GRACE
    }

    fn readers(&self) -> MutexGuard<'_, BTreeMap<String, BTreeSet<String>>> {
        self.readers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn affected(
        &self,
        cause: Cause,
        resources: &reflector::Store<HSMSecret>,
    ) -> Vec<ObjectRef<HSMSecret>> {
        match cause {
            Cause::Owner(owner) => Vec::from_iter(owner),
            // Each resource that still exists enters itself again, before it reads the store.
            Cause::Path(path) => {
                let namespaces = self.readers().remove(&path).unwrap_or_default();
                namespaces.iter().map(|namespace| ObjectRef::new(&path).within(namespace)).collect()
            }
            Cause::Anything => {
                self.readers().clear();
                resources.state().iter().map(|resource| ObjectRef::from_obj(&**resource)).collect()
            }
        }
    }
}
