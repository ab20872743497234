//! Using a cluster as its administrator, whoever has started it.

use std::{
    ffi::OsStr,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{Process, eventually, free_port, http::decoded, tools};

/// The way into a cluster. Objects are named as `NAMESPACE/NAME` or, in `default`, as `NAME`.
#[derive(Clone)]
pub struct Cluster {
    kubeconfig: PathBuf,
    home: PathBuf,
}

/// A port on loopback that leads to a pod. It ends when dropped, or with the thread that made it.
pub struct Forward {
    /// The port on 127.0.0.1.
    pub port: u16,
    _process: Process,
}

impl Cluster {
    /// The cluster of a kubeconfig. Clients keep their caches in `home`.
    pub fn new(kubeconfig: impl Into<PathBuf>, home: impl Into<PathBuf>) -> Self {
        Self { kubeconfig: kubeconfig.into(), home: home.into() }
    }

    /// The kubeconfig of an administrator.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// A command that finds this cluster, and none of the user's own settings.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("KUBECONFIG", &self.kubeconfig).env("HOME", &self.home).current_dir(&self.home);
        command
    }

    /// Runs such a command with this on its standard input, and gives what it printed.
    pub fn run(
        &self,
        program: impl AsRef<OsStr>,
        arguments: &[&str],
        input: &str,
    ) -> Result<String> {
        output(self.command(program).args(arguments), input)
    }

    /// Runs kubectl, and gives what it printed.
    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.kubectl_with_input(arguments, "")
    }

    /// Runs kubectl with this on its standard input.
    pub fn kubectl_with_input(&self, arguments: &[&str], input: &str) -> Result<String> {
        self.run(tools::conda_program("kubectl")?, arguments, input)
    }

    /// Runs helm with this on its standard input, which `--values=-` reads.
    pub fn helm(&self, arguments: &[&str], input: &str) -> Result<String> {
        self.run(tools::conda_program("helm")?, arguments, input)
    }

    /// As [`Self::helm`], which is Helm 4.
    pub fn helm3(&self, arguments: &[&str], input: &str) -> Result<String> {
        self.run(tools::conda_program("helm3")?, arguments, input)
    }

    /// Creates or updates an object.
    pub fn apply(&self, object: &Value) -> Result<()> {
        self.kubectl_with_input(&["apply", "-f", "-"], &object.to_string()).map(drop)
    }

    /// Creates or updates an `HSMSecret`.
    pub fn apply_hsm_secret(&self, name: &str, spec: Value) -> Result<()> {
        let (namespace, name) = split(name);
        let metadata = json!({ "name": name, "namespace": namespace });
        self.apply(&json!({ "apiVersion": "hsm.j5t.io/v1alpha1", "kind": "HSMSecret", "metadata": metadata, "spec": spec }))
    }

    /// An object.
    pub fn get(&self, kind: &str, name: &str) -> Result<Value> {
        let (namespace, name) = split(name);
        Ok(serde_json::from_str(
            &self.kubectl(&["get", kind, name, "-n", namespace, "-o", "json"])?,
        )?)
    }

    /// Waits until a Secret holds exactly these keys and texts, and gives the whole Secret.
    pub fn await_secret(&self, name: &str, data: &Value) -> Result<Value> {
        eventually(&format!("the Secret {name} arrives"), || {
            let secret = self.get("secret", name)?;
            let held = decoded(&secret["data"])?;
            ensure!(held == *data, "it holds {held}");
            Ok(secret)
        })
    }

    /// The objects of some kinds in a namespace that match a selector, which may be empty.
    pub fn list(&self, kinds: &str, namespace: &str, selector: &str) -> Result<Vec<Value>> {
        let list = self.kubectl(&["get", kinds, "-n", namespace, "-l", selector, "-o", "json"])?;
        Ok(serde_json::from_value(serde_json::from_str::<Value>(&list)?["items"].take())?)
    }

    /// Forwards a free port to a port of a pod, as `kubectl port-forward` does.
    pub fn forward(&self, pod: &str, target: u16) -> Result<Forward> {
        let ((namespace, pod), port) = (split(pod), free_port()?);
        let mut command = self.command("setpriv");
        command.arg("--pdeathsig=KILL").arg(tools::conda_program("kubectl")?);
        command.args(["port-forward", "--address=127.0.0.1", "-n", namespace, pod]);
        let log = self.home.join(format!("forward-{port}.log"));
        let mut process = Process::spawn(command.arg(format!("{port}:{target}")), &log)?;
        eventually("the port is forwarded", || {
            process.check_running()?;
            ensure!(process.log().contains("Forwarding from"), "{}", process.log());
            Ok(())
        })?;
        Ok(Forward { port, _process: process })
    }

    /// The pods, the latest events, and the end of each log in a namespace: for a failed test.
    pub fn dump(&self, namespace: &str) -> String {
        let ask = |line: &str| {
            let words: Vec<_> = line.split(' ').chain(["-n", namespace]).collect();
            self.kubectl(&words).unwrap_or_else(|error| format!("{error:#}"))
        };
        let mut text = ask("get pods,deployments,daemonsets,leases -o wide");
        text += &format!("--- events\n{}\n", tail(&ask("get events --sort-by=.lastTimestamp"), 60));
        for pod in self.list("pods", namespace, "").unwrap_or_default() {
            let name = pod["metadata"]["name"].as_str().unwrap_or_default();
            let logs = format!("logs {name} --all-containers --ignore-errors --tail=40");
            if pod["status"]["containerStatuses"][0]["restartCount"].as_u64() > Some(0) {
                text += &format!("--- {name}, before\n{}\n", ask(&format!("{logs} --previous")));
            }
            text += &format!("--- {name}\n{}\n", ask(&logs));
        }
        text
    }
}

/// Runs a command that must succeed, and gives what it printed.
pub(crate) fn output(command: &mut Command, input: &str) -> Result<String> {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default();
    let line = format!("{} {:?}", program.display(), Vec::from_iter(command.get_args()));
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.with_context(|| format!("starting {line}"))?;
    // It may end without reading, and then its own error says more.
    drop(child.stdin.take().context("no standard input")?.write_all(input.as_bytes()));
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// The last lines of a text.
pub(crate) fn tail(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

fn split(name: &str) -> (&str, &str) {
    name.split_once('/').unwrap_or(("default", name))
}
