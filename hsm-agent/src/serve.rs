//! Serving a device.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use hsm_core::{HsmClient, MemoryClient};
use hsm_daemon::{DirectoryLock, Probe, Stop, create_private_dir, listen, serve_probes};
use hsm_pkcs11::{Pkcs11Client, Pkcs11Config, Provision};
use hsm_trust::{LiveIdentity, Role};

use crate::{
    cli::{Serve, Token},
    pcscd::Pcscd,
    token,
};

/// A hang that outlasts this fails the liveness probe, since only a new process ends it.
const HOPELESS_HANG: Duration = Duration::from_secs(120);

/// How long the operator's calls may take to end when the agent is stopped.
const DRAIN: Duration = Duration::from_secs(5);

#[derive(Clone)]
struct Agent {
    device: Arc<dyn HsmClient>,
    token: Option<Arc<Pkcs11Client>>,
}

pub(crate) async fn run(token: Token, args: Serve, stop: Stop) -> Result<()> {
    let files = args.pkcs11_library.as_ref().zip(args.pin_file.as_ref());
    let config =
        files.map(|(module, pin_file)| token::configure(&token, module, pin_file)).transpose()?;
    let _lock = DirectoryLock::take(&token.state_dir)?;
    let tls = LiveIdentity::from_files(
        Role::Agent,
        &args.tls_cert_file,
        &args.tls_key_file,
        &args.tls_client_ca_file,
    )?
    .server_config();
    let listener = listen(args.listen, "--listen").await?;
    let probes = listen(args.health_listen, "--health-listen").await?;
    let (address, health) = (listener.local_addr()?, probes.local_addr()?);

    args.token_dir.as_deref().map(create_private_dir).transpose()?;
    let mut pcscd =
        if args.pcscd { Some(Pcscd::start_within(&token.state_dir).await?) } else { None };
    let agent = match config {
        Some(config) => {
            let token = Arc::new(Pkcs11Client::start(tune(config, &token, &args))?);
            Agent { device: token.clone(), token: Some(token) }
        }
        None => {
            tracing::warn!("the device is in memory: nothing is kept when this agent ends");
            Agent { device: Arc::new(MemoryClient::new()), token: None }
        }
    };
    let announce = async {
        match agent.first_opening().await {
            Err(error) if args.wait_for_token => tracing::warn!(%error, "waiting for the token"),
            opened => opened?,
        }
        tracing::info!(device = token.device_name, %address, %health, "serving");
        stop.cancelled().await;
        tokio::time::sleep(DRAIN).await;
        anyhow::Ok(())
    };
    let result = tokio::select! {
        ended = announce => ended,
        served = hsm_remote::serve(agent.device.clone(), listener, tls, stop.cancelled()) => served.map_err(Into::into),
        served = serve_probes(probes, agent.clone()) => served.context("the health endpoint has failed"),
        Some(never) = async { Some(pcscd.as_mut()?.keep_running(agent.token.as_deref()).await) } => match never {},
    };
    if let Some(token) = &agent.token
        && let Err(error) = token.close().await
    {
        tracing::warn!(%error, "the token was not closed");
    }
    if let Some(pcscd) = &mut pcscd {
        pcscd.stop().await;
    }
    result
}

fn tune(mut config: Pkcs11Config, token: &Token, args: &Serve) -> Pkcs11Config {
    config.overrides.profile = args.profile;
    config.overrides.max_objects = args.max_objects;
    config.overrides.object_bytes = args.object_bytes;
    config.write_lock = args.write_lock.clone();
    config.scrub_interval = Duration::from_hours(args.scrub_hours.into());
    config.provision =
        args.provision.as_ref().map(|it| Provision::new(it, token.state_dir.join("provisioning")));
    config
}

impl Agent {
    async fn first_opening(&self) -> Result<(), hsm_pkcs11::OpenError> {
        match &self.token {
            Some(token) => token.first_opening().await,
            None => Ok(()),
        }
    }
}

impl Probe for Agent {
    fn live(&self) -> Result<(), String> {
        match self.token.as_ref().and_then(|token| token.hung_for()) {
            Some(hang) if hang > HOPELESS_HANG => Err("the PKCS#11 module hangs".into()),
            _ => Ok(()),
        }
    }

    async fn ready(&self) -> Result<(), String> {
        self.device.info().await.map(drop).map_err(|error| error.to_string())
    }
}
