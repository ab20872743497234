//! The kubectl plugin of hsm-secrets. Its commands come from the Go project hsm-secrets-operator.

mod api;
mod cli;
mod cluster;
mod commands;
mod input;
mod output;
mod prompt;
mod transport;

use std::process::ExitCode;

use clap::Parser;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    // The Kubernetes client takes the default, and this fails only if there is one already.
    drop(hsm_trust::provider().as_ref().clone().install_default());
    let cli = match cli::Cli::try_parse() {
        Ok(cli) => cli,
        // Scripts written for the Go plugin expect 1 for every failure, and clap's would be 2.
        Err(error) => {
            drop(error.print());
            return ExitCode::from(u8::from(error.use_stderr()));
        }
    };
    match commands::run(cli).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("Error: {}", output::inert(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}
