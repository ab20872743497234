//! A node beside the first, which can lose its power or its peers.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
    sync::{Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result};

use super::{
    config::{self, Plan},
    machine::Machine,
};
use crate::cluster::output;

/// A kubelet, containerd and kube-proxy, joined to the first node's bridge. Use it only on the
/// thread that started the [`Node`](super::Node), or on one which that has started.
pub struct Worker {
    plan: Plan,
    /// The first node's directory, which has the credentials and this one's `/var/lib`.
    home: PathBuf,
    machine: Mutex<Option<Machine>>,
}

fn ip(line: &str) -> Result<()> {
    output(Command::new("ip").args(line.split(' ')), "").map(drop)
}

impl Worker {
    pub(super) fn new(number: u8, home: &Path) -> Self {
        Self {
            plan: Plan { number, is_unusual: false },
            home: home.into(),
            machine: Mutex::default(),
        }
    }

    /// The name of its Node object.
    pub fn name(&self) -> String {
        self.plan.name()
    }

    fn machine(&self) -> MutexGuard<'_, Option<Machine>> {
        self.machine.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn with<T>(&self, work: impl FnOnce(&Machine) -> Result<T>) -> Result<T> {
        work(self.machine().as_ref().context("the node is off")?)
    }

    /// Boots it with the `/var/lib` that it had. It does not wait for the kubelet.
    pub fn power_on(&self) -> Result<()> {
        let (name, directory) = (self.name(), crate::scratch("hsm-node-")?);
        config::write(directory.path(), self.plan, &[])?;
        fs::create_dir_all(self.home.join(&name))?;
        for (from, to) in [(&*name, "lib"), ("kubeconfig", "kubeconfig")] {
            symlink(self.home.join(from), directory.path().join(to))?;
        }
        let credentials = format!("{name}.kubeconfig");
        symlink(self.home.join(&credentials), directory.path().join(&credentials))?;
        let machine = Machine::boot(directory, self.plan)?;
        ip(&format!(
            "link add {name} master cni0 up type veth peer name eth0 netns {}",
            machine.pid()?
        ))?;
        *self.machine() = Some(machine);
        Ok(())
    }

    /// Takes its link away first, so that no peer is told, and then kills every process.
    pub fn power_off(&self) -> Result<()> {
        ip(&format!("link delete {}", self.name()))?;
        self.machine().take();
        Ok(())
    }

    /// Drops all that it sends to the other workers and their pods, or lets that through again.
    /// It still reaches the first node, and so the API server.
    pub fn cut_off(&self, is_cut: bool) -> Result<()> {
        let peers = [2, 3, 4].into_iter().filter(|it| *it != self.plan.number);
        let peers = peers.map(|number| Plan { number, ..self.plan });
        let places = peers.flat_map(|it| [it.address(), format!("{}.0/25", it.pods())]);
        let verb = if is_cut { "add" } else { "delete" };
        self.with(|machine| {
            places
                .into_iter()
                .try_for_each(|it| machine.run("ip", &["route", verb, "blackhole", &it]).map(drop))
        })
    }
}
