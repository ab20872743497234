//! Serves one PKCS#11 token to the hsm-secrets operator.

mod cli;
mod opensc;
mod serve;
mod setup;

use std::process::ExitCode;

use clap::Parser;

use crate::cli::{Cli, Command};

fn main() -> ExitCode {
    let Cli { command, serve, log } = Cli::parse();
    hsm_daemon::run(&log, async |stop| match (command, serve) {
        (Some(Command::Init(init)), _) => setup::initialize(&init),
        (Some(Command::LocateSofthsm), _) => setup::locate_softhsm(),
        (None, Some(serve)) => serve::run(serve, stop).await,
        (None, None) => anyhow::bail!("nothing to do; see --help"),
    })
}
