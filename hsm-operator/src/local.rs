//! What `serve` and `dev` have in common: agents at fixed addresses, and a PIN and a token in files.

use std::{path::Path, sync::Arc};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use hsm_core::Pin;
use hsm_daemon::{PinFiles, read_word};
use hsm_remote::RemoteClient;
use hsm_store::{PinRecord, RecordError, Store};
use hsm_trust::Role;
use rustls::ClientConfig;
use zeroize::Zeroizing;

use crate::binding::BindingFiles;

const SHORTEST_TOKEN: usize = 16;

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

/// The token that may do everything.
pub(crate) fn read_token(token_file: &Path) -> Result<Zeroizing<String>> {
    let token = read_word(token_file)?;
    ensure!(
        token.len() >= SHORTEST_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "the token in {token_file:?} must be {SHORTEST_TOKEN} or more ASCII characters with no blank; \
         make one with `openssl rand -hex 32`"
    );
    Ok(token)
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
