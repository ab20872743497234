//! A real API server, driven as fast as the operator drives it.

use std::{collections::BTreeSet, ops::Range, time::Duration};

use anyhow::{Context, Result};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use hsm_k8s::{HSMSecret, HSMSecretSpec};
use hsm_testkit::ControlPlane;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, Config, Resource, ResourceExt,
    config::Kubeconfig,
    runtime::watcher::{self, Event, watcher},
};

use crate::product::name;

/// As many as the operator has in flight.
const AT_ONCE: usize = 16;
const PATIENCE: Duration = Duration::from_secs(600);

pub(crate) struct Cluster {
    pub(crate) client: Client,
    pub(crate) plane: ControlPlane,
}

pub(crate) type Changes<K> = BoxStream<'static, watcher::Result<Event<K>>>;

impl Cluster {
    pub(crate) async fn start() -> Result<Self> {
        let plane = ControlPlane::start()?;
        let mut config = Config::from_custom_kubeconfig(
            Kubeconfig::read_from(plane.kubeconfig())?,
            &Default::default(),
        )
        .await?;
        config.proxy_url = None;
        Ok(Self { client: config.try_into()?, plane })
    }

    pub(crate) async fn namespace<K>(&self, name: &str) -> Result<Api<K>>
    where
        K: Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>,
    {
        let mut namespace = Namespace::default();
        namespace.metadata.name = Some(name.into());
        Api::all(self.client.clone()).create(&Default::default(), &namespace).await?;
        Ok(Api::namespaced(self.client.clone(), name))
    }
}

pub(crate) async fn side_by_side<T, F: Future<Output = kube::Result<T>>>(
    calls: impl IntoIterator<Item = F>,
) -> Result<Vec<T>> {
    Ok(stream::iter(calls).buffer_unordered(AT_ONCE).try_collect().await?)
}

pub(crate) async fn create(
    api: &Api<HSMSecret>,
    numbers: Range<usize>,
    spec: &HSMSecretSpec,
) -> Result<Vec<HSMSecret>> {
    side_by_side(numbers.map(|number| async move {
        api.create(&Default::default(), &HSMSecret::new(&name(number), spec.clone())).await
    }))
    .await
}

/// The changes from now on.
pub(crate) async fn follow<K>(api: &Api<K>) -> Result<Changes<K>>
where
    K: Resource
        + Clone
        + k8s_openapi::serde::de::DeserializeOwned
        + std::fmt::Debug
        + Send
        + 'static,
{
    let mut changes = watcher(api.clone(), Default::default()).boxed();
    while !matches!(changes.try_next().await?, Some(Event::InitDone)) {}
    Ok(changes)
}

/// Waits until so many objects have been seen in this state.
pub(crate) async fn until<K: ResourceExt>(
    changes: &mut Changes<K>,
    count: usize,
    holds: impl Fn(&K) -> bool,
) -> Result<()> {
    let mut seen = BTreeSet::new();
    while seen.len() < count {
        let next = tokio::time::timeout(PATIENCE, changes.next())
            .await
            .context("nothing changes any more")?;
        if let Some(Ok(Event::Apply(object) | Event::InitApply(object))) = next
            && holds(&object)
        {
            seen.insert(object.name_any());
        }
    }
    Ok(())
}

pub(crate) fn is_synced(resource: &HSMSecret) -> bool {
    resource.status.as_ref().is_some_and(|status| status.sync_status.as_deref() == Some("InSync"))
}
