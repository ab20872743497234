//! Objects of the cluster, kept in memory by one watch for each kind and selector.

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    fmt::Debug,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api, Client, Resource,
    api::ListParams,
    runtime::{WatchStreamExt, reflector, watcher},
};
use serde::de::DeserializeOwned;
use tokio::{
    sync::{broadcast, watch},
    task::JoinSet,
    time::{Instant, sleep},
};

use super::error::describe;
use crate::Error;

/// The memory that a page of a list took is not given back.
const PAGE: u32 = 100;

/// A controller that falls further behind gets [`Change::Relisted`].
const BACKLOG: usize = 256;

/// Between a watch's failure and its next list.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// The watches of one cluster. Controllers that start from the same share each watch and its cache.
#[derive(Clone)]
pub struct Watches {
    client: Client,
    running: Arc<Mutex<Running>>,
}

/// By the type, the URL and the two selectors.
type Running = HashMap<(TypeId, String, [Option<String>; 2]), Weak<dyn Any + Send + Sync>>;

/// A kind that can be watched.
pub(crate) trait Kind:
    Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static
{
}

impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static> Kind
    for K
{
}

/// What has happened in a cache. The cache already shows it, and may show later changes too.
#[derive(Clone, Debug)]
pub(crate) enum Change<K> {
    Applied(Arc<K>),
    Deleted(Arc<K>),
    /// Any object may have come, changed or gone.
    Relisted,
}

/// The watch ends once the last of these is dropped.
pub(crate) type Changes<K> = BoxStream<'static, Change<K>>;

struct Watch<K: Kind> {
    cache: reflector::Store<K>,
    changes: broadcast::Sender<Change<K>>,
    is_loaded: watch::Receiver<bool>,
    _task: JoinSet<()>,
}

/// Selects one object. RBAC can allow such a watch by the name.
pub(crate) fn named(name: &str) -> watcher::Config {
    watcher::Config::default().fields(&format!("metadata.name={name}"))
}

/// A watch that lists again after each failure.
///
/// An older etcd may have been restored meanwhile. A watch that went on from its last version
/// would then wait in silence until the cluster got there again.
pub(crate) fn relisting<K>(
    api: Api<K>,
    which: watcher::Config,
) -> BoxStream<'static, watcher::Result<watcher::Event<K>>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let start = move || watcher(api.clone(), which.clone()).boxed();
    let first = (Some(start()), start, Instant::now(), SHORTEST_PAUSE);
    let events = stream::unfold(first, |(events, start, mut began, mut pause)| async move {
        let mut events = match events {
            Some(events) => events,
            None => {
                // A list may succeed and its watch fail at once, so only time shows a recovery.
                let has_lasted = began.elapsed() > LONGEST_PAUSE;
                pause = if has_lasted { SHORTEST_PAUSE } else { LONGEST_PAUSE.min(2 * pause) };
                sleep(pause).await;
                began = Instant::now();
                start()
            }
        };
        let event = events.next().await?;
        let events = event.is_ok().then_some(events);
        Some((event, (events, start, began, pause)))
    });
    events.boxed()
}

impl Watches {
    /// It watches nothing until a controller starts.
    pub fn new(client: Client) -> Self {
        Self { client, running: Arc::default() }
    }

    pub(crate) fn client(&self) -> &Client {
        &self.client
    }

    /// These objects, once all are loaded, and their changes from then on.
    pub(crate) async fn of<K: Kind>(
        &self,
        kind: &'static str,
        api: Api<K>,
        which: watcher::Config,
    ) -> Result<(reflector::Store<K>, Changes<K>), Error> {
        let selectors = [which.label_selector.clone(), which.field_selector.clone()];
        let key = (TypeId::of::<K>(), api.resource_url().to_owned(), selectors);
        let find = |running: &Running| running.get(&key)?.upgrade()?.downcast::<Watch<K>>().ok();
        let mut watch = find(&self.running());
        if watch.is_none() {
            check_list(kind, &api, &which).await?;
        }
        let watch = watch.take().unwrap_or_else(|| {
            let mut running = self.running();
            running.retain(|_, watch| watch.strong_count() > 0);
            // Another controller may have started it during the check.
            let watch = find(&running).unwrap_or_else(|| Watch::start(kind, api, which).into());
            running.insert(key.clone(), Arc::downgrade(&watch) as _);
            watch
        });
        drop(watch.is_loaded.clone().wait_for(|is_loaded| *is_loaded).await);
        Ok((watch.cache.clone(), watch.subscribe()))
    }

    fn running(&self) -> MutexGuard<'_, Running> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K: Kind> Watch<K> {
    fn start(kind: &'static str, api: Api<K>, which: watcher::Config) -> Self {
        // They are most of an object's memory. Only a Secret's are read, to tell which keys are ours.
        let trim = |object: &mut K| {
            drop(object.meta_mut().managed_fields.take_if(|_| K::kind(&()) != "Secret"))
        };
        let (cache, writer) = reflector::store();
        let events = relisting(api, which.page_size(PAGE)).modify(trim);
        let mut events = events.reflect(writer).boxed();
        let changes = broadcast::Sender::new(BACKLOG);
        let (loaded, is_loaded) = watch::channel(false);
        let (mut task, subscribers) = (JoinSet::new(), changes.clone());
        task.spawn(async move {
            while let Some(event) = events.next().await {
                let change = match event {
                    Ok(watcher::Event::Apply(object)) => Change::Applied(object.into()),
                    Ok(watcher::Event::Delete(object)) => Change::Deleted(object.into()),
                    Ok(watcher::Event::InitDone) => Change::Relisted,
                    Ok(watcher::Event::Init | watcher::Event::InitApply(_)) => continue,
                    Err(error) => {
                        tracing::warn!(%error, kind, "a watch has failed");
                        continue;
                    }
                };
                // It fails only while nobody has subscribed yet.
                drop(subscribers.send(change));
                loaded.send_replace(true);
            }
        });
        Self { cache, changes, is_loaded, _task: task }
    }

    fn subscribe(self: Arc<Self>) -> Changes<K> {
        let next = |(mut changes, watch): (broadcast::Receiver<Change<K>>, Arc<Self>)| async {
            // The sender lives as long as `watch`, so the only error is to have fallen behind.
            let change = changes.recv().await.unwrap_or(Change::Relisted);
            Some((change, (changes, watch)))
        };
        stream::unfold((self.changes.subscribe(), self), next).boxed()
    }
}

/// A watch would only retry for ever, so what can't work is found out first.
async fn check_list<K: Kind>(
    kind: &'static str,
    api: &Api<K>,
    which: &watcher::Config,
) -> Result<(), Error> {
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
