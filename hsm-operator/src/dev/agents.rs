//! The tokens of `dev`, and one agent process for each.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use hsm_daemon::{DirectoryLock, create_private_dir, write_private};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{process::Command, task::JoinHandle};

use super::{
    home::{Home, build_directory, device_name},
    manifest::Device,
    port::Port,
};

const PROGRAM: &str = "hsm-agent";
const SOFTHSM_CONF: &str = "SOFTHSM2_CONF";
const USUAL_COUNT: u8 = 3;

const STOP_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Agents {
    program: PathBuf,
    /// `None` for devices in memory.
    module: Option<PathBuf>,
    running: Vec<Agent>,
}

struct Agent {
    device: Device,
    directory: PathBuf,
    address: String,
    /// Ends with the process. `None` for an agent that outlived an earlier `dev`.
    child: Option<JoinHandle<()>>,
    _ports: [Port; 2],
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into()
}

/// The last thing that an agent logged, which is why it ended.
fn last_words(log: &[u8]) -> String {
    let line =
        String::from_utf8_lossy(log).lines().next_back().unwrap_or("it said nothing").to_owned();
    let entry = serde_json::from_str::<serde_json::Value>(&line).ok();
    entry.and_then(|entry| Some(entry["message"].as_str()?.to_owned())).unwrap_or(line)
}

fn softhsm_conf(tokens: &Path) -> String {
    format!(
        "directories.tokendir = {}\nobjectstore.backend = file\nlog.level = ERROR\n",
        tokens.display()
    )
}

impl Agents {
    pub(super) async fn locate(module: Option<&Path>) -> Result<Self> {
        let beside = env::current_exe().ok().map(|path| path.with_file_name(PROGRAM));
        let path = env::var_os("PATH").unwrap_or_default();
        let mut places =
            beside.into_iter().chain(env::split_paths(&path).map(|place| place.join(PROGRAM)));
        let program = places.find(|place| place.is_file()).context(
            "hsm-agent is neither beside this program nor on PATH; install it with `cargo install --locked --path hsm-agent`",
        )?;
        let module = match module {
            Some(module) => Some(
                module
                    .canonicalize()
                    .with_context(|| format!("--pkcs11-module {module:?} can't be used"))?,
            ),
            None => {
                let found = Command::new(&program).arg("locate-softhsm").output().await?;
                if !found.status.success() {
                    tracing::warn!("{}", last_words(&found.stderr));
                }
                found
                    .status
                    .success()
                    .then(|| String::from_utf8_lossy(&found.stdout).trim_end().into())
            }
        };
        Ok(Self { program: std::path::absolute(program)?, module, running: Vec::new() })
    }

    pub(super) fn keep_anything(&self) -> bool {
        self.module.is_some()
    }

    pub(super) async fn start(&mut self, home: &Home, count: Option<u8>) -> Result<()> {
        let present = home.device_count();
        let count = count.unwrap_or(if present == 0 { USUAL_COUNT } else { present });
        ensure!(
            count >= present,
            "--devices is {count}, but {:?} exists; leave the flag out, or move that directory away",
            home.device_dir(present)
        );
        if !self.keep_anything() {
            ensure!(
                !home.has_tokens(),
                "the directory holds SoftHSM tokens; install SoftHSM, or give --pkcs11-module"
            );
            tracing::warn!("the devices are in memory: NOTHING IS KEPT when they stop");
        }
        home.furnish().await?;
        // The last directory comes first, so that a kill can't make the count look smaller.
        for number in (1..=count).rev() {
            create_private_dir(&home.device_dir(number))?;
        }
        for number in 1..=count {
            self.prepare_token(home, number).await?;
            self.running.push(self.launch(home, number)?);
        }
        Ok(())
    }

    async fn prepare_token(&self, home: &Home, number: u8) -> Result<()> {
        let directory = home.device_dir(number);
        let (conf, tokens) = (directory.join("softhsm2.conf"), directory.join("tokens"));
        if let Some(module) = self.module.as_ref().filter(|_| !home.has_token(number)) {
            let initialize = async |draft: &Path| {
                write_private(&conf, softhsm_conf(draft).as_bytes())?;
                let mut init = Command::new(&self.program);
                init.args(["init", "--token-label", &device_name(number)]).env(SOFTHSM_CONF, &conf);
                init.arg("--pkcs11-library").arg(module);
                init.arg("--pin-file")
                    .arg(home.pin_file())
                    .arg("--so-pin-file")
                    .arg(home.so_pin_file());
                let outcome = init.output().await?;
                ensure!(
                    outcome.status.success(),
                    "a token can't be made: {}",
                    last_words(&outcome.stderr)
                );
                Ok(())
            };
            // `init` takes whichever unused token the module has, and that must never be a real one.
            let is_softhsm =
                module.file_name().is_some_and(|name| name.to_string_lossy().contains("softhsm"));
            ensure!(
                is_softhsm,
                "dev makes SoftHSM tokens only, and {module:?} is not libsofthsm2.so; for other tokens use `serve`"
            );
            build_directory(&tokens, initialize).await?;
        }
        Ok(write_private(&conf, softhsm_conf(&tokens).as_bytes())?)
    }

    fn launch(&self, home: &Home, number: u8) -> Result<Agent> {
        let (name, directory) = (device_name(number), home.device_dir(number));
        let survivor = DirectoryLock::holder(&directory);
        let port = |file| Port::keep(&directory.join(file), survivor);
        let ports = [port("port")?, port("health-port")?];
        let [address, health] = ports.each_ref().map(Port::address);
        let mut flags = vec![
            ("--device-name", name.clone()),
            ("--listen", address.clone()),
            ("--health-listen", health),
            ("--state-dir", text(&directory)),
            ("--tls-cert-file", text(&home.tls_file("agent.crt"))),
            ("--tls-key-file", text(&home.tls_file("agent.key"))),
            ("--tls-client-ca-file", text(&home.tls_file("ca.crt"))),
        ];
        if let Some(module) = &self.module {
            flags.extend([
                ("--pkcs11-library", text(module)),
                ("--pin-file", text(&home.pin_file())),
            ]);
        }
        let mut command = vec![text(&self.program)];
        command.extend(flags.into_iter().flat_map(|(flag, value)| [flag.into(), value]));
        command.extend(self.module.is_none().then(|| "--in-memory".into()));
        let env = [(SOFTHSM_CONF, text(&directory.join("softhsm2.conf")))].into();

        let mut device = Device { name, pid: survivor.unwrap_or(0), command, env };
        let child = if survivor.is_none() { Some(spawn(&mut device, &directory)?) } else { None };
        Ok(Agent { device, directory, address, child, _ports: ports })
    }

    pub(super) fn addresses(&self) -> Vec<(String, String)> {
        self.running
            .iter()
            .map(|agent| (agent.device.name.clone(), agent.address.clone()))
            .collect()
    }

    pub(super) fn describe(&self) -> Vec<Device> {
        self.running.iter().map(|agent| agent.device.clone()).collect()
    }

    /// While starting: fails with the last words of an agent that has ended.
    pub(super) fn check_running(&mut self) -> Result<()> {
        for agent in self.running.iter_mut().filter(|agent| !agent.is_running()) {
            if agent.child.is_some() {
                let log = fs::read(agent.directory.join("agent.log")).unwrap_or_default();
                bail!("the agent of {} has ended: {}", agent.device.name, last_words(&log));
            }
            // It had been killed along with the earlier `dev`, and was not quite gone.
            agent.child = Some(spawn(&mut agent.device, &agent.directory)?);
        }
        Ok(())
    }

    /// Stops the agents that `dev.json` lists. One that somebody brought back is theirs to stop.
    pub(super) async fn stop(self) {
        for signal in [Signal::TERM, Signal::KILL] {
            let running = || self.running.iter().filter(|agent| agent.is_running());
            for pid in
                running().filter_map(|agent| Pid::from_raw(agent.device.pid.try_into().ok()?))
            {
                // This fails only if the agent has just ended.
                let _ = kill_process(pid, signal);
            }
            let ended = async {
                while running().next().is_some() {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
            };
            drop(tokio::time::timeout(STOP_PATIENCE, ended).await);
        }
    }
}

impl Agent {
    fn is_running(&self) -> bool {
        match &self.child {
            Some(child) => !child.is_finished(),
            None => DirectoryLock::holder(&self.directory) == Some(self.device.pid),
        }
    }
}

fn spawn(device: &mut Device, directory: &Path) -> Result<JoinHandle<()>> {
    let log = File::options().create(true).append(true).open(directory.join("agent.log"))?;
    let mut command = Command::new(&device.command[0]);
    command
        .args(&device.command[1..])
        .envs(&device.env)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(log);
    let mut child = command.spawn().context("hsm-agent can't be started")?;
    device.pid = child.id().unwrap_or(0);
    let name = device.name.clone();
    Ok(tokio::spawn(async move {
        if let Some(status) = child.wait().await.ok().filter(|status| !status.success()) {
            tracing::warn!(device = name, %status, "an agent has ended, and is not restarted");
        }
    }))
}
