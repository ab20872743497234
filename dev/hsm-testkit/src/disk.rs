//! A real disk that is small enough to fill.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::{Process, eventually, scratch};

/// A tmpfs of 1 MiB. It is mounted in a namespace of its own, and so needs no root.
pub struct SmallDisk {
    path: PathBuf,
    _holder: Process,
    _directory: TempDir,
}

impl SmallDisk {
    /// Mounts an empty one.
    pub fn mount() -> Result<Self> {
        let directory = scratch("hsm-disk-")?;
        let script = "mkdir disk; mount -t tmpfs -o size=1m tmpfs disk; : > ready; exec sleep 3600";
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-ec", script]).current_dir(&directory);
        let mut holder = Process::spawn(&mut command, &directory.path().join("log"))?;
        eventually("the disk is mounted", || {
            holder.check_running()?;
            ensure!(directory.path().join("ready").exists());
            Ok(())
        })?;
        let path = format!("/proc/{}/cwd/disk", holder.id()).into();
        Ok(Self { path, _holder: holder, _directory: directory })
    }

    /// Where processes outside its namespace find it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Takes all of its room but this many bytes.
    pub fn fill_but(&self, free: u64) -> Result<()> {
        let mut filler = File::create(self.path.join("filler"))?;
        let full = filler.write_all(&vec![0; 2 << 20]);
        ensure!(full.is_err_and(|error| error.kind() == ErrorKind::StorageFull));
        Ok(filler.set_len(filler.metadata()?.len() - free)?)
    }

    /// Gives back the room that [`SmallDisk::fill_but`] has taken.
    pub fn make_room(&self) -> Result<()> {
        Ok(fs::remove_file(self.path.join("filler"))?)
    }
}
