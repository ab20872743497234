//! Objects of the cluster, kept in memory by a watch.

use std::fmt::Debug;

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Resource,
    api::ListParams,
    runtime::{WatchStreamExt, reflector, watcher},
};
use serde::de::DeserializeOwned;

use crate::{Error, describe};

/// A watch would only retry for ever, so what can't work is found out first.
pub(super) async fn check_list<K>(kind: &'static str, api: &Api<K>) -> Result<(), Error>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    match api.list_metadata(&ListParams::default().limit(1)).await {
        Ok(_) => Ok(()),
        Err(kube::Error::Api(status)) if status.code == 404 => Err(Error::NoCrds),
        Err(error) => Err(Error::List(kind, describe(&error))),
    }
}

/// The objects with these labels, once all are loaded. They stay current while the events are read.
pub(super) async fn cache<K>(
    kind: &'static str,
    api: Api<K>,
    labels: &str,
) -> Result<(reflector::Store<K>, BoxStream<'static, watcher::Event<K>>), Error>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
{
    check_list(kind, &api).await?;
    let (objects, writer) = reflector::store();
    let events =
        watcher(api, watcher::Config::default().labels(labels)).default_backoff().reflect(writer);
    let mut events = events
        .filter_map(move |event| {
            std::future::ready(
                event.inspect_err(|error| tracing::warn!(%error, kind, "a watch has failed")).ok(),
            )
        })
        .boxed();
    while !matches!(events.next().await, Some(watcher::Event::InitDone) | None) {}
    Ok((objects, events))
}
