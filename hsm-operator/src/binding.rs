//! The set that an operator on a machine serves, in two files of its state directory.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hsm_daemon::{read_word, remove_if_present, write_private};
use hsm_store::Binding;

#[derive(Clone)]
pub(crate) struct BindingFiles {
    /// The id of the set. Removing this file forgets the other too.
    set: PathBuf,
    devices: PathBuf,
}

impl BindingFiles {
    pub(crate) fn new(set_file: &Path) -> Self {
        Self { set: set_file.into(), devices: set_file.with_file_name("set-devices") }
    }

    pub(crate) fn read(&self) -> Result<Option<Binding>> {
        let Self { set, devices } = self;
        if !set.try_exists()? {
            remove_if_present(devices)?;
            return Ok(None);
        }
        let id = read_word(set)?.parse().with_context(|| {
            format!("{set:?} holds no id of a set; remove it to pin the set in reach")
        })?;
        let unreadable =
            || format!("{devices:?} can't be read as a list of devices; mend or remove it");
        let text = match devices.try_exists()? {
            true => std::fs::read_to_string(devices).with_context(unreadable)?,
            false => String::new(),
        };
        Binding::from_text(id, &text).map(Some).with_context(unreadable)
    }

    pub(crate) async fn keep(self, binding: Binding) -> Result<()> {
        let write = move || {
            write_private(&self.set, format!("{}\n", binding.set).as_bytes())?;
            write_private(&self.devices, binding.devices_as_text().as_bytes())?;
            tracing::info!(set = %binding.set, "the set is pinned");
            Ok(())
        };
        tokio::task::spawn_blocking(write).await?
    }
}
