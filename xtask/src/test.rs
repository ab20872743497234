//! `cargo xtask test`.

use std::{
    io::{BufRead, BufReader},
    process::{Command, ExitCode, Stdio},
};

use anyhow::{Context, Result};
use hsm_testkit::tools;

use crate::{Artifact, build, cargo};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The suite to run [default: all of them]
    suite: Option<Suite>,
    /// Rounds of SIGKILL on real processes
    #[arg(long, value_name = "N")]
    kills: Option<u64>,
    /// Histories to simulate
    #[arg(long, value_name = "N")]
    histories: Option<u64>,
    /// Files to fuzz the plugin's parsers with
    #[arg(long, value_name = "N")]
    inputs: Option<u64>,
    /// The seed of the first round or history. A failure prints the one that replays it
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Build with optimisations, which pays off in long runs
    #[arg(long)]
    release: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Suite {
    /// The mirror, the store and the tokens, with their proofs
    Mirror,
    /// The REST API
    Api,
    /// Sync into a real kube-apiserver
    Kubernetes,
    /// Who may do what, against a real kube-apiserver, and the Go operator's transcript
    Access,
    /// `kubectl hsm`, backups, and tokens of the Go operator
    Plugin,
    /// The binaries, their flags and `dev`
    Programs,
    /// The examples in the documentation
    Docs,
}

#[derive(Default)]
struct Tally {
    passed: u64,
    failed: u64,
}

impl Suite {
    /// Which tests of a package belong to the suite: those whose names hold this text.
    fn filter(self, package: &str) -> Option<&'static str> {
        match (self, package) {
            (
                Self::Mirror,
                "hsm-core" | "hsm-mirror" | "hsm-store" | "hsm-pkcs11" | "hsm-remote" | "hsm-agent",
            )
            | (Self::Api, "hsm-api")
            | (Self::Kubernetes, "hsm-k8s")
            | (Self::Plugin, "kubectl-hsm" | "hsm-backup" | "hsm-legacy")
            | (Self::Programs, "hsm-daemon" | "hsm-trust") => Some(""),
            (Self::Mirror, "hsm-operator") => Some("mirror::"),
            (Self::Access, "hsm-operator") => Some("access::"),
            (Self::Plugin, "hsm-operator") => Some("plugin::"),
            (Self::Api, "hsm-operator") => Some("api::"),
            (Self::Kubernetes, "hsm-operator") => Some("kubernetes::"),
            (Self::Programs, "hsm-agent") => Some("startup::"),
            (Self::Programs, "hsm-operator") => Some("programs::"),
            _ => None,
        }
    }
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let runs = |suite| args.suite.is_none_or(|chosen| chosen == suite);
    tools::install(&[tools::SOFTHSM, tools::PKCS11_TOOL, tools::AGE])?;
    if runs(Suite::Mirror) {
        tools::install(&[
            tools::OPENCRYPTOKI,
            tools::TPM2_PKCS11,
            tools::SWTPM_TCTI,
            tools::SWTPM,
        ])?;
    }
    if [Suite::Kubernetes, Suite::Access, Suite::Plugin].into_iter().any(runs) {
        tools::install_kubernetes(&[
            "etcd",
            "kube-apiserver",
            "kube-controller-manager",
            "kubectl",
        ])?;
    }
    // Always the whole workspace: with other features, cargo would build the dependencies again.
    let test = ["test", "--workspace", "--profile", if args.release { "release" } else { "test" }];
    let mut tally = Tally::default();
    for Artifact { package, executable, is_test, .. } in
        build(&[&test[..], &["--no-run"]].concat())?
    {
        let name = package.file_name().unwrap_or_default().to_string_lossy();
        let Some(filter) =
            args.suite.map_or(Some(""), |suite| suite.filter(&name)).filter(|_| is_test)
        else {
            continue;
        };
        let settings = [
            ("HSM_KILLS", args.kills),
            ("HSM_HISTORIES", args.histories),
            ("HSM_INPUTS", args.inputs),
            ("HSM_SEED", args.seed),
        ];
        let settings =
            settings.into_iter().filter_map(|(name, value)| Some((name, value?.to_string())));
        println!("\n== {name}");
        tally.add(Command::new(executable).arg(filter).current_dir(&package).envs(settings))?;
    }
    if runs(Suite::Docs) {
        tally.add(cargo().args(test).args(["--doc", "--locked", "--no-fail-fast"]))?;
    }
    println!("{} passed, {} failed", tally.passed, tally.failed);
    Ok(if tally.failed == 0 && tally.passed > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Tally {
    /// Runs a test program, passing its output on. One that crashes counts as a failure.
    fn add(&mut self, command: &mut Command) -> Result<()> {
        let mut child = command.stdout(Stdio::piped()).spawn()?;
        let failed_before = self.failed;
        for line in BufReader::new(child.stdout.take().context("no output")?).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            println!("{line}");
            if let ["test", "result:", _, passed, "passed;", failed, "failed;", ..] =
                line.split(' ').collect::<Vec<_>>()[..]
            {
                self.passed += passed.parse::<u64>()?;
                self.failed += failed.parse::<u64>()?;
            }
        }
        if !child.wait()?.success() && self.failed == failed_before {
            self.failed += 1;
        }
        Ok(())
    }
}
