//! What `serve` and `dev` have in common: the store, the API and the controller, wired together.

use std::{
    path::Path,
    sync::{Arc, OnceLock},
};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use futures::future::{OptionFuture, join_all};
use hsm_api::{Api, PinRecord, RecordError};
use hsm_core::Pin;
use hsm_daemon::{PinFiles, Probe, Stop, probe_routes, read_word};
use hsm_remote::RemoteClient;
use hsm_store::Store;
use hsm_trust::Role;
use rustls::{ClientConfig, ServerConfig};
use tokio::net::TcpListener;

use crate::{binding::BindingFiles, controllers::Controllers, metrics::Metrics};

const SHORTEST_TOKEN: usize = 16;

/// Ready once everything has started. Missing devices don't count: the API must be there to say so.
#[derive(Clone, Default)]
pub(crate) struct Health(Arc<OnceLock<Store>>);

impl Health {
    pub(crate) fn start(&self, store: &Store) {
        self.0.get_or_init(|| store.clone());
    }

    /// Ready at once while there is nothing to wind down, and otherwise never.
    pub(crate) async fn unless_started(&self) {
        if self.0.get().is_some() {
            std::future::pending().await
        }
    }
}

impl Probe for Health {
    fn live(&self) -> Result<(), String> {
        self.0
            .get()
            .is_none_or(Store::is_running)
            .then_some(())
            .ok_or("the store has stopped".into())
    }

    async fn ready(&self) -> Result<(), String> {
        self.0.get().ok_or("starting")?;
        self.live()
    }
}

pub(crate) struct RecordedPin {
    pub(crate) files: PinFiles,
    /// Runs after a new PIN is recorded.
    pub(crate) publish: Box<dyn Fn() -> Result<()> + Send + Sync>,
}

#[async_trait]
impl PinRecord for RecordedPin {
    async fn current(&self) -> Result<Pin, RecordError> {
        Ok(self.files.shared()?)
    }

    async fn has_previous(&self) -> Result<bool, RecordError> {
        Ok(self.files.has_previous())
    }

    async fn record(&self, old: &Pin, new: &Pin) -> Result<(), RecordError> {
        tokio::task::block_in_place(|| {
            self.files.record(old, new)?;
            Ok((self.publish)()?)
        })
    }

    async fn forget_previous(&self) -> Result<(), RecordError> {
        Ok(self.files.forget_previous()?)
    }

    async fn own_pin(&self, device: &str) -> Result<Option<Pin>, RecordError> {
        Ok(self.files.own(device)?)
    }

    async fn set_own_pin(&self, device: &str, pin: Option<&Pin>) -> Result<(), RecordError> {
        Ok(tokio::task::block_in_place(|| self.files.set_own(device, pin))?)
    }
}

/// The API of a store, for whoever has the token in this file.
pub(crate) fn api(store: &Store, token_file: Option<&Path>) -> Result<Api> {
    let Some(token_file) = token_file else { return Ok(Api::new(store.clone())) };
    let token = read_word(token_file)?;
    ensure!(
        token.len() >= SHORTEST_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "the token in {token_file:?} must be {SHORTEST_TOKEN} or more ASCII characters with no blank; \
         make one with `openssl rand -hex 32`"
    );
    Ok(Api::new(store.clone()).bearer_token(&token))
}

/// A store of these agents, each given by name and address.
pub(crate) async fn open_store(
    agents: &[(String, String)],
    tls: ClientConfig,
    set_file: Option<&Path>,
) -> Result<Store> {
    let mut builder = Store::builder();
    if let Some(files) = set_file.map(BindingFiles::new) {
        builder = builder.bound(files.read()?, move |binding| files.clone().keep(binding));
    }
    for (at, (name, address)) in agents.iter().enumerate() {
        let is_apart = |other: &(String, String)| other.0 != *name && other.1 != *address;
        ensure!(
            agents[..at].iter().all(is_apart),
            "the name or the address of {name} is given twice; give each agent once"
        );
        builder = builder.device(
            name,
            Arc::new(RemoteClient::new(address, Role::Agent.server_name(), tls.clone())?),
        );
    }
    Ok(builder.start().await)
}

/// Everything that has started.
pub(crate) struct Operator {
    pub(crate) store: Store,
    pub(crate) api: Api,
    pub(crate) listener: TcpListener,
    pub(crate) tls: Option<ServerConfig>,
    pub(crate) sync: Option<Controllers>,
    pub(crate) metrics: Option<Metrics>,
    /// What is served beside the API.
    pub(crate) others: Vec<(TcpListener, axum::Router, Option<ServerConfig>)>,
    pub(crate) health: Health,
}

impl Operator {
    pub(crate) async fn run(self, stop: Stop) -> Result<()> {
        let Self { store, api, listener, tls, sync, metrics, others, health } = self;
        tracing::info!(address = %listener.local_addr()?, sync = sync.is_some(), "serving");
        health.start(&store);
        let mut routes = api.stop_on(stop.clone()).into_router();
        if let Some(metrics) = metrics {
            routes = metrics.count_requests(routes);
        }
        let routes = probe_routes(health).merge(routes);
        let serving = async {
            let servers = others.into_iter().chain([(listener, routes, tls)]);
            join_all(servers.map(|(listener, routes, tls)| {
                hsm_api::serve(listener, routes, tls, stop.clone())
            }))
            .await;
            anyhow::Ok(())
        };
        let syncing =
            async { OptionFuture::from(sync.map(Controllers::run)).await.unwrap_or(Ok(())) };
        tokio::try_join!(serving, syncing).map(drop)
    }
}
