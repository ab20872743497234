//! A directory with all that an agent needs.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use hsm_daemon::DirectoryLock;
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
    /// Goes before each command.
    pub(crate) wrapper: Vec<&'static str>,
    pub(crate) operator: Identity,
    authority: Authority,
}

pub(crate) struct Agent {
    pub(crate) process: Process,
    pub(crate) address: String,
    pub(crate) device: RemoteClient,
    pub(crate) probes: Http,
}

impl Rig {
    pub(crate) fn new(module: PathBuf) -> Result<Self> {
        let authority = Authority::generate()?;
        let rig = Self {
            directory: scratch("hsm-agent-")?,
            module,
            env: Vec::new(),
            wrapper: Vec::new(),
            operator: authority.issue(Role::Operator)?,
            authority,
        };
        rig.certify(Role::Agent)?;
        // As `echo` would write it.
        rig.write("pin", &format!("{PIN}\n"))?;
        // The one that openCryptoki's token comes with.
        rig.write("so-pin", "87654321")?;
        Ok(rig)
    }

    pub(crate) fn certify(&self, role: Role) -> Result<()> {
        let identity = self.authority.issue(role)?;
        self.write("tls.crt", identity.certificate())?;
        self.write("tls.key", identity.expose_key())?;
        self.write("ca.crt", identity.authority())
    }

    /// Moves the agent's files and the operator to a new authority.
    pub(crate) fn rotate(&mut self) -> Result<()> {
        self.authority = Authority::generate()?;
        self.operator = self.authority.issue(Role::Operator)?;
        self.certify(Role::Agent)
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

    /// openCryptoki's soft token, blank. Its paths are fixed, so each command gets namespaces of its own,
    /// with a daemon of its own, and leaves the machine's tokens alone.
    pub(crate) fn opencryptoki() -> Result<Self> {
        let mut rig = Self::new(tools::OPENCRYPTOKI.locate()?)?;
        fs::create_dir_all(rig.file("tokens/swtok/TOK_OBJ"))?;
        rig.write("group", "root:x:0:\npkcs11:x:0:root\n")?;
        rig.write(
            "slots.conf",
            "version opencryptoki-3.1\nslot 3\n{\nstdll = libpkcs11_sw.so\n}\n",
        )?;
        let enter = r#"
            mount --bind group /etc/group
            mount --bind slots.conf /etc/opencryptoki/opencryptoki.conf
            mount --bind tokens /var/lib/opencryptoki
            mount -t tmpfs tmpfs /dev/shm
            mount -t tmpfs tmpfs /run
            mkdir -p /run/lock/opencryptoki/swtok /run/opencryptoki
            /usr/sbin/pkcsslotd
            exec "$@"
        "#;
        let namespaces =
            ["--map-root-user", "--mount", "--ipc", "--pid", "--mount-proc", "--kill-child"];
        rig.wrapper = [&["unshare"][..], &namespaces, &["sh", "-ec", enter, "sh"]].concat();
        Ok(rig)
    }

    /// tpm2-pkcs11 with no token, and the software TPM that it talks to.
    pub(crate) fn tpm() -> Result<(Self, Process)> {
        let mut rig = Self::new(tools::TPM2_PKCS11.locate()?)?;
        let mut swtpm = rig.command(tools::SWTPM.locate()?);
        swtpm.args(["socket", "--tpm2", "--tpmstate=dir=.", "--flags=not-need-init,startup-clear"]);
        swtpm.args(["--server=type=unixio,path=tpm", "--ctrl=type=unixio,path=tpm.ctrl"]);
        let mut swtpm = Process::spawn(&mut swtpm, &rig.file("swtpm.log"))?;
        rig.env = vec![
            ("TPM2_PKCS11_TCTI", "swtpm:path=tpm".into()),
            ("TPM2_PKCS11_STORE", rig.file("").display().to_string()),
        ];
        eventually("the TPM listens", || {
            swtpm.check_running()?;
            ensure!(rig.file("tpm").exists() && rig.file("tpm.ctrl").exists());
            Ok(())
        })?;
        Ok((rig, swtpm))
    }

    /// Kills an agent, and waits until the next one can start.
    pub(crate) fn kill(&self, agent: Agent) -> Result<()> {
        drop(agent);
        eventually("the agent is gone", || {
            ensure!(DirectoryLock::holder(&self.file("state")).is_none());
            Ok(())
        })
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) -> Result<()> {
        Ok(fs::write(self.file(name), text)?)
    }

    pub(crate) fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut words = self.wrapper.iter().map(Path::new).chain([program.as_ref()]);
        let mut command = Command::new(words.next().unwrap_or(program.as_ref()));
        command.args(words).current_dir(&self.directory).envs(self.env.clone());
        command
    }

    pub(crate) fn initialize(&self, label: &str) -> Result<()> {
        let mut init = self.command(AGENT);
        init.args(["init", "--pin-file=pin", "--so-pin-file=so-pin", "--token-label", label]);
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
            address,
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
