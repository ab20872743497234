//! The controller of `HSMPullBinding`.
//!
//! It uses no finalizer, so a namespace can go while no operator runs. The Secret has no owner
//! either, so that it is detached before it is deleted: one whose binding has gone is found by its label.

mod apply;
mod order;
mod plan;
mod secret;
mod sources;

#[cfg(test)]
mod tests;

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{
    StreamExt,
    future::OptionFuture,
    stream::{BoxStream, select_all},
};
use hsm_store::{Event, Store};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::{
    Api, Client, ResourceExt,
    runtime::{reflector, watcher},
};
use tokio::{sync::watch, task::JoinSet};

pub(crate) use self::order::{check_binding, check_registry, path_of};
use crate::{
    Error, HSMPullBinding, HSMRegistry, SyncOptions,
    cache::cache,
    known::{Key, Known},
    policies::Policies,
    queue::{Lane, Queue},
};

const AT_ONCE: usize = 16;

/// A timer may miss a machine's sleep, or a clock that is set.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// Keeps a fresh pull secret on the ServiceAccount of each [`HSMPullBinding`].
#[must_use]
pub struct PullSecrets {
    context: Context,
    causes: BoxStream<'static, Cause>,
}

struct Context {
    client: Client,
    store: Store,
    bindings: Known<HSMPullBinding>,
    secrets: Known<Secret>,
    accounts: reflector::Store<ServiceAccount>,
    registries: reflector::Store<HSMRegistry>,
    policies: Policies,
    /// `None` for the system's.
    clock: Option<watch::Receiver<Timestamp>>,
}

enum Cause {
    Binding(Box<HSMPullBinding>),
    Secret(Box<Secret>),
    Path(String),
    /// Something has changed in this namespace, or in any.
    Within(Option<String>),
    Relisted,
}

fn causes<K: Send + 'static>(
    events: BoxStream<'static, watcher::Event<K>>,
    of: fn(K) -> Cause,
) -> BoxStream<'static, Cause> {
    let cause = move |event| match event {
        watcher::Event::Apply(object) | watcher::Event::Delete(object) => Some(of(object)),
        watcher::Event::InitDone => Some(Cause::Relisted),
        _ => None,
    };
    events.filter_map(move |event| std::future::ready(cause(event))).boxed()
}

impl PullSecrets {
    /// Loads what is there, and writes nothing.
    pub async fn start(client: Client, store: Store, options: SyncOptions) -> Result<Self, Error> {
        let all = watcher::Config::default;
        let (bindings, edits) = cache("HSMPullBindings", options.api(&client), all()).await?;
        let (secrets, damage) =
            cache("Secrets", options.api(&client), all().labels(secret::LABEL)).await?;
        let (accounts, moves) =
            cache::<ServiceAccount>("ServiceAccounts", options.api(&client), all()).await?;
        let (registries, settings) =
            cache::<HSMRegistry>("HSMRegistries", Api::all(client.clone()), all()).await?;
        let (policies, rights) = Policies::load(&client, &options).await?;
        let stored = store.watch("").map(|event| match event {
            Event::Written(path) | Event::Deleted(path) => Cause::Path(path.to_string()),
            _ => Cause::Within(None),
        });
        let causes = select_all([
            causes(edits, |it| Cause::Binding(Box::new(it))),
            causes(damage, |it| Cause::Secret(Box::new(it))),
            causes(moves, |it| Cause::Within(it.namespace())),
            causes(settings, |_| Cause::Within(None)),
            rights.map(Cause::Within).boxed(),
            stored.boxed(),
        ]);
        let (bindings, secrets) = (Known::new(bindings), Known::new(secrets));
        let context = Context {
            client,
            store,
            bindings,
            secrets,
            accounts,
            registries,
            policies,
            clock: None,
        };
        Ok(Self { context, causes: causes.boxed() })
    }

    /// Goes by this time, and not by the system's.
    pub fn with_clock(mut self, clock: watch::Receiver<Timestamp>) -> Self {
        self.context.clock = Some(clock);
        self
    }

    /// Works until `stop` is ready and the work in progress has ended.
    pub async fn run(self, stop: impl Future<Output = ()> + Send + Sync + 'static) {
        let (context, mut causes) = (Arc::new(self.context), self.causes);
        let (mut queue, mut running, mut stop) = (Queue::new(), JoinSet::new(), pin!(stop));
        context.note(Cause::Relisted, &mut queue);
        loop {
            while running.len() < AT_ONCE
                && let Some(key) = queue.pop(context.now())
            {
                let context = context.clone();
                running.spawn(async move { (apply::look(&context, &key).await, key) });
            }
            let timer = queue.next_timer().filter(|_| running.len() < AT_ONCE);
            tokio::select! {
                () = &mut stop => break,
                Some(cause) = causes.next() => context.note(cause, &mut queue),
                Some(ended) = running.join_next() => {
                    let (due, key) = ended.unwrap_or_else(|bug| std::panic::resume_unwind(bug.into_panic()));
                    queue.done(key, due);
                }
                Some(()) = OptionFuture::from(timer.map(|due| context.wait_for(due))) => {}
            }
        }
        running.join_all().await;
    }
}

impl Context {
    fn now(&self) -> Timestamp {
        self.clock.as_ref().map_or_else(Timestamp::now, |clock| *clock.borrow())
    }

    async fn wait_for(&self, due: Timestamp) {
        let Some(mut clock) = self.clock.clone() else {
            let left = due.duration_since(Timestamp::now()).try_into().unwrap_or(Duration::ZERO);
            return tokio::time::sleep(left.min(LONGEST_WAIT)).await;
        };
        if clock.wait_for(|now| *now >= due).await.is_err() {
            std::future::pending().await
        }
    }

    fn note(&self, cause: Cause, queue: &mut Queue<Key, Timestamp>) {
        let bindings = |is_meant: &dyn Fn(&HSMPullBinding) -> bool| {
            self.bindings
                .cache
                .state_filter(is_meant)
                .iter()
                .map(|it| Key::of(&**it))
                .collect::<Vec<_>>()
        };
        let affected = match cause {
            Cause::Binding(binding) => {
                Vec::from_iter((!self.bindings.saw(&binding)).then(|| Key::of(&*binding)))
            }
            Cause::Secret(it) => {
                Vec::from_iter(secret::binding_of(&it).filter(|_| !self.secrets.saw(&it)))
            }
            Cause::Path(path) => bindings(&|it| order::path_of(it) == Some(&path)),
            Cause::Within(namespace) => {
                bindings(&|it| namespace.is_none() || it.metadata.namespace == namespace)
            }
            Cause::Relisted => {
                self.bindings.forget_writes();
                self.secrets.forget_writes();
                let left =
                    self.secrets.cache.state().into_iter().filter_map(|it| secret::binding_of(&it));
                bindings(&|_| true).into_iter().chain(left).collect()
            }
        };
        affected.into_iter().for_each(|key| queue.push(key, Lane::Urgent));
    }
}
