//! A whole cluster of one node, on which real pods run.

mod config;

use std::{
    fs::{self, File},
    ops::Deref,
    os::{fd::AsFd, unix::process::CommandExt},
    path::Path,
    process::{Child, Command, Stdio},
    sync::{Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    Cluster, Image, Signal,
    cluster::{output, tail},
    eventually,
    process::Ended,
    tools,
};

/// A node keeps a small machine busy, so a test program runs one at a time.
static TURN: Mutex<()> = Mutex::new(());

/// A control plane, a kubelet, containerd and kube-proxy, in namespaces and cgroups of their own.
///
/// While it lives, **the thread that started it is on the node's network**, as is every thread and
/// process which that thread starts. They reach pods and Services, and nothing beyond. All of the
/// node ends when it is dropped, or when the test program is killed.
pub struct Node {
    cluster: Cluster,
    keeper: Child,
    own_network: File,
    directory: TempDir,
    /// It also keeps the node from being sent to another thread.
    _turn: MutexGuard<'static, ()>,
}

impl Node {
    /// The name of its Node object.
    pub const NAME: &str = "node1";
    /// Its address, on the pods' network.
    pub const ADDRESS: &str = "10.244.0.1";
    /// An image that it always has: [`Image::busybox`].
    pub const BUSYBOX: &str = "localhost/busybox:test";

    /// Starts an empty cluster, and waits until it can run pods.
    ///
    /// Its `/var/lib` starts empty and ends with it, but for `kept`: each of those folders appears
    /// there under the given name. A `hostPath` outside `/var` and `/run` is the host's own.
    pub fn start(kept: &[(&str, &Path)]) -> Result<Self> {
        tools::check_node_host().context("only `cargo xtask test --skip cluster` can run here")?;
        tools::NODE.iter().try_for_each(|package| package.locate().map(drop))?;
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let directory = crate::scratch("hsm-node-")?;
        config::write(directory.path(), kept)?;
        let own_network = File::open("/proc/thread-self/ns/net")?;
        let log = File::create(directory.path().join("outside.log"))?;
        let cluster = Cluster::new(directory.path().join("kubeconfig"), directory.path());
        let mut command = cluster.command("sh");
        // In a group of its own, it outlives a Ctrl-C for long enough to clear up.
        command.arg("outside.sh").process_group(0).stdin(Stdio::piped());
        let keeper = command.stdout(log.try_clone()?).stderr(log).spawn()?;
        let node = Self { cluster, keeper, own_network, directory, _turn };

        let pid = node.await_step("the node has its namespaces", || node.pid())?;
        join(&File::open(format!("/proc/{pid}/ns/net"))?)?;
        node.await_step("containerd answers", || node.ctr(&["version"]))?;
        node.import(&Image::busybox(65532)?, &[Self::BUSYBOX])?;
        node.await_step("the node is ready", || {
            node.get("serviceaccount", "default")?;
            node.get("configmap", "kube-root-ca.crt")?;
            let state = node.get("node", Self::NAME)?;
            let mut conditions = state["status"]["conditions"].as_array().into_iter().flatten();
            let ready = conditions.any(|it| it["type"] == "Ready" && it["status"] == "True");
            ensure!(
                ready && state["spec"]["taints"].is_null(),
                "{}",
                state["status"]["conditions"]
            );
            Ok(())
        })?;
        Ok(node)
    }

    /// Gives the node an image, under each of these names.
    pub fn import(&self, image: &Image, names: &[&str]) -> Result<()> {
        self.ctr(&["images", "import", &image.archive(names)?.to_string_lossy()]).map(drop)
    }

    /// Signals the process of a pod's first container. The pod may have been deleted since it was read.
    pub fn signal(&self, pod: &Value, signal: Signal) -> Result<()> {
        let id = pod["status"]["containerStatuses"][0]["containerID"].as_str();
        let id = id.and_then(|id| id.strip_prefix("containerd://")).context("no container runs")?;
        self.ctr(&["tasks", "kill", "--signal", &signal.as_raw().to_string(), id]).map(drop)
    }

    /// Runs a program that sees the node's mounts, and gives what it printed.
    pub fn run_inside(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new("nsenter");
        command.args(["--mount", "--pid", "--net", "--target", &self.pid()?.to_string(), program]);
        output(command.args(arguments), "")
    }

    /// The last lines that a part, such as `kubelet`, has logged.
    pub fn log(&self, part: &str) -> String {
        let log = fs::read(self.directory.path().join(format!("{part}.log"))).unwrap_or_default();
        format!("--- {part}\n{}\n", tail(&String::from_utf8_lossy(&log), 20))
    }

    fn ctr(&self, arguments: &[&str]) -> Result<String> {
        let own = ["--address=/run/containerd/containerd.sock", "--namespace=k8s.io"];
        self.run_inside("ctr", &[&own, arguments].concat())
    }

    fn pid(&self) -> Result<u32> {
        Ok(fs::read_to_string(self.directory.path().join("pid"))?.trim().parse()?)
    }

    /// Waits, but not for a node of which a part has ended.
    fn await_step<T>(&self, what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        eventually(what, || match fs::read_to_string(self.directory.path().join("ended")) {
            Ok(parts) => {
                Err(Ended).context(String::from_iter(parts.lines().map(|it| self.log(it))))
            }
            Err(_) => attempt(),
        })
        .with_context(|| self.log("outside") + &self.log("kubelet"))
    }
}

impl Deref for Node {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        drop(join(&self.own_network));
        // This closes its standard input first, which ends the node.
        drop(self.keeper.wait());
    }
}

fn join(network: &File) -> Result<()> {
    Ok(move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?)
}
