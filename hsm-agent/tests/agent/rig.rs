//! A directory with all that an agent needs.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use hsm_remote::RemoteClient;
use hsm_testkit::{Http, Process, eventually, free_port, scratch, tools};
use hsm_trust::{Authority, Identity, Role};
use tempfile::TempDir;

pub(crate) const AGENT: &str = env!("CARGO_BIN_EXE_hsm-agent");
pub(crate) const PIN: &str = "739104";

pub(crate) struct Rig {
    directory: TempDir,
    pub(crate) module: PathBuf,
    pub(crate) env: Vec<(&'static str, String)>,
    operator: Identity,
}

pub(crate) struct Agent {
    pub(crate) process: Process,
    pub(crate) device: RemoteClient,
    pub(crate) probes: Http,
}

impl Rig {
    pub(crate) fn new(module: PathBuf) -> Result<Self> {
        let authority = Authority::generate()?;
        let (agent, operator) = (authority.issue(Role::Agent)?, authority.issue(Role::Operator)?);
        let rig = Self { directory: scratch("hsm-agent-")?, module, env: Vec::new(), operator };
        for (name, text) in [
            ("tls.crt", agent.certificate()),
            ("tls.key", agent.expose_key()),
            ("ca.crt", agent.authority()),
        ] {
            rig.write(name, text)?;
        }
        // As `echo` would write it.
        rig.write("pin", &format!("{PIN}\n"))?;
        Ok(rig)
    }

    /// SoftHSM, with a token for each label.
    pub(crate) fn softhsm(labels: &[&str]) -> Result<Self> {
        let mut rig = Self::new(tools::SOFTHSM.locate()?)?;
        fs::create_dir(rig.file("tokens"))?;
        rig.write(
            "softhsm2.conf",
            &format!("directories.tokendir = {}\n", rig.file("tokens").display()),
        )?;
        rig.env.push(("SOFTHSM2_CONF", rig.file("softhsm2.conf").display().to_string()));
        labels.iter().try_for_each(|label| rig.initialize(label))?;
        Ok(rig)
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) -> Result<()> {
        Ok(fs::write(self.file(name), text)?)
    }

    pub(crate) fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.directory).envs(self.env.clone());
        command
    }

    pub(crate) fn initialize(&self, label: &str) -> Result<()> {
        let mut init = self.command(AGENT);
        init.args(["init", "--pin-file=pin", "--so-pin-file=pin", "--token-label", label]);
        let output = init.arg("--pkcs11-library").arg(&self.module).output()?;
        ensure!(output.status.success(), "{output:?}");
        Ok(())
    }

    /// Starts an agent, without waiting for it.
    pub(crate) fn launch(&self, flags: &[&str]) -> Result<Agent> {
        let [address, health] =
            [free_port()?, free_port()?].map(|port| format!("127.0.0.1:{port}"));
        let mut command = self.command(AGENT);
        command.args([
            "--device-name=stick",
            "--state-dir=state",
            "--pin-file=pin",
            "--listen",
            &address,
            "--health-listen",
            &health,
        ]);
        command.args([
            "--tls-cert-file=tls.crt",
            "--tls-key-file=tls.key",
            "--tls-client-ca-file=ca.crt",
        ]);
        command.arg("--pkcs11-library").arg(&self.module).args(flags);
        self.write("agent.log", "")?;
        Ok(Agent {
            process: Process::spawn(&mut command, &self.file("agent.log"))?,
            device: RemoteClient::new(
                &address,
                Role::Agent.server_name(),
                self.operator.client_config()?,
            )?,
            probes: Http::new(format!("http://{health}")),
        })
    }

    pub(crate) fn start(&self, flags: &[&str]) -> Result<Agent> {
        let mut agent = self.launch(flags)?;
        agent.await_readiness(200, "ok")?;
        Ok(agent)
    }

    /// What an agent that must fail has to say.
    pub(crate) fn refusal(&self, flags: &[&str]) -> Result<String> {
        let mut agent = self.launch(flags)?;
        ensure!(!agent.process.wait()?.success());
        Ok(agent.process.log())
    }
}

impl Agent {
    pub(crate) fn await_readiness(&mut self, status: u16, text: &str) -> Result<()> {
        eventually(&format!("/readyz says {text}"), || {
            self.process.check_running()?;
            let answer = self.probes.get("/readyz")?;
            ensure!(
                answer.status == status && answer.body.to_string().contains(text),
                "{answer:?}"
            );
            Ok(())
        })
    }
}
