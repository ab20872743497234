//! The controller that keeps an `HSMSecret` in many namespaces.

mod plan;

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    stream::{self, BoxStream, select_all},
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, PostParams, Preconditions},
    runtime::{reflector::Store, watcher::Config},
};

pub(crate) use self::plan::check_spec;
use self::plan::{Plan, Standing, Write, is_own};
use crate::{
    Error, FIELD_MANAGER, HSMSecret, HSMSharedSecret, SyncOptions, Watches,
    runtime::{
        error::describe,
        events::Notice,
        scheduler::{RETRY, Requests, all, asking, edited, run_on_cache, those},
        status::{Verdict, unless_overtaken, write_status},
        watches::Change,
    },
};

const WRITES_AT_ONCE: usize = 8;

/// Keeps the [`HSMSecret`]s that each [`HSMSharedSecret`] asks for.
#[must_use]
pub struct SecretSharing {
    context: Arc<Context>,
    requests: BoxStream<'static, Requests>,
}

struct Context {
    client: Client,
    options: SyncOptions,
    resources: Store<HSMSharedSecret>,
    namespaces: Store<Namespace>,
    copies: Store<HSMSecret>,
}

impl SecretSharing {
    /// Loads the resources and the namespaces. Writes nothing.
    pub async fn start(client: Client, options: SyncOptions) -> Result<Self, Error> {
        Self::start_on(&Watches::new(client), options).await
    }

    pub(super) fn failing(&self) -> super::sync::Failing {
        super::sync::Failing::among(self.context.resources.clone())
    }

    pub(super) async fn start_on(watches: &Watches, options: SyncOptions) -> Result<Self, Error> {
        let client = watches.client().clone();
        let (resources, resource_changes) =
            watches.of("HSMSharedSecrets", Api::all(client.clone()), Config::default()).await?;
        let (namespaces, namespace_changes) =
            watches.of("Namespaces", Api::all(client.clone()), Config::default()).await?;
        let (copies, copy_changes) =
            watches.of("HSMSecrets", options.api(&client), Config::default()).await?;
        let context = Arc::new(Context { client, options, resources, namespaces, copies });
        let requests = select_all([
            asking(resource_changes, &context, |context, change| {
                edited(&context.resources, &change)
            }),
            asking(namespace_changes, &context, |context, _| all(&context.resources)),
            asking(copy_changes, &context, |context, change| match change {
                Change::Applied(copy) | Change::Deleted(copy) => those(&context.resources, |it| {
                    it.copy_name() == copy.name_any() || is_own(it, &copy)
                }),
                Change::Relisted => all(&context.resources),
            }),
        ]);
        Ok(Self { context, requests: requests.boxed() })
    }

    /// Shares until `stop` is ready and the work in progress has ended.
    pub async fn run(self, stop: impl Future<Output = ()> + Send + Sync + 'static) {
        let Self { context, requests } = self;
        let resources = context.resources.clone();
        run_on_cache(resources, requests, move |it| look(context.clone(), it), stop.boxed()).await;
    }
}

async fn look(
    context: Arc<Context>,
    resource: Arc<HSMSharedSecret>,
) -> kube::Result<Option<Duration>> {
    let Context { client, options, .. } = &*context;
    if !options.selects(resource.spec.template.parent_ref.as_ref())
        || resource.metadata.deletion_timestamp.is_some()
    {
        return Ok(None);
    }
    let before = resource.status.clone().unwrap_or_default();
    let (mut status, mut pause) = (before.clone(), None);
    let verdict = match check_spec(&resource) {
        Err(cause) => {
            Verdict::no("Invalid", format!("{cause}; the HSMSecrets are left as they are"))
        }
        Ok(()) => {
            let namespaces = context.namespaces.state_filter(|it| {
                options.namespace.is_none() || it.metadata.name == options.namespace
            });
            let name = resource.copy_name();
            let copies = context.copies.state_filter(|it| {
                it.metadata.name.as_ref() == Some(&name) || is_own(&resource, it)
            });
            let Plan { writes, mut standings } = plan::plan(&resource, &namespaces, &copies);
            let sending =
                Vec::from_iter(writes.into_iter().map(|write| send(client.clone(), write)));
            let sent: Vec<_> = stream::iter(sending).buffered(WRITES_AT_ONCE).collect().await;
            for (namespace, cause) in sent.into_iter().filter_map(Result::err) {
                standings.insert(namespace, Standing::Failing(cause));
                pause = Some(RETRY);
            }
            plan::count(&standings, &mut status)
        }
    };
    // One event when trouble begins, and not one for each namespace.
    let is_news =
        !before.conditions.iter().any(|it| it.type_ == "Ready" && it.reason == verdict.reason);
    let notice = (is_news && ["Invalid", "Failing"].contains(&verdict.reason))
        .then(|| Notice::warning(verdict.reason, &verdict.message));
    verdict.record(&mut status.conditions, "Ready", &*resource, Timestamp::now());
    if status != before
        && write_status(&Api::all(client.clone()), &*resource, &status).await?.is_some()
        && let Some(notice) = notice
    {
        notice.publish(client, &*resource).await;
    }
    Ok(pause)
}

/// Each write holds only for the version that it was planned for. The error names the namespace.
async fn send(client: Client, write: Write) -> Result<(), (String, String)> {
    let (Write::Create(copy) | Write::Replace(copy) | Write::Delete(copy)) = &write;
    let (namespace, name) = (copy.namespace().unwrap_or_default(), copy.name_any());
    let api = Api::<HSMSecret>::namespaced(client, &namespace);
    let posting = PostParams { field_manager: Some(FIELD_MANAGER.into()), dry_run: false };
    let sent = match &write {
        Write::Create(_) => api.create(&posting, copy).await.map(drop),
        Write::Replace(_) => api.replace(&name, &posting, copy).await.map(drop),
        Write::Delete(_) => {
            let this_version =
                Preconditions { resource_version: copy.resource_version(), uid: copy.uid() };
            api.delete(&name, &DeleteParams::default().preconditions(this_version)).await.map(drop)
        }
    };
    unless_overtaken(sent).map(drop).map_err(|error| {
        (namespace, format!("the HSMSecret {name} can't be written: {}", describe(&error)))
    })
}
