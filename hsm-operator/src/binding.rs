//! The set that an operator on a machine serves, in files of its state directory.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use hsm_core::DeviceId;
use hsm_daemon::{read_word, remove_if_present, write_private};
use hsm_store::Binding;

#[derive(Clone)]
pub(crate) struct BindingFiles {
    /// The id of the set. Removing this file forgets the others too.
    set: PathBuf,
    members: PathBuf,
    given_up: PathBuf,
}

impl BindingFiles {
    pub(crate) fn new(set_file: &Path) -> Self {
        let [members, given_up] = ["members", "given-up"].map(|name| set_file.with_file_name(name));
        Self { set: set_file.into(), members, given_up }
    }

    pub(crate) fn read(&self) -> Result<Option<Binding>> {
        let Self { set, members, given_up } = self;
        if !set.try_exists()? {
            remove_if_present(members)?;
            remove_if_present(given_up)?;
            return Ok(None);
        }
        let mut binding = Binding::new(read_word(set)?.parse().with_context(|| {
            format!("{set:?} holds no id of a set; remove it to pin the set in reach")
        })?);
        (binding.members, binding.given_up) = (read_ids(members)?, read_ids(given_up)?);
        Ok(Some(binding))
    }

    pub(crate) async fn keep(self, binding: Binding) -> Result<()> {
        let write = move || {
            write_private(&self.set, format!("{}\n", binding.set).as_bytes())?;
            write_ids(&self.given_up, &binding.given_up)?;
            write_ids(&self.members, &binding.members)?;
            tracing::info!(set = %binding.set, "the set is pinned");
            Ok(())
        };
        tokio::task::spawn_blocking(write).await?
    }
}

fn read_ids(file: &Path) -> Result<BTreeSet<DeviceId>> {
    let read = || -> Result<_> {
        if !file.try_exists()? {
            return Ok(BTreeSet::new());
        }
        let text = std::fs::read_to_string(file)?;
        Ok(text.split_whitespace().map(str::parse).collect::<Result<_, _>>()?)
    };
    read().with_context(|| format!("{file:?} can't be read as ids of devices; mend or remove it"))
}

fn write_ids(file: &Path, ids: &BTreeSet<DeviceId>) -> Result<()> {
    let lines: String = ids.iter().map(|id| format!("{id}\n")).collect();
    Ok(write_private(file, lines.as_bytes())?)
}
