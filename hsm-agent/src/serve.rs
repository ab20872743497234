//! Serving a device.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use hsm_core::{HsmClient, MemoryClient};
use hsm_daemon::{DirectoryLock, PinFiles, Probe, Stop, listen, serve_probes};
use hsm_pkcs11::{PinSource, Pins, Pkcs11Client, Pkcs11Config};
use hsm_trust::{Identity, Role};

use crate::{cli::Serve, opensc};

/// A hang that outlasts this fails the liveness probe, since only a new process ends it.
const HOPELESS_HANG: Duration = Duration::from_secs(120);

/// How long the operator's calls may take to end when the agent is stopped.
const DRAIN: Duration = Duration::from_secs(5);

#[derive(Clone)]
struct Agent {
    device: Arc<dyn HsmClient>,
    token: Option<Arc<Pkcs11Client>>,
}

struct DevicePins {
    files: PinFiles,
    device: String,
}

pub(crate) async fn run(args: Serve, stop: Stop) -> Result<()> {
    if let Some(module) = &args.pkcs11_library {
        opensc::switch_off_file_cache(module, &args.state_dir)?;
    }
    let _lock = DirectoryLock::take(&args.state_dir)?;
    let tls = Identity::from_files(
        Role::Agent,
        &args.tls_cert_file,
        &args.tls_key_file,
        &args.tls_client_ca_file,
    )?
    .server_config()?;
    let listener = listen(args.listen, "--listen").await?;
    let probes = listen(args.health_listen, "--health-listen").await?;
    let (address, health) = (listener.local_addr()?, probes.local_addr()?);

    let agent = match args.pkcs11_library.as_ref().zip(args.pin_file.as_ref()) {
        Some((module, pin_file)) => {
            let token = Arc::new(Pkcs11Client::start(configure(&args, module, pin_file))?);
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
        tracing::info!(device = args.device_name, %address, %health, "serving");
        stop.cancelled().await;
        tokio::time::sleep(DRAIN).await;
        anyhow::Ok(())
    };
    let result = tokio::select! {
        ended = announce => ended,
        served = hsm_remote::serve(agent.device.clone(), listener, tls, stop.cancelled()) => served.map_err(Into::into),
        served = serve_probes(probes, agent.clone()) => served.context("the health endpoint has failed"),
    };
    if let Some(token) = &agent.token
        && let Err(error) = token.close().await
    {
        tracing::warn!(%error, "the token was not closed");
    }
    result
}

fn configure(args: &Serve, module: &Path, pin_file: &Path) -> Pkcs11Config {
    let pins =
        DevicePins { files: PinFiles::new(pin_file.into()), device: args.device_name.clone() };
    let mut config = Pkcs11Config::new(module, pins);
    config.selector.label = args.token_label.clone().filter(|label| !label.is_empty());
    config.selector.serial = args.token_serial.clone();
    config.selector.slot = args.slot_id;
    config.attempts_file = Some(args.state_dir.join("pin-attempts"));
    config.overrides.profile = args.profile;
    config.overrides.max_objects = args.max_objects;
    config.overrides.object_bytes = args.object_bytes;
    config.write_lock = args.write_lock.clone();
    config.scrub_interval = Duration::from_hours(args.scrub_hours.into());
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

impl PinSource for DevicePins {
    fn pins(&self) -> Result<Pins, Box<dyn std::error::Error + Send + Sync>> {
        let (pin, previous) = self.files.read(&self.device)?;
        Ok(Pins::new(pin).with_previous(previous))
    }
}
