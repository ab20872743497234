//! The namespaces, cgroups and files of one node.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::config::Plan;
use crate::{
    Cluster,
    cluster::{output, tail},
    eventually,
    process::Ended,
};

/// All of it ends when it is dropped, or when the test program is killed.
pub(super) struct Machine {
    keeper: Child,
    directory: TempDir,
}

impl Machine {
    /// Returns once it has its namespaces.
    pub(super) fn boot(directory: TempDir, plan: Plan) -> Result<Self> {
        let log = File::create(directory.path().join("outside.log"))?;
        let mut command =
            Cluster::new(directory.path().join("kubeconfig"), directory.path()).command("sh");
        // In a group of its own, it outlives a Ctrl-C for long enough to clear up.
        command.arg("outside.sh").envs(plan.settings()).process_group(0).stdin(Stdio::piped());
        let keeper = command.stdout(log.try_clone()?).stderr(log).spawn()?;
        let machine = Self { keeper, directory };
        machine.await_step("the node has its namespaces", || machine.pid())?;
        Ok(machine)
    }

    pub(super) fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub(super) fn pid(&self) -> Result<u32> {
        Ok(fs::read_to_string(self.directory().join("pid"))?.trim().parse()?)
    }

    pub(super) fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new("nsenter");
        command.args(["--mount", "--pid", "--net", "--target", &self.pid()?.to_string(), program]);
        output(command.args(arguments), "")
    }

    pub(super) fn ctr(&self, arguments: &[&str]) -> Result<String> {
        let own = ["--address=/run/containerd/containerd.sock", "--namespace=k8s.io"];
        self.run("ctr", &[&own, arguments].concat())
    }

    pub(super) fn import(&self, archive: &Path) -> Result<()> {
        self.await_step("containerd answers", || self.ctr(&["version"]))?;
        self.ctr(&["images", "import", &archive.to_string_lossy()]).map(drop)
    }

    pub(super) fn log(&self, part: &str) -> String {
        let log = fs::read(self.directory().join(format!("{part}.log"))).unwrap_or_default();
        format!("--- {part}\n{}\n", tail(&String::from_utf8_lossy(&log), 20))
    }

    /// Waits, but not for a node of which a part has ended.
    pub(super) fn await_step<T>(
        &self,
        what: &str,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        eventually(what, || match fs::read_to_string(self.directory().join("ended")) {
            Ok(parts) => {
                Err(Ended).context(String::from_iter(parts.lines().map(|it| self.log(it))))
            }
            Err(_) => attempt(),
        })
        .with_context(|| self.log("outside") + &self.log("kubelet"))
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // This closes its standard input first, which ends the node.
        drop(self.keeper.wait());
    }
}
