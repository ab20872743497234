//! Finding OpenSC, and keeping it from copying what it reads from a card to the disk.

use std::{
    env, fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use hsm_daemon::{create_private_dir, write_private};

const VARIABLE: &str = "OPENSC_CONF";

const NO_FILE_CACHE: &str = "app default {
\tframework pkcs15 {
\t\tuse_file_caching = no;
\t}
}
";

pub(crate) fn locate() -> Result<PathBuf> {
    let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let places = [
        &multiarch,
        "/usr/lib64",
        "/usr/lib",
        "/usr/local/lib",
        "/opt/homebrew/lib",
        "/Library/OpenSC/lib",
        "/run/current-system/sw/lib",
    ];
    let mut modules = places.iter().map(|place| Path::new(place).join("opensc-pkcs11.so"));
    modules.find(|module| module.is_file()).context(
        "OpenSC is not installed; get it with `apt install opensc`, `dnf install opensc` or `brew \
         install opensc`, or give --pkcs11-library",
    )
}

/// Starts this process anew with a configuration of ours, unless the user has named one.
///
/// OpenSC takes its configuration from the environment alone, and a process that has threads
/// can't safely change its own.
pub(crate) fn switch_off_file_cache(module: &Path, state_dir: &Path) -> Result<()> {
    let is_opensc =
        module.file_name().is_some_and(|name| name.to_string_lossy().contains("opensc"));
    if !is_opensc || env::var_os(VARIABLE).is_some() {
        return Ok(());
    }
    let configuration = state_dir.join("opensc.conf");
    create_private_dir(state_dir)?;
    // A full disk must not keep the agent from starting again.
    if !fs::read(&configuration).is_ok_and(|kept| kept == NO_FILE_CACHE.as_bytes()) {
        write_private(&configuration, NO_FILE_CACHE.as_bytes())?;
    }
    let error = Command::new(env::current_exe()?)
        .args(env::args_os().skip(1))
        .env(VARIABLE, configuration)
        .exec();
    Err(error).context("the agent could not restart itself with OpenSC's file cache off")
}
