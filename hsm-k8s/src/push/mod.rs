//! The controller that copies Secrets onto the devices.

mod apply;
mod plan;
mod source;

use std::{collections::HashSet, sync::Arc};

use futures::{
    StreamExt,
    stream::{BoxStream, select_all},
};
use hsm_store::{Event, Store};
use kube::{
    Client, ResourceExt,
    runtime::{
        reflector::{self, ObjectRef},
        watcher,
    },
};
use tokio::time::Instant;

use crate::{
    Error, HSMPushSecret, SyncOptions,
    cache::cache,
    looks::{edited, keep_looking, those},
    policies::{Policies, RightsChanges},
    secret_watches::SecretWatches,
};

type Key = ObjectRef<HSMPushSecret>;

/// Keeps a Secret copied onto the devices for each [`HSMPushSecret`].
#[must_use]
pub struct SecretPush {
    context: Arc<Context>,
    edits: BoxStream<'static, watcher::Event<HSMPushSecret>>,
    rights: RightsChanges,
}

struct Context {
    client: Client,
    store: Store,
    options: SyncOptions,
    resources: reflector::Store<HSMPushSecret>,
    policies: Policies,
    started: Instant,
}

/// A watch on the Secret of each resource.
struct Sources {
    watches: SecretWatches<Key>,
    followed: HashSet<Key>,
}

impl SecretPush {
    /// Loads the resources and the policies. Writes nothing.
    pub async fn start(client: Client, store: Store, options: SyncOptions) -> Result<Self, Error> {
        let (resources, edits) =
            cache("HSMPushSecrets", options.api(&client), watcher::Config::default()).await?;
        let (policies, rights) = Policies::load(&client, &options).await?;
        let context =
            Context { client, store, options, resources, policies, started: Instant::now() };
        Ok(Self { context: context.into(), edits, rights })
    }

    /// Pushes until `stop` is ready and the work in progress has ended.
    pub async fn run(self, stop: impl Future<Output = ()> + Send + Sync + 'static) {
        let Self { context, edits, rights } = self;
        let (watches, changed) = SecretWatches::new(context.client.clone());
        let mut sources = Sources { watches, followed: HashSet::new() };
        sources.follow_all(&context);
        let [for_edits, for_rights, for_store] = [(); 3].map(|()| context.clone());
        let causes = select_all([
            edits.map(move |event| sources.note(&for_edits, &event)).boxed(),
            changed.map(|key| vec![key]).boxed(),
            rights
                .map(move |namespace| {
                    those(&for_rights.resources, |it| {
                        namespace.is_none() || it.metadata.namespace == namespace
                    })
                })
                .boxed(),
            context
                .store
                .watch("")
                .map(move |event| match event {
                    Event::Written(path) | Event::Deleted(path) => {
                        those(&for_store.resources, |it| it.spec.path == path.as_str())
                    }
                    _ => those(&for_store.resources, |_| true),
                })
                .boxed(),
        ]);
        keep_looking(context.resources.clone(), causes, stop, move |it| {
            apply::look(context.clone(), it)
        })
        .await;
    }
}

impl Sources {
    fn note(&mut self, context: &Context, event: &watcher::Event<HSMPushSecret>) -> Vec<Key> {
        match event {
            watcher::Event::Apply(resource) | watcher::Event::Delete(resource) => {
                self.follow(context, ObjectRef::from_obj(resource));
                // Its path may have come free.
                return those(&context.resources, |it| it.spec.path == resource.spec.path);
            }
            watcher::Event::InitDone => self.follow_all(context),
            _ => {}
        }
        edited(&context.resources, event)
    }

    fn follow_all(&mut self, context: &Context) {
        for key in those(&context.resources, |_| true).into_iter().chain(self.followed.clone()) {
            self.follow(context, key);
        }
    }

    fn follow(&mut self, context: &Context, key: Key) {
        let resource = context.resources.get(&key);
        let resource = resource.filter(|it| {
            context.options.selects(it.spec.parent_ref.as_ref()) && it.spec.check().is_ok()
        });
        let secret = resource.map(|it| {
            ObjectRef::new(&it.spec.secret_name).within(&it.namespace().unwrap_or_default())
        });
        match secret {
            Some(_) => self.followed.insert(key.clone()),
            None => self.followed.remove(&key),
        };
        self.watches.follow(&key, secret);
    }
}
