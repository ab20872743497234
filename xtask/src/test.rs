//! `cargo xtask test`.

use std::{
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Command, ExitCode, Stdio},
};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use hsm_testkit::tools;

use crate::{
    Artifact, build, cargo,
    suite::{ON_A_NODE, Suite, selection},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The suite to run [default: all of them]
    suite: Option<Suite>,
    /// Leave out a suite; repeat it for more
    #[arg(long, value_name = "SUITE", conflicts_with = "suite")]
    skip: Vec<Suite>,
    /// Install into this cluster, which must be one for tests, instead of starting a node
    #[arg(long, value_name = "KUBECONFIG", requires = "image")]
    cluster: Option<PathBuf>,
    /// The product's image, as REPOSITORY:TAG, which that cluster can run
    #[arg(long, value_name = "NAME", requires = "cluster")]
    image: Option<String>,
    /// Run only the benchmark: delete and kill the owner this many times each
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    failovers: Option<u64>,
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

#[derive(Default)]
struct Tally {
    passed: u64,
    failed: u64,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let chosen = args.suite.or(args.failovers.map(|_| Suite::Cluster));
    let mut suites = chosen.map_or(Suite::value_variants().to_vec(), |suite| vec![suite]);
    suites.retain(|suite| !args.skip.contains(suite));
    if suites.contains(&Suite::Cluster) && args.cluster.is_none() {
        if let Err(reason) = tools::check_node_host() {
            bail!(
                "the suite `cluster` can't run here: {reason}. Run the rest with `cargo xtask test \
                 --skip cluster`, or name a cluster with --cluster and --image"
            );
        }
        tools::install(&tools::NODE)?;
        tools::install_kubernetes(&tools::NODE_PROGRAMS)?;
    }
    suites.iter().try_for_each(|suite| suite.install())?;

    // Always the whole workspace: with other features, cargo would build the dependencies again.
    let test = ["test", "--workspace", "--profile", if args.release { "release" } else { "test" }];
    let mut programs = build(&[&test[..], &["--no-run"]].concat())?;
    programs.retain(|program| program.is_test);
    let mut tally = Tally::default();
    for program in programs.iter().filter(|_| args.failovers.is_none()) {
        if let Some(selection) = selection(&suites, &program.package_name()) {
            tally.add(args.command(program)?.args(selection))?;
        }
    }
    for program in programs.iter().filter(|_| suites.contains(&Suite::Cluster)) {
        if let Some(selection) = args.selection_on_a_node(program) {
            tally.add(
                args.command(program)?.args(selection).args(["--test-threads=1", "--nocapture"]),
            )?;
        }
    }
    if suites.contains(&Suite::Docs) {
        tally.add(cargo().args(test).args(["--doc", "--locked", "--no-fail-fast"]))?;
    }
    println!("{} passed, {} failed", tally.passed, tally.failed);
    Ok(if tally.failed == 0 && tally.passed > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Args {
    fn command(&self, program: &Artifact) -> Result<Command> {
        println!("\n== {}", program.package_name());
        let mut command = Command::new(&program.executable);
        command.current_dir(&program.package);
        for (name, value) in [
            ("HSM_KILLS", self.kills),
            ("HSM_HISTORIES", self.histories),
            ("HSM_INPUTS", self.inputs),
            ("HSM_SEED", self.seed),
            ("HSM_FAILOVERS", self.failovers),
        ] {
            command.envs(value.map(|value| (name, value.to_string())));
        }
        if let Some((file, image)) = self.cluster.as_ref().zip(self.image.as_ref()) {
            let file = file.canonicalize().with_context(|| format!("{file:?} can't be read"))?;
            command.env("HSM_TEST_KUBECONFIG", file).env("HSM_TEST_IMAGE", image);
        }
        Ok(command)
    }

    fn selection_on_a_node(&self, program: &Artifact) -> Option<Vec<&'static str>> {
        match (&*program.package_name(), &*program.name) {
            ("hsm-operator", "operator") if self.failovers.is_some() => {
                Some(vec!["cluster::failover::"])
            }
            ("hsm-operator", "operator") if self.cluster.is_some() => {
                println!(
                    "\nLeft out, as they need a node of their own: made-up sticks, the upgrade from \
                     the Go chart, and the steps that say so below."
                );
                Some(vec![ON_A_NODE, "--skip", "cluster::sticks::", "--skip", "cluster::upgrade::"])
            }
            ("hsm-operator", "operator") => Some(vec![ON_A_NODE]),
            ("hsm-testkit", _) if self.cluster.is_none() && self.failovers.is_none() => {
                Some(vec![])
            }
            _ => None,
        }
    }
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
