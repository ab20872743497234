//! Objects of the cluster, kept in memory by a watch.

use std::fmt::Debug;

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Resource,
    api::{ListParams, ObjectMeta},
    runtime::{WatchStreamExt, reflector, watcher},
};
use serde::de::DeserializeOwned;

use crate::{Error, describe};

/// The memory that a page of a list took is not given back.
const PAGE: u32 = 100;

/// Selects one object. RBAC can allow such a watch by the name.
pub(crate) fn named(name: &str) -> watcher::Config {
    watcher::Config::default().fields(&format!("metadata.name={name}"))
}

/// A watch would only retry for ever, so what can't work is found out first.
pub(crate) async fn check_list<K>(
    kind: &'static str,
    api: &Api<K>,
    which: &watcher::Config,
) -> Result<(), Error>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    let one = ListParams { field_selector: which.field_selector.clone(), ..ListParams::default() }
        .limit(1);
    match api.list_metadata(&one).await {
        Ok(_) => Ok(()),
        Err(kube::Error::Api(status)) if status.code == 404 => Err(Error::NoCrds),
        Err(kube::Error::Api(status)) if status.code == 403 => {
            Err(Error::Forbidden(kind, status.message))
        }
        Err(error) => Err(Error::List(kind, describe(&error))),
    }
}

/// These objects, once all are loaded. They stay current while the events are read.
pub(crate) async fn cache<K>(
    kind: &'static str,
    api: Api<K>,
    which: watcher::Config,
) -> Result<(reflector::Store<K>, BoxStream<'static, watcher::Event<K>>), Error>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
{
    // They are most of an object's memory. Only a Secret's are read, to tell which keys are ours.
    let trim = |object: &mut K| {
        drop(object.meta_mut().managed_fields.take_if(|_| K::kind(&()) != "Secret"))
    };
    trimmed_cache(kind, api, which, trim).await
}

/// As [`cache`], but with only what `trim` leaves of each object.
pub(crate) async fn trimmed_cache<K>(
    kind: &'static str,
    api: Api<K>,
    which: watcher::Config,
    trim: fn(&mut K),
) -> Result<(reflector::Store<K>, BoxStream<'static, watcher::Event<K>>), Error>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
{
    check_list(kind, &api, &which).await?;
    let (objects, writer) = reflector::store();
    let events = watcher(api, which.page_size(PAGE)).default_backoff().modify(trim).reflect(writer);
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

/// What tells an object from others, and whose it is.
pub(crate) fn identity_only(metadata: ObjectMeta) -> ObjectMeta {
    let ObjectMeta { name, namespace, uid, resource_version, owner_references, .. } = metadata;
    ObjectMeta { name, namespace, uid, resource_version, owner_references, ..ObjectMeta::default() }
}
