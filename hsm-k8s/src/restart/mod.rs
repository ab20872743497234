//! The controller that restarts a workload when a Secret that it uses has changed.

mod burst;
mod plan;
mod workload;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    channel::mpsc,
    future::ready,
    stream::{self, BoxStream},
};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{
        reflector::{ObjectRef, Store},
        watcher::{Config, Event},
    },
};
use tokio::time::Instant;

use self::{
    burst::Burst,
    plan::{Plan, delivered_secret},
    workload::Workload,
};
use crate::{
    Error, HSMSecret, SyncOptions,
    cache::{cache, trimmed_cache},
    events::Notice,
    looks::{edited, keep_looking, those},
    status::unless_overtaken,
};

const OPT_IN: &str = "hsm.j5t.io/restart-on-change=true";

/// It has two annotations and no other field, so no one's apply meets it.
const FIELD_MANAGER: &str = "hsm-secrets-restarts";

/// An `HSMSecret` that has changed; `None` if any may have.
type Change = Option<Arc<HSMSecret>>;

/// Restarts the Deployments, StatefulSets and DaemonSets that opt in, when a Secret changes.
#[must_use]
pub struct Restarts {
    changes: BoxStream<'static, Event<HSMSecret>>,
    kinds: (Watched<Deployment>, Watched<StatefulSet>, Watched<DaemonSet>),
}

struct Watched<K: Workload> {
    context: Arc<Context<K>>,
    edits: BoxStream<'static, Event<K>>,
}

struct Context<K: Workload> {
    client: Client,
    sources: Store<HSMSecret>,
    workloads: Store<K>,
    bursts: Mutex<HashMap<ObjectRef<K>, Burst>>,
}

impl Restarts {
    /// Loads the workloads that have opted in. Writes nothing.
    pub async fn start(client: Client, options: SyncOptions) -> Result<Self, Error> {
        let (sources, changes) =
            trimmed_cache("HSMSecrets", options.api(&client), Config::default(), plan::trim)
                .await?;
        let kinds = (
            Watched::load("Deployments", &client, &options, &sources).await?,
            Watched::load("StatefulSets", &client, &options, &sources).await?,
            Watched::load("DaemonSets", &client, &options, &sources).await?,
        );
        Ok(Self { changes, kinds })
    }

    /// Restarts until `stop` is ready and the work in progress has ended.
    pub async fn run(self, stop: impl Future<Output = ()> + Send + Sync + 'static) {
        let Self { changes, kinds } = self;
        let stop = stop.shared();
        let [(tell_a, a), (tell_b, b), (tell_c, c)] = [(); 3].map(|()| mpsc::unbounded::<Change>());
        let telling = changes.take_until(stop.clone()).for_each(move |event| {
            let change = match event {
                Event::Apply(source) => Some(Arc::new(source)),
                Event::InitDone => None,
                _ => return ready(()),
            };
            for kind in [&tell_a, &tell_b, &tell_c] {
                kind.unbounded_send(change.clone()).ok();
            }
            ready(())
        });
        futures::join!(
            telling,
            kinds.0.run(a, stop.clone()),
            kinds.1.run(b, stop.clone()),
            kinds.2.run(c, stop)
        );
    }
}

impl<K: Workload> Watched<K> {
    async fn load(
        kind: &'static str,
        client: &Client,
        options: &SyncOptions,
        sources: &Store<HSMSecret>,
    ) -> Result<Self, Error> {
        let (workloads, edits) =
            cache(kind, options.api(client), Config::default().labels(OPT_IN)).await?;
        let context = Context {
            client: client.clone(),
            sources: sources.clone(),
            workloads,
            bursts: Mutex::default(),
        };
        Ok(Self { context: context.into(), edits })
    }

    async fn run(
        self,
        changes: mpsc::UnboundedReceiver<Change>,
        stop: impl Future<Output = ()> + Send + Sync + 'static,
    ) {
        let Self { context, edits } = self;
        let [for_edits, for_changes] = [(); 2].map(|()| context.workloads.clone());
        let uses = |workload: &K, source: &HSMSecret| {
            workload.meta().namespace == source.metadata.namespace
                && delivered_secret(source).is_some_and(|name| workload.secrets().contains(name))
        };
        let causes = stream::select(
            edits.map(move |event| edited(&for_edits, &event)),
            changes.map(move |change| {
                those(&for_changes, |it| change.as_deref().is_none_or(|source| uses(it, source)))
            }),
        );
        keep_looking(context.workloads.clone(), causes.boxed(), stop, move |it| {
            look(context.clone(), it)
        })
        .await;
    }
}

impl<K: Workload> Context<K> {
    /// How long a restart must still wait for further changes.
    fn wait(&self, workload: &K, plan: Option<&Plan>) -> Option<Duration> {
        let mut bursts = self.bursts.lock().unwrap_or_else(PoisonError::into_inner);
        bursts.retain(|key, _| self.workloads.get(key).is_some());
        let (key, now) = (ObjectRef::from_obj(workload), Instant::now());
        let Some(plan) = plan.filter(|it| !it.changed.is_empty()) else {
            bursts.remove(&key);
            return None;
        };
        bursts.entry(key).or_insert_with(|| Burst::new(now)).wait(&plan.versions, now)
    }
}

async fn look<K: Workload>(
    context: Arc<Context<K>>,
    workload: Arc<K>,
) -> kube::Result<Option<Duration>> {
    let namespace = workload.namespace();
    let plan = plan::plan(
        &*workload,
        &context.sources.state_filter(|it| it.metadata.namespace == namespace),
    );
    if let Some(pause) = context.wait(&workload, plan.as_ref()) {
        return Ok(Some(pause));
    }
    let Some(plan) = plan else { return Ok(None) };
    let api = Api::<K>::namespaced(context.client.clone(), &namespace.unwrap_or_default());
    let ours = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
    let written = unless_overtaken(
        api.patch(&workload.name_any(), &ours, &Patch::Merge(plan.patch(&*workload))).await,
    )?;
    if written.is_some() && !plan.changed.is_empty() {
        context.wait(&workload, None);
        let note = format!(
            "the pods are replaced, as these Secrets have changed: {}",
            plan.changed.join(", ")
        );
        Notice::normal("SecretsChanged", note).publish(&context.client, &*workload).await;
    }
    Ok(None)
}
