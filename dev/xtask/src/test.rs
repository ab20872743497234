//! `cargo xtask test`.

use std::{
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Command, ExitCode, Stdio},
    thread,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use hsm_testkit::tools;

use crate::{
    Artifact, build, cargo,
    suite::{Suite, is_on_a_node, only_computes},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The suite to run [default: all of them]
    suite: Option<Suite>,
    /// Leave out a suite; repeat it for more. With `cluster` go all tests that need root
    #[arg(long, value_name = "SUITE")]
    skip: Vec<Suite>,
    /// Install into this cluster, which must be one for tests, instead of starting a node
    #[arg(long, value_name = "KUBECONFIG", requires = "image")]
    cluster: Option<PathBuf>,
    /// The product's image, as REPOSITORY:TAG, which that cluster can run
    #[arg(long, value_name = "NAME", requires = "cluster")]
    image: Option<String>,
    /// Run only the benchmark: delete, kill and cut off the owner this many times each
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
    /// What the failed tests have said, which would be lost among the output of the others.
    failures: Vec<String>,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let chosen = args.suite.or(args.failovers.map(|_| Suite::Cluster));
    let mut suites = chosen.map_or(Suite::value_variants().to_vec(), |suite| vec![suite]);
    suites.retain(|suite| !args.skip.contains(suite));
    let uses_a_node =
        suites.iter().any(|it| it.has_tests_on_a_node()) && !args.skip.contains(&Suite::Cluster);
    if uses_a_node && args.cluster.is_none() {
        if let Err(reason) = tools::check_node_host() {
            bail!(
                "tests on a real node can't run here: {reason}. Run the rest by adding \
                 --skip cluster, or name a cluster with --cluster and --image"
            );
        }
        tools::install(&tools::NODE)?;
        tools::install_from_conda(&tools::NODE_PROGRAMS)?;
    }
    suites.iter().try_for_each(|suite| suite.install())?;

    // It mostly downloads and unpacks, so it is made beside the build.
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/runtime.sh").as_ref();
    let needs_image = uses_a_node && args.cluster.is_none();
    let image = needs_image.then(|| thread::spawn(|| hsm_testkit::runtime_layer(script)));

    // Always the whole workspace: with other features, cargo would build the dependencies again.
    let test = ["test", "--workspace", "--profile", if args.release { "release" } else { "test" }];
    let mut programs = build(&[&test[..], &["--no-run"]].concat())?;
    programs.retain(|program| program.is_test);
    if let Some(image) = image {
        image.join().map_err(|_| anyhow!("the image was not made"))??;
    }
    let (mut plain, mut proofs, mut on_nodes) = (Vec::new(), Vec::new(), Vec::new());
    let mut last = Vec::new();
    for program in &programs {
        let (package, mut tests) = (program.package_name(), list(program)?);
        tests.retain(|test| suites.contains(&Suite::of(&package, test)));
        let (mut on_a_node, others): (Vec<_>, Vec<_>) =
            tests.into_iter().partition(|it| is_on_a_node(&package, it));
        if !others.is_empty() && args.failovers.is_none() {
            let mut command = args.command(program)?;
            command.args(others);
            if only_computes(&package) { &mut proofs } else { &mut plain }.push(command);
        }
        on_a_node.retain(|test| uses_a_node && args.can_run_on_its_node(test));
        let (failover, rest): (Vec<_>, _) = on_a_node.into_iter().partition(|it| is_failover(it));
        for (tests, lane) in [(rest, &mut on_nodes), (failover, &mut last)] {
            if !tests.is_empty() {
                let mut command = args.command(program)?;
                command.args(tests).args(["--test-threads=1", "--nocapture"]);
                lane.push(command);
            }
        }
    }
    // Tests on a node mostly wait, so all others run beside them.
    let beside = thread::spawn(|| Tally::default().after(plain));
    let on_nodes = Tally::default().after(on_nodes);
    let beside = beside.join().map_err(|_| anyhow!("some tests were not run"))??;
    // A failover must keep its deadlines, so only the proofs run beside it, at a low priority.
    let proofs = thread::spawn(|| {
        rustix::process::nice(19)?;
        beside.after(proofs)
    });
    let on_nodes = on_nodes.and_then(|tally| tally.after(last));
    let mut tally = proofs.join().map_err(|_| anyhow!("the proofs were not run"))??;
    let Tally { passed, failed, failures } = on_nodes?;
    tally.failures.extend(failures);
    (tally.passed, tally.failed) = (tally.passed + passed, tally.failed + failed);
    if suites.contains(&Suite::Docs) {
        tally.add(cargo().args(test).args(["--doc", "--locked", "--no-fail-fast"]))?;
    }
    tally.failures.iter().for_each(|line| println!("{line}"));
    println!("{} passed, {} failed", tally.passed, tally.failed);
    Ok(if tally.failed == 0 && tally.passed > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Args {
    fn command(&self, program: &Artifact) -> Result<Command> {
        let mut command = Command::new(&program.executable);
        command.current_dir(&program.package).arg("--exact");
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

    fn can_run_on_its_node(&self, test: &str) -> bool {
        let is_failover = is_failover(test);
        if self.failovers.is_some() {
            return is_failover;
        }
        let can_run =
            self.cluster.is_none() || is_failover || test.starts_with("cluster::install::");
        if !can_run {
            println!("LEFT OUT, as it needs a node of its own: {test}");
        }
        can_run
    }
}

fn is_failover(test: &str) -> bool {
    test.starts_with("cluster::failover::")
}

/// The names of a program's tests.
fn list(program: &Artifact) -> Result<Vec<String>> {
    let output = Command::new(&program.executable).args(["--list", "--format=terse"]).output()?;
    ensure!(output.status.success(), "{:?} does not list its tests", program.executable);
    let lines = str::from_utf8(&output.stdout)?.lines();
    Ok(lines.filter_map(|line| Some(line.strip_suffix(": test")?.into())).collect())
}

impl Tally {
    fn after(mut self, commands: Vec<Command>) -> Result<Self> {
        for mut command in commands {
            let package = command.get_current_dir().and_then(|it| it.file_name());
            println!("\n== {}", package.unwrap_or_default().display());
            self.add(&mut command)?;
        }
        Ok(self)
    }

    /// Runs a test program, passing its output on. One that crashes counts as a failure.
    fn add(&mut self, command: &mut Command) -> Result<()> {
        let mut child = command.stdout(Stdio::piped()).spawn()?;
        let (failed_before, mut is_a_failure) = (self.failed, false);
        for line in BufReader::new(child.stdout.take().context("no output")?).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            println!("{line}");
            if let ["test", "result:", _, passed, "passed;", failed, "failed;", ..] =
                line.split(' ').collect::<Vec<_>>()[..]
            {
                self.passed += passed.parse::<u64>()?;
                self.failed += failed.parse::<u64>()?;
                is_a_failure = false;
            }
            is_a_failure |= line == "failures:";
            self.failures.extend(is_a_failure.then_some(line));
        }
        if !child.wait()?.success() && self.failed == failed_before {
            self.failed += 1;
        }
        Ok(())
    }
}
