//! The operator as the chart runs it: one of several replicas, with agents that it installs itself.

mod fleet;
mod ownership;
mod pins;
mod webhook;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use hsm_api::{Api, Owner, PlainHttp, Replicas, serve_mixed};
use hsm_daemon::{Stop, listen, probe_routes, serve_probes};
use hsm_k8s::{
    BackupSchedules, ClusterGate, ClusterOverview, ClusterState, Election, InstallOptions,
    Installer, SERVER_NAME, SyncOptions,
};
use hsm_store::Store;
use tokio::{net::TcpListener, sync::watch, time::sleep};

use self::{fleet::Fleet, ownership::Ownership};
use crate::{cli::Run, cluster, metrics::Metrics, operator::Health};

/// After a hand-over, Services still send requests here for a moment.
const LINGER: Duration = Duration::from_secs(3);

const BUILT_IN_IMAGE: &str = concat!("hsm-secrets:", env!("CARGO_PKG_VERSION"));

pub(crate) async fn run(args: Run, stop: Stop) -> Result<()> {
    let (health, probes) =
        (Health::default(), listen(args.health_listen, "--health-listen").await?);
    tokio::select! {
        ended = operate(&args, &health, &stop) => ended,
        served = serve_probes(probes, health.clone()) => served.context("the health endpoint has failed"),
        () = async { stop.cancelled().await; health.unless_started().await } => Ok(()),
    }
}

async fn operate(args: &Run, health: &Health, stop: &Stop) -> Result<()> {
    let cluster = cluster::connect(None).await?;
    let client = cluster.client.clone();
    let namespace = args.identity.namespace.as_deref().unwrap_or(client.default_namespace());
    let state = ClusterState::new(client.clone(), namespace);
    if args.install_crds {
        hsm_k8s::install_crds(&client).await?;
    }
    if let Some(cluster) = &args.ensure_cluster {
        state.ensure_cluster(cluster).await?;
    }
    let (installer, following) =
        Installer::start(client.clone(), install_options(args, namespace)).await?;
    tokio::select! {
        never = following => match never {},
        ended = serve(args, &cluster, namespace, &installer, health, stop) => ended,
    }
}

fn install_options(args: &Run, namespace: &str) -> InstallOptions {
    let image = |given: &Option<String>| given.clone().filter(|it| !it.is_empty());
    let mut options =
        InstallOptions::new(namespace, image(&args.agent_image).unwrap_or(BUILT_IN_IMAGE.into()));
    options.discovery_image = image(&args.discovery_image).unwrap_or(options.agent_image.clone());
    options.csi_image = image(&args.csi_image);
    (options.api_service, options.webhook_service) =
        (args.api_service.clone(), args.webhook_service.clone());
    options
}

async fn listen_if(address: Option<SocketAddr>, flag: &'static str) -> Result<Option<TcpListener>> {
    Ok(match address {
        Some(address) => Some(listen(address, flag).await?),
        None => None,
    })
}

async fn serve(
    args: &Run,
    cluster: &cluster::Cluster,
    namespace: &str,
    installer: &Installer,
    health: &Health,
    stop: &Stop,
) -> Result<()> {
    let client = &cluster.client;
    let (state, identities) =
        (ClusterState::new(client.clone(), namespace), installer.identities());
    let address = SocketAddr::new(args.pod_ip, args.listen.port());
    let election =
        Election::new(client.clone(), namespace, ownership::identity(&args.pod_name, address));
    let (holder, keeper) = (election.holder(), state.clone());
    let store = Store::builder()
        .bound(state.binding().await?, move |binding| keeper.clone().keep_binding(binding))
        .owner_while(move || holder.borrow().is_us())
        .start()
        .await;
    let mut fleet = Fleet::new(&store, installer);
    fleet.catch_up().await?;

    let (owner, closing) = (watch::Sender::new(Owner::Nobody), Stop::new());
    let replicas = Replicas::new(
        owner.subscribe(),
        SERVER_NAME.try_into()?,
        identities.client.client_config(),
    );
    let mut sync = SyncOptions::in_namespace(namespace);
    (sync.namespace, sync.operator_name) = (None, args.identity.operator_name.clone());
    let gate = Arc::new(ClusterGate::new(client.clone()));
    let api = Api::new(store.clone())
        .gate(gate.clone(), hsm_k8s::session_key(client, namespace).await?.expose())
        .overview(Arc::new(ClusterOverview::new(client.clone(), sync.clone())))
        .pin_record(Arc::new(pins::InSecret(state.clone())))
        .replicas(replicas.clone())
        .stop_on(closing.clone());
    let certificates = [
        ("agent", &identities.agent),
        ("client", &identities.client),
        ("node", &identities.node),
        ("server", &identities.server),
    ];
    let (backups, follow_backups) = BackupSchedules::watch(client.clone(), namespace).await?;
    let metrics = Metrics::new(&store, &certificates, Some(election.holder()), backups);
    let open = async |listener: Option<TcpListener>, routes, plain| {
        if let Some(listener) = listener {
            serve_mixed(
                listener,
                routes,
                Some(identities.server.open_server_config()),
                plain,
                closing.clone(),
            )
            .await;
        }
    };
    let plain = |allowed, otherwise| if allowed { PlainHttp::Allowed } else { otherwise };
    let servers = futures::future::join5(
        open(
            listen_if(args.registry_listen, "--registry-listen").await?,
            crate::registry::routes(&store),
            plain(args.plain_registry_tokens, PlainHttp::FromLoopback),
        ),
        open(
            listen_if(args.enrol_listen, "--enrol-listen").await?,
            crate::enrolment::routes(cluster, &store, namespace, &metrics),
            PlainHttp::Refused,
        ),
        open(
            listen_if((!args.no_api).then_some(args.listen), "--listen").await?,
            probe_routes(health.clone()).merge(metrics.count_requests(api.into_router())),
            plain(args.allow_plain_http, PlainHttp::FromLoopback),
        ),
        open(
            listen_if(
                args.webhook_service.as_ref().map(|_| args.webhook_listen),
                "--webhook-listen",
            )
            .await?,
            webhook::routes(namespace, &metrics),
            PlainHttp::Refused,
        ),
        open(
            listen_if(args.metrics_listen, "--metrics-listen").await?,
            metrics.routes((!args.plain_metrics).then_some(gate)),
            plain(args.plain_metrics, PlainHttp::Refused),
        ),
    );

    let ownership = Ownership {
        client,
        store: &store,
        installer,
        sync,
        enrols: args.enrol_listen.is_some(),
        counts: metrics.sync_counts(),
        owner,
        replicas,
    };
    let handed_over = Stop::new();
    let close = async {
        handed_over.cancelled().await;
        sleep(LINGER).await;
        closing.cancel();
    };
    tracing::info!(%address, "serving");
    health.start(&store);
    tokio::select! {
        _ = futures::future::join(servers, close) => Ok(()),
        failed = ownership.run(election, stop, &handed_over) => failed,
        failed = fleet.follow() => failed,
        never = follow_backups => match never {},
        failed = state.follow_binding(&store) => Ok(failed?),
    }
}
