//! A pcscd of the agent's own, so that no other process shares its card.

use std::{
    convert::Infallible,
    env,
    fs::{self, Permissions},
    future::pending,
    io,
    os::unix::{
        fs::PermissionsExt,
        process::{CommandExt, parent_id},
    },
    path::Path,
    process::{self, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use hsm_daemon::remove_if_present;
use hsm_pkcs11::{OpenError, Pkcs11Client};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    net::UnixStream,
    process::{Child, Command},
    time::{sleep, timeout},
};

const SOCKET: &str = "/run/pcscd/pcscd.comm";
const PID_FILE: &str = "/run/pcscd/pcscd.pid";

const START_DEADLINE: Duration = Duration::from_secs(30);
const STOP_DEADLINE: Duration = Duration::from_secs(3);
const RESTART_PAUSE: Duration = Duration::from_secs(1);

/// The pauses between restarts that look for a reader.
const FIRST_SEARCH: Duration = Duration::from_secs(4);
const LONGEST_SEARCH: Duration = Duration::from_secs(60);

pub(crate) struct Pcscd(Child);

impl Pcscd {
    /// In a cluster its socket lies in the state directory on the node, and pcscd lets anyone use
    /// that. So the directory is closed to others first.
    pub(crate) async fn start_within(state_dir: &Path) -> Result<Self> {
        if state_dir.join("pcscd").is_dir() {
            fs::set_permissions(state_dir, Permissions::from_mode(0o700))
                .with_context(|| format!("{state_dir:?} can't be closed to other users"))?;
        }
        Self::start().await
    }

    /// Returns once it listens. Call it on the main thread: the child ends with the calling thread.
    async fn start() -> Result<Self> {
        ensure!(!listens().await, "another pcscd listens on {SOCKET}; stop it, or drop --pcscd");
        // In a restarted container the old id is some other process's, and pcscd would not start.
        [SOCKET, PID_FILE].map(Path::new).into_iter().try_for_each(remove_if_present)?;
        let mut child = Command::new(env::current_exe()?)
            .args(["pcscd", &process::id().to_string()])
            .stdin(Stdio::null())
            .stdout(io::stderr())
            .kill_on_drop(true)
            .spawn()
            .context("pcscd can't be started")?;
        let listening = async {
            while !listens().await {
                if let Some(status) = child.try_wait()? {
                    bail!("pcscd has ended ({status}); install it, and make /run/pcscd writable");
                }
                sleep(Duration::from_millis(20)).await;
            }
            Ok(())
        };
        timeout(START_DEADLINE, listening).await.context("pcscd does not begin to listen")??;
        tracing::info!(pid = child.id(), "pcscd runs");
        Ok(Self(child))
    }

    /// Starts it again when it ends, and also while it shows no token. A reader that another pcscd
    /// held at its start is never tried again, since no udev event reaches a pod.
    pub(crate) async fn keep_running(&mut self, token: Option<&Pkcs11Client>) -> Infallible {
        let mut pause = FIRST_SEARCH;
        loop {
            tokio::select! {
                ended = self.0.wait() => {
                    let ended = ended.map_or_else(|it| it.to_string(), |it| it.to_string());
                    tracing::warn!(ended, "pcscd is started again");
                    sleep(RESTART_PAUSE).await;
                }
                () = found_no_token(token, pause) => {
                    pause = LONGEST_SEARCH.min(2 * pause);
                    self.stop().await;
                }
            }
            match Self::start().await {
                Ok(next) => *self = next,
                Err(error) => tracing::warn!(error = format!("{error:#}"), "pcscd does not start"),
            }
        }
    }

    /// Lets it release the reader. If it takes too long, it is killed.
    pub(crate) async fn stop(&mut self) {
        let pid = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        if pid.is_some_and(|pid| kill_process(pid, Signal::INT).is_ok()) {
            drop(timeout(STOP_DEADLINE, self.0.wait()).await);
        }
        drop(self.0.kill().await);
    }
}

/// Ends just after an attempt, so that a restart never cuts into the opening of a slow card.
async fn found_no_token(token: Option<&Pkcs11Client>, pause: Duration) {
    let Some(token) = token else { return pending().await };
    sleep(pause).await;
    while !matches!(token.next_opening().await, Err(OpenError::NoToken { .. })) {
        sleep(RESTART_PAUSE).await;
    }
}

async fn listens() -> bool {
    UnixStream::connect(SOCKET).await.is_ok()
}

/// Runs in the child. Asking to end with the parent between fork and exec would take `unsafe`.
pub(crate) fn become_pcscd(agent: u32) -> Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    ensure!(parent_id() == agent, "the agent has ended already");
    let run = |program| process::Command::new(program).arg("--foreground").exec();
    // Only root has /usr/sbin in its path.
    let error = match run("pcscd") {
        error if error.kind() == io::ErrorKind::NotFound => run("/usr/sbin/pcscd"),
        error => error,
    };
    Err(error).context("pcscd can't be run; install it, or drop --pcscd")
}
