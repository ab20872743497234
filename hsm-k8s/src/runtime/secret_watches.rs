//! Following single Secrets that are not ours, without listing or holding any other.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Mutex, PoisonError},
};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client,
    core::PartialObjectMeta,
    runtime::{reflector::ObjectRef, watcher},
};
use tokio::{sync::mpsc, task::JoinSet};

use crate::runtime::watches::{named, relisting};

/// A watched Secret, and the task that ends when it is dropped.
type Watch = (ObjectRef<Secret>, JoinSet<()>);

/// At most one watch for each resource, which `R` names.
pub(crate) struct SecretWatches<R> {
    client: Client,
    watches: Mutex<HashMap<R, Watch>>,
    changed: mpsc::Sender<R>,
}

impl<R: Clone + Eq + Hash + Send + Sync + 'static> SecretWatches<R> {
    /// The stream names a resource when its Secret is made, changed or deleted, and when a watch begins.
    pub(crate) fn new(client: Client) -> (Self, BoxStream<'static, R>) {
        let (changed, mut changes) = mpsc::channel(64);
        let changes = stream::poll_fn(move |context| changes.poll_recv(context));
        (Self { client, watches: Mutex::default(), changed }, changes.boxed())
    }

    /// Sets the Secret that a resource follows. `None` ends its watch.
    pub(crate) fn follow(&self, resource: &R, secret: Option<ObjectRef<Secret>>) {
        let mut watches = self.watches.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(secret) = secret else { return drop(watches.remove(resource)) };
        if watches.get(resource).is_some_and(|(watched, _)| *watched == secret) {
            return;
        }
        let namespace = secret.namespace.as_deref().unwrap_or_default();
        let api = Api::<PartialObjectMeta<Secret>>::namespaced(self.client.clone(), namespace);
        let mut events = relisting(api, named(&secret.name));
        let (mut task, changed, name) = (JoinSet::new(), self.changed.clone(), resource.clone());
        task.spawn(async move {
            while let Some(event) = events.next().await {
                let is_news = !matches!(
                    event,
                    Err(_) | Ok(watcher::Event::Init | watcher::Event::InitApply(_))
                );
                if is_news && changed.send(name.clone()).await.is_err() {
                    return;
                }
            }
        });
        watches.insert(resource.clone(), (secret, task));
    }
}
