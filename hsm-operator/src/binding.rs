//! The set that an operator on a machine serves, in two files of its state directory.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hsm_daemon::{read_word, remove_if_present, write_private};
use hsm_store::Binding;

#[derive(Clone)]
pub(crate) struct BindingFiles {
    /// The id of the set. Removing this file forgets the other one too.
    set: PathBuf,
    /// The ids of the devices that it gave up, one on each line.
    given_up: PathBuf,
}

impl BindingFiles {
    pub(crate) fn new(set_file: &Path) -> Self {
        Self { set: set_file.into(), given_up: set_file.with_file_name("given-up") }
    }

    pub(crate) fn read(&self) -> Result<Option<Binding>> {
        let Self { set: set_file, given_up } = self;
        if !set_file.try_exists()? {
            remove_if_present(given_up)?;
            return Ok(None);
        }
        let set = read_word(set_file)?.parse().with_context(|| {
            format!("{set_file:?} holds no id of a set; remove it to pin the set in reach")
        })?;
        let read_ids = || -> Result<Vec<_>> {
            if !given_up.try_exists()? {
                return Ok(Vec::new());
            }
            let text = std::fs::read_to_string(given_up)?;
            Ok(text.split_whitespace().map(str::parse).collect::<Result<_, _>>()?)
        };
        let ids = read_ids().with_context(|| {
            format!("{given_up:?} can't be read as ids of devices; mend it, or remove it")
        })?;
        Ok(Some(Binding::new(set, ids)))
    }

    pub(crate) async fn keep(self, binding: Binding) -> Result<()> {
        let write = move || {
            write_private(&self.set, format!("{}\n", binding.set).as_bytes())?;
            let ids: String = binding.given_up.iter().map(|id| format!("{id}\n")).collect();
            if !ids.is_empty() || self.given_up.exists() {
                write_private(&self.given_up, ids.as_bytes())?;
            }
            tracing::info!(set = %binding.set, "the set is pinned");
            Ok(())
        };
        tokio::task::spawn_blocking(write).await?
    }
}
