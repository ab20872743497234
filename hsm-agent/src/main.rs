//! Serves one PKCS#11 token to the hsm-secrets operator.

mod cli;
mod contents;
mod csi;
mod discover;
mod enrol;
mod export;
mod get;
mod opensc;
mod pcscd;
mod serve;
mod setup;
mod token;

use std::process::ExitCode;

use clap::Parser;

use crate::cli::{Cli, Command};

fn main() -> ExitCode {
    let Cli { command, token, serve, log } = Cli::parse();
    // These reasons are for someone at a console, whatever the log's format.
    let mut failure = None;
    let mut plainly = |outcome: anyhow::Result<()>| {
        failure = outcome.err();
        Ok(())
    };
    let code = hsm_daemon::run(&log, async |stop| match (command, token.zip(serve)) {
        (Some(Command::Init(init)), _) => setup::initialize(&init),
        (Some(Command::LocateSofthsm), _) => setup::locate_softhsm(),
        (Some(Command::Export(export)), _) => export::run(export).await,
        (Some(Command::Get(args)), _) => plainly(enrol::until(stop, get::run(args)).await),
        (Some(Command::Discover(discover)), _) => discover::run(*discover, stop).await,
        (Some(Command::Csi(csi)), _) => csi::run(csi, stop).await,
        (Some(Command::Enrol(args)), _) => plainly(enrol::until(stop, enrol::enrol(args)).await),
        (Some(Command::Fetch(args)), _) => plainly(enrol::until(stop, enrol::fetch(args)).await),
        (Some(Command::Identify(tpm)), _) => {
            plainly(enrol::until(stop, enrol::identify(tpm)).await)
        }
        (Some(Command::Pcscd { agent }), _) => pcscd::become_pcscd(agent),
        (None, Some((token, serve))) => serve::run(token, serve, stop).await,
        (None, None) => anyhow::bail!("nothing to do; see --help"),
    });
    failure.map_or(code, |error| {
        eprintln!("Error: {error}");
        ExitCode::FAILURE
    })
}
