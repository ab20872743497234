//! `dev.json`, which tells scripts that all is up, and where.

use std::{collections::BTreeMap, error::Error, net::SocketAddr, path::PathBuf};

use anyhow::Result;
use async_trait::async_trait;
use hsm_api::PinRecord;
use hsm_core::Pin;
use hsm_daemon::{PinFiles, read_credential, write_private};
use serde::Serialize;
use zeroize::Zeroizing;

use super::home::Home;
use crate::operator::RecordedPin;

#[derive(Clone)]
pub(super) struct Manifest {
    file: PathBuf,
    token_file: PathBuf,
    pins: PinFiles,
    url: String,
    devices: Vec<Device>,
}

#[derive(Clone, Serialize)]
pub(super) struct Device {
    pub(super) name: String,
    pub(super) pid: u32,
    pub(super) command: Vec<String>,
    pub(super) env: BTreeMap<&'static str, String>,
}

#[derive(Serialize)]
struct Contents<'a> {
    url: &'a str,
    token: &'a str,
    pin: &'a str,
    devices: &'a [Device],
}

impl Manifest {
    pub(super) fn new(home: &Home, address: SocketAddr, devices: Vec<Device>) -> Self {
        let (file, token_file, pins) =
            (home.manifest_file(), home.token_file(), PinFiles::new(home.pin_file()));
        Self { file, token_file, pins, url: format!("http://{address}"), devices }
    }

    pub(super) fn write(&self) -> Result<()> {
        let (token, pin) = (read_credential(&self.token_file)?, self.pins.shared()?);
        let contents =
            Contents { url: &self.url, token: &token, pin: pin.expose(), devices: &self.devices };
        write_private(&self.file, &Zeroizing::new(serde_json::to_vec_pretty(&contents)?))?;
        tracing::info!(url = self.url, file = ?self.file, "the API's token is in the file");
        Ok(())
    }
}

/// Keeps the file's `pin` true.
#[async_trait]
impl PinRecord for Manifest {
    async fn current(&self) -> Result<Pin, Box<dyn Error + Send + Sync>> {
        RecordedPin(self.pins.clone()).current().await
    }

    async fn record(&self, old: &Pin, new: &Pin) -> Result<(), Box<dyn Error + Send + Sync>> {
        RecordedPin(self.pins.clone()).record(old, new).await?;
        Ok(tokio::task::block_in_place(|| self.write())?)
    }
}
