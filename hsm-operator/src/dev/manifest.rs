//! `dev.json`, which tells scripts that all is up, and where.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf};

use anyhow::Result;
use hsm_daemon::{PinFiles, read_word, write_private};
use serde::Serialize;
use zeroize::Zeroizing;

use super::home::Home;
use crate::local::RecordedPin;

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

    /// A record of the PIN that keeps the file's `pin` true.
    pub(super) fn into_pin_record(self) -> RecordedPin {
        RecordedPin { files: self.pins.clone(), publish: Box::new(move || self.write()) }
    }

    fn write(&self) -> Result<()> {
        let (token, pin) = (read_word(&self.token_file)?, self.pins.shared()?);
        let contents =
            Contents { url: &self.url, token: &token, pin: pin.expose(), devices: &self.devices };
        write_private(&self.file, &Zeroizing::new(serde_json::to_vec_pretty(&contents)?))?;
        tracing::info!(url = self.url, file = ?self.file, "the API's token is in the file");
        Ok(())
    }
}
