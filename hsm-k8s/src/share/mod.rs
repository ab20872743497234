//! The controller that keeps an `HSMSecret` in many namespaces.

mod plan;

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream, select_all},
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, PostParams, Preconditions},
    runtime::{
        reflector::{ObjectRef, Store},
        watcher::{Config, Event},
    },
};

use self::plan::{Plan, Standing, Write, is_own};
use crate::{
    Error, FIELD_MANAGER, HSMSecret, HSMSharedSecret, SyncOptions,
    cache::{cache, trimmed_cache},
    describe,
    events::Notice,
    looks::{RETRY, edited, keep_looking, those},
    status::{Verdict, unless_overtaken, write_status},
};

const WRITES_AT_ONCE: usize = 8;

/// Keeps the [`HSMSecret`]s that each [`HSMSharedSecret`] asks for.
#[must_use]
pub struct SecretSharing {
    context: Arc<Context>,
    causes: BoxStream<'static, Vec<ObjectRef<HSMSharedSecret>>>,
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
        let (resources, edits) = cache::<HSMSharedSecret>(
            "HSMSharedSecrets",
            Api::all(client.clone()),
            Config::default(),
        )
        .await?;
        let (namespaces, moves) =
            cache("Namespaces", Api::all(client.clone()), Config::default()).await?;
        let (copies, changes) =
            trimmed_cache("HSMSecrets", options.api(&client), Config::default(), plan::trim)
                .await?;
        let [for_edits, for_moves, for_changes] = [(); 3].map(|()| resources.clone());
        let causes = select_all([
            edits.map(move |event| edited(&for_edits, &event)).boxed(),
            moves
                .map(move |event| {
                    those(&for_moves, |_| !matches!(event, Event::Init | Event::InitApply(_)))
                })
                .boxed(),
            changes
                .map(move |event| match event {
                    Event::Apply(copy) | Event::Delete(copy) => those(&for_changes, |it| {
                        it.copy_name() == copy.name_any() || is_own(it, &copy)
                    }),
                    event => those(&for_changes, |_| matches!(event, Event::InitDone)),
                })
                .boxed(),
        ]);
        Ok(Self {
            context: Context { client, options, resources, namespaces, copies }.into(),
            causes: causes.boxed(),
        })
    }

    /// Shares until `stop` is ready and the work in progress has ended.
    pub async fn run(self, stop: impl Future<Output = ()> + Send + Sync + 'static) {
        let Self { context, causes } = self;
        keep_looking(context.resources.clone(), causes, stop, move |it| look(context.clone(), it))
            .await;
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
    let verdict = match resource.check() {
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
