//! The mirror's promises, on real agents and SoftHSM tokens.

mod damage;
mod kills;
mod life;
mod moving;
mod outages;
mod secrecy;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;

/// Every file below a directory, with its bytes.
pub(crate) fn files_under(path: &Path) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    if !path.is_dir() {
        return Ok([(path.into(), fs::read(path)?)].into());
    }
    let below = fs::read_dir(path)?.map(|entry| files_under(&entry?.path()));
    Ok(below.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

pub(crate) fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    for (file, bytes) in files_under(from)? {
        let copy = to.join(file.strip_prefix(from)?);
        fs::create_dir_all(copy.parent().unwrap_or(to))?;
        fs::write(copy, bytes)?;
    }
    Ok(())
}
