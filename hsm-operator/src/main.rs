//! Mirrors secrets across hardware security modules and delivers them to Kubernetes.

mod binding;
mod cli;
mod cluster;
mod controllers;
mod dev;
mod enrolment;
mod metrics;
mod operator;
mod registry;
mod run;
mod serve;

use std::{io::Write, process::ExitCode};

use clap::Parser;

use crate::cli::{Cli, Command};

fn main() -> ExitCode {
    let Cli { command, log } = Cli::parse();
    // The Kubernetes client takes the default, and this fails only if there is one already.
    drop(hsm_trust::provider().as_ref().clone().install_default());
    hsm_daemon::run(&log, async |stop| match command {
        Command::Run(args) => run::run(*args, stop).await,
        Command::Serve(args) => serve::run(*args, stop).await,
        Command::Dev(args) => dev::run(args, stop).await,
        Command::Crds => {
            let list =
                serde_json::json!({ "apiVersion": "v1", "kind": "List", "items": hsm_k8s::crds() });
            Ok(writeln!(std::io::stdout(), "{list:#}")?)
        }
    })
}
