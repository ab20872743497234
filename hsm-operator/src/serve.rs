//! The operator, with agents given by address.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hsm_daemon::{PinFiles, Stop, create_private_dir, listen, serve_probes};
use hsm_k8s::{ClusterGate, ClusterOverview, SyncOptions};
use hsm_trust::{LiveIdentity, Role};

use crate::{
    cli::Serve,
    cluster,
    controllers::Controllers,
    metrics::Metrics,
    operator::{self, Health, Operator, RecordedPin},
};

pub(crate) async fn run(args: Serve, stop: Stop) -> Result<()> {
    let tls_files = args.api_tls_cert_file.as_ref().zip(args.api_tls_key_file.as_ref());
    let server = tls_files
        .map(|(certificate, key)| LiveIdentity::from_open_files(certificate, key))
        .transpose()?;
    ensure!(
        server.is_some()
            || args.registry_listen.iter().chain([&args.listen]).all(|it| it.ip().is_loopback())
            || args.allow_plain_http,
        "beyond loopback the API needs --api-tls-cert-file; behind a proxy that adds TLS, give \
         --allow-plain-http"
    );
    let (health, set_file) = (Health::default(), args.state_dir.join("set-id"));
    let probes = listen(args.health_listen, "--health-listen").await?;
    tracing::info!(health = %probes.local_addr()?, "starting");
    let start = async {
        create_private_dir(&args.state_dir)?;
        let listener = listen(args.listen, "--listen").await?;
        let identity = LiveIdentity::from_files(
            Role::Operator,
            &args.tls_cert_file,
            &args.tls_key_file,
            &args.tls_ca_file,
        )?;
        let store =
            operator::open_store(&args.agents, identity.client_config(), Some(&set_file)).await?;
        let mut certificates = vec![("client", &identity)];
        certificates.extend(server.as_ref().map(|it| ("server", it)));
        let (metrics, mut others) =
            (Metrics::new(&store, &certificates, None, Default::default()), Vec::new());
        let tls = server.as_ref().map(LiveIdentity::open_server_config);
        if let Some(address) = args.metrics_listen {
            others.push((listen(address, "--metrics-listen").await?, metrics.routes(None), None));
        }
        if let Some(address) = args.registry_listen {
            others.push((
                listen(address, "--registry-listen").await?,
                crate::registry::routes(&store),
                tls.clone(),
            ));
        }
        let mut api = operator::api(&store, args.token_file.as_deref())?;
        if let Some(pin_file) = &args.pin_file {
            let files = PinFiles::new(pin_file.clone());
            api = api.pin_record(Arc::new(RecordedPin { files, publish: Box::new(|| Ok(())) }));
        }
        let mut sync = None;
        if !args.no_sync {
            let cluster = cluster::connect(args.kubeconfig.as_deref()).await?;
            let client = cluster.client.clone();
            let namespace =
                args.identity.namespace.as_deref().unwrap_or(client.default_namespace());
            let mut options = SyncOptions::in_namespace(namespace);
            options.operator_name.clone_from(&args.identity.operator_name);
            options.namespace.take_if(|_| args.all_namespaces);
            let mut controllers =
                Controllers::start(&client, &store, &options, metrics.sync_counts(), &stop).await?;
            if let Some(address) = args.enrol_listen {
                controllers = controllers.with_approver(&client, &stop).await?;
                let routes = crate::enrolment::routes(&cluster, &store, namespace, &metrics);
                others.push((listen(address, "--enrol-listen").await?, routes, tls.clone()));
            }
            sync = Some(controllers);
            let key = hsm_k8s::session_key(&client, namespace).await?;
            api = api
                .overview(Arc::new(ClusterOverview::new(client.clone(), options)))
                .gate(Arc::new(ClusterGate::new(client)), key.expose());
        }
        anyhow::Ok(Operator {
            store,
            api,
            listener,
            tls,
            sync,
            metrics: Some(metrics),
            others,
            health: health.clone(),
        })
    };
    let operate = async {
        match stop.run_until_cancelled(start).await {
            Some(operator) => operator?.run(stop.clone()).await,
            None => Ok(()),
        }
    };
    tokio::select! {
        ended = operate => ended,
        served = serve_probes(probes, health.clone()) => served.context("the health endpoint has failed"),
    }
}
