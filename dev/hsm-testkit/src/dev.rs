//! `hsm-operator dev`, driven only through its documented contract.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::{Http, Process, Signal, eventually, process::send};

/// A running `dev`. Dropping it kills every process of it, as a power cut would.
pub struct Dev {
    /// The operator.
    pub process: Process,
    /// Its `dev.json`.
    pub manifest: Manifest,
    /// A client of `/api/v1` that may do everything.
    pub api: Http,
    directory: PathBuf,
    agents: Vec<Agent>,
}

enum Agent {
    Original(u32),
    Revived(Process),
    Dead,
}

/// The contents of `dev.json`.
#[derive(Clone, Debug, Deserialize)]
pub struct Manifest {
    /// Where the API is.
    pub url: String,
    /// Its bearer token.
    pub token: String,
    /// The PIN of all tokens.
    pub pin: String,
    /// The devices.
    pub devices: Vec<DeviceEntry>,
}

/// One device in `dev.json`.
#[derive(Clone, Debug, Deserialize)]
pub struct DeviceEntry {
    /// Its name.
    pub name: String,
    /// The process id of its agent.
    pub pid: u32,
    /// What starts the agent.
    pub command: Vec<String>,
    /// What that needs in its environment.
    pub env: BTreeMap<String, String>,
}

impl Dev {
    /// The command that runs `dev` in a directory, on a free port.
    pub fn command(operator: impl AsRef<Path>, directory: &Path) -> Command {
        let mut command = Command::new(operator.as_ref());
        command.args(["dev", "--listen", "127.0.0.1:0", "--dir"]).arg(directory);
        command
    }

    /// Runs such a command, and waits until all is up.
    pub fn start(command: &mut Command, directory: &Path) -> Result<Self> {
        let file = directory.join("dev.json");
        fs::create_dir_all(directory)?;
        if file.exists() {
            fs::remove_file(&file)?;
        }
        let mut process = Process::spawn(command, &directory.join("operator.log"))?;
        let manifest: Manifest = eventually("dev is up", || {
            process.check_running()?;
            Ok(serde_json::from_slice(&fs::read(&file)?)?)
        })?;
        let api = Http::new(format!("{}/api/v1", manifest.url))
            .with("Authorization", &format!("Bearer {}", manifest.token));
        let agents = manifest.devices.iter().map(|device| Agent::Original(device.pid)).collect();
        Ok(Self { process, manifest, api, directory: directory.into(), agents })
    }

    /// Sends a signal to an agent.
    pub fn signal_agent(&mut self, at: usize, signal: Signal) -> Result<()> {
        match &mut self.agents[at] {
            Agent::Original(pid) => send(*pid, signal),
            Agent::Revived(process) => process.signal(signal),
            Agent::Dead => Ok(()),
        }
    }

    /// Kills an agent with SIGKILL, and waits until it is gone.
    pub fn kill_agent(&mut self, at: usize) -> Result<()> {
        self.signal_agent(at, Signal::KILL)?;
        if let Agent::Original(_) = std::mem::replace(&mut self.agents[at], Agent::Dead) {
            let lock =
                self.directory.join(&self.manifest.devices[at].name).join("hsm-secrets.lock");
            eventually("the agent is gone", || Ok(fs::File::open(&lock)?.try_lock_shared()?))?;
        }
        Ok(())
    }

    /// Starts a killed agent again, with any further flags, and waits until its device answers.
    pub fn revive_agent(&mut self, at: usize, flags: &[&str]) -> Result<()> {
        let DeviceEntry { name, command, env, .. } = &self.manifest.devices[at];
        let mut agent = Command::new(&command[0]);
        agent.args(&command[1..]).args(flags).envs(env);
        let mut process = Process::spawn(&mut agent, &self.directory.join(name).join("agent.log"))?;
        eventually("the agent answers", || {
            process.check_running()?;
            ensure!(self.report()?["devices"][at]["present"] == true);
            Ok(())
        })?;
        self.agents[at] = Agent::Revived(process);
        Ok(())
    }

    /// The answer of `GET /hsm/devices`.
    pub fn report(&self) -> Result<Value> {
        self.api.get("/hsm/devices")?.data(200)
    }

    /// Waits until no member that answers is behind.
    pub fn await_caught_up(&self) -> Result<()> {
        eventually("the devices have caught up", || {
            let report = self.report()?;
            let mut devices = report["devices"].as_array().context("no devices")?.iter();
            ensure!(
                devices.all(|it| it["present"] == false || it["lag"].as_u64().unwrap_or(0) == 0),
                "{report}"
            );
            Ok(())
        })
    }

    /// All that the operator and the agents have logged.
    pub fn logs(&self) -> Result<String> {
        let agents = self
            .manifest
            .devices
            .iter()
            .map(|device| self.directory.join(&device.name).join("agent.log"));
        Ok(self.process.log() + &agents.map(fs::read_to_string).collect::<Result<String, _>>()?)
    }

    /// Leaves the agents to another `dev` that has taken them over.
    pub fn forget_agents(&mut self) {
        self.agents.clear();
    }

    /// Sends SIGTERM to the operator, which stops its agents, and fails unless that ends well.
    pub fn stop(mut self) -> Result<()> {
        let status = self.process.terminate()?;
        ensure!(status.success(), "dev ended with {status}: {}", self.process.log());
        self.forget_agents();
        Ok(())
    }
}

impl Drop for Dev {
    fn drop(&mut self) {
        drop(self.process.signal(Signal::KILL));
        for at in 0..self.agents.len() {
            drop(self.signal_agent(at, Signal::KILL));
        }
    }
}
