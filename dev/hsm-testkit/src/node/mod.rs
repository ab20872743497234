//! A whole cluster, on which real pods run.

mod config;
mod machine;
mod worker;

use std::{
    fs::File,
    ops::Deref,
    os::fd::AsFd,
    path::Path,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::Value;

pub use self::worker::Worker;
use self::{config::Plan, machine::Machine};
use crate::{Cluster, Image, Signal, tools};

/// A node keeps a small machine busy, so a test program runs one at a time.
static TURN: Mutex<()> = Mutex::new(());

/// A control plane, a kubelet, containerd and kube-proxy, in namespaces and cgroups of their own.
///
/// While it lives, **the thread that started it is on the node's network**, as is every thread and
/// process which that thread starts. They reach pods and Services, and nothing beyond. All of the
/// node ends when it is dropped, or when the test program is killed.
pub struct Node {
    cluster: Cluster,
    /// They end first, as their files are in the first node's directory.
    workers: Vec<Worker>,
    machine: Machine,
    own_network: File,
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
    /// The kubelet's root on an unusual node.
    pub const UNUSUAL_ROOT: &str = "/var/lib/k0s/kubelet";

    /// Starts an empty cluster, and waits until it can run pods.
    ///
    /// Its `/var/lib` starts empty and ends with it, but for `kept`: each of those folders appears
    /// there under the given name. A `hostPath` outside `/var` and `/run` is the host's own.
    pub fn start(kept: &[(&str, &Path)]) -> Result<Self> {
        Self::boot(kept, false, &[])
    }

    /// As some distributions have it: the first address of the node and of each pod is IPv6, the
    /// kubelet has another root, and the administrator has a certificate of X.509 version 1.
    pub fn start_unusual(kept: &[(&str, &Path)]) -> Result<Self> {
        Self::boot(kept, true, &[])
    }

    /// With three workers, which get all pods: the first node is tainted.
    pub fn start_with_workers() -> Result<Self> {
        let node = Self::boot(&[], false, &[2, 3, 4])?;
        node.kubectl(&[
            "taint",
            "node",
            Self::NAME,
            "node-role.kubernetes.io/control-plane:NoSchedule",
        ])?;
        Ok(node)
    }

    fn boot(kept: &[(&str, &Path)], is_unusual: bool, workers: &[u8]) -> Result<Self> {
        tools::check_node_host().context("only `cargo xtask test --skip cluster` can run here")?;
        tools::NODE.iter().try_for_each(|package| package.locate().map(drop))?;
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let (directory, plan) = (crate::scratch("hsm-node-")?, Plan { number: 1, is_unusual });
        config::write_users(directory.path(), is_unusual)?;
        config::write(directory.path(), plan, kept)?;
        let own_network = File::open("/proc/thread-self/ns/net")?;
        let cluster = Cluster::new(directory.path().join("kubeconfig"), directory.path());
        let machine = Machine::boot(directory, plan)?;
        let workers = workers.iter().map(|it| Worker::new(*it, machine.directory())).collect();
        let node = Self { cluster, workers, machine, own_network, _turn };

        join(&File::open(format!("/proc/{}/ns/net", node.machine.pid()?))?)?;
        node.workers.iter().try_for_each(Worker::power_on)?;
        node.import(&Image::busybox(65532)?, &[Self::BUSYBOX])?;
        node.machine.await_step("the nodes are ready", || {
            node.get("serviceaccount", "default")?;
            node.get("configmap", "kube-root-ca.crt")?;
            let states = node.list("nodes", "default", "")?;
            ensure!(states.len() == 1 + node.workers.len(), "only {} have joined", states.len());
            for state in states {
                let mut conditions = state["status"]["conditions"].as_array().into_iter().flatten();
                let ready = conditions.any(|it| it["type"] == "Ready" && it["status"] == "True");
                ensure!(
                    ready && state["spec"]["taints"].is_null(),
                    "{}",
                    state["status"]["conditions"]
                );
            }
            Ok(())
        })?;
        Ok(node)
    }

    /// The workers, if it has any.
    pub fn workers(&self) -> &[Worker] {
        &self.workers
    }

    /// The worker that a pod is on.
    pub fn worker_of(&self, pod: &Value) -> Result<&Worker> {
        let mut workers = self.workers.iter();
        workers.find(|it| pod["spec"]["nodeName"] == it.name()).context("the pod is on no worker")
    }

    /// Gives the nodes that run pods an image, under each of these names.
    pub fn import(&self, image: &Image, names: &[&str]) -> Result<()> {
        let archive = &image.archive(names)?;
        if self.workers.is_empty() {
            return self.machine.import(archive);
        }
        thread::scope(|scope| {
            let imports =
                self.workers.iter().map(|it| scope.spawn(|| it.with(|it| it.import(archive))));
            Vec::from_iter(imports)
                .into_iter()
                .try_for_each(|it| it.join().map_err(|_| anyhow!("a panic"))?)
        })
    }

    /// Signals the process of a pod's first container. The pod may have been deleted since it was read.
    pub fn signal(&self, pod: &Value, signal: Signal) -> Result<()> {
        let id = pod["status"]["containerStatuses"][0]["containerID"].as_str();
        let id = id.and_then(|id| id.strip_prefix("containerd://")).context("no container runs")?;
        let number = signal.as_raw().to_string();
        let send =
            |machine: &Machine| machine.ctr(&["tasks", "kill", "--signal", &number, id]).map(drop);
        self.worker_of(pod).map_or_else(|_| send(&self.machine), |worker| worker.with(send))
    }

    /// Runs a program that sees the first node's mounts, and gives what it printed.
    pub fn run_inside(&self, program: &str, arguments: &[&str]) -> Result<String> {
        self.machine.run(program, arguments)
    }

    /// The last lines that a part, such as `kubelet`, has logged on each node.
    pub fn log(&self, part: &str) -> String {
        let others = self.workers.iter().filter_map(|it| it.with(|it| Ok(it.log(part))).ok());
        self.machine.log(part) + &String::from_iter(others)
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
    }
}

fn join(network: &File) -> Result<()> {
    Ok(move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?)
}
