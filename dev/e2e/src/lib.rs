//! Builds the workspace's programs for the end-to-end tests and the demo.
//!
//! Cargo builds no other package's programs for a test, so the test would run whatever was built last.

use std::{env, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};

/// Cargo, in the workspace.
pub fn cargo() -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    // Cargo sets these for what it runs, and some build scripts run again whenever one of them changes.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|it| name.to_string_lossy().starts_with(it))
        {
            command.env_remove(name);
        }
    }
    command
}

/// Brings these programs and the examples up to date, in the caller's own profile, and gives their directory.
pub fn build(programs: &[&str]) -> Result<PathBuf> {
    let caller = env::current_exe()?;
    let directory = caller.ancestors().skip(1).find(|it| !it.ends_with("deps"));
    let directory = directory.context("the caller was not built by cargo")?;
    let mut command = cargo();
    // With an example among the targets, the features are those of the tests, so nothing is built twice.
    command.args(["build", "--locked", "--workspace", "--examples"]);
    command.args(programs.iter().flat_map(|name| ["--bin", name]));
    command.args(directory.ends_with("release").then_some("--release"));
    command.arg("--target-dir").arg(directory.join("..").canonicalize()?);
    ensure!(command.status()?.success(), "the programs can't be built");
    Ok(directory.into())
}
