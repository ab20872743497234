//! Looking at each cached resource at the start, and whenever there is cause.

use std::{convert::Infallible, fmt::Debug, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use kube::{
    Resource, ResourceExt,
    runtime::{
        Controller,
        controller::{Action, Config},
        reflector::{ObjectRef, Store},
        watcher::Event,
    },
};
use serde::de::DeserializeOwned;

use crate::describe;

pub(crate) const RETRY: Duration = Duration::from_secs(30);

const LOOKS_AT_ONCE: u16 = 8;

/// A kind that can be cached.
pub(crate) trait Kind:
    Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static
{
}

impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static> Kind
    for K
{
}

pub(crate) fn those<K: Kind>(
    cache: &Store<K>,
    is_affected: impl Fn(&K) -> bool,
) -> Vec<ObjectRef<K>> {
    cache.state_filter(is_affected).iter().map(|it| ObjectRef::from_obj(&**it)).collect()
}

/// What an event of the cache's own watch is about.
pub(crate) fn edited<K: Kind>(cache: &Store<K>, event: &Event<K>) -> Vec<ObjectRef<K>> {
    match event {
        Event::Apply(resource) => vec![ObjectRef::from_obj(resource)],
        Event::InitDone => those(cache, |_| true),
        _ => Vec::new(),
    }
}

/// `look` says when to look again if nothing happens. One that fails is tried again.
pub(crate) async fn keep_looking<K: Kind, F>(
    cache: Store<K>,
    causes: impl Stream<Item = Vec<ObjectRef<K>>> + Send + 'static,
    stop: impl Future<Output = ()> + Send + Sync + 'static,
    look: impl Fn(Arc<K>) -> F,
) where
    F: Future<Output = kube::Result<Option<Duration>>> + Send + 'static,
{
    let causes = stream::iter(those(&cache, |_| true)).chain(causes.flat_map(stream::iter));
    let reconcile = |resource: Arc<K>, _| {
        let looking = look(resource.clone());
        async move {
            let pause = looking.await.unwrap_or_else(|error| {
                let (kind, name, namespace) = (K::kind(&()), resource.name_any(), resource.namespace());
                tracing::warn!(%kind, name, namespace, error = describe(&error), "a resource can't be updated");
                Some(RETRY)
            });
            Ok::<_, Infallible>(pause.map_or_else(Action::await_change, Action::requeue))
        }
    };
    Controller::for_stream(stream::pending(), cache)
        .with_config(Config::default().concurrency(LOOKS_AT_ONCE))
        .reconcile_on(causes)
        .graceful_shutdown_on(stop)
        .run(reconcile, |_, never, _| match *never {}, Arc::new(()))
        .for_each(|_| std::future::ready(()))
        .await;
}
