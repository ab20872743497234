//! `kubectl hsm ui`, as a real process.

use std::process::Command;

use anyhow::{Context, Result};
use hsm_testkit::{Dev, Http, Process, eventually};
use tempfile::TempDir;

use crate::{program, scratch};

pub(crate) struct Relay {
    pub(crate) process: Process,
    _home: TempDir,
}

impl Relay {
    pub(crate) fn start(env: &[(&str, &str)], port: u16) -> Result<Self> {
        let home = scratch()?;
        let mut command = Command::new(program("kubectl-hsm"));
        command.env_clear().env("HOME", home.path()).env("BROWSER", "/bin/true");
        Self::spawn(command.envs(env.iter().copied()), port, home)
    }

    pub(crate) fn spawn(plugin: &mut Command, port: u16, home: TempDir) -> Result<Self> {
        let process = Process::spawn(
            plugin.args(["ui", "--port", &port.to_string()]),
            &home.path().join("log"),
        )?;
        Ok(Self { process, _home: home })
    }

    pub(crate) fn of(dev: &Dev, port: u16) -> Result<Self> {
        Self::start(
            &[("HSM_API_URL", &dev.manifest.url), ("HSM_API_TOKEN", &dev.manifest.token)],
            port,
        )
    }

    /// The last one that it has printed.
    pub(crate) fn link(&mut self) -> Result<String> {
        eventually("a link is printed", || {
            self.process.check_running()?;
            let log = self.process.log();
            Ok(log
                .split_whitespace()
                .rfind(|it| it.starts_with("http://"))
                .context("none yet")?
                .into())
        })
    }

    /// A client that has followed the link, as a browser would.
    pub(crate) fn sign_in(&mut self) -> Result<Http> {
        let link = self.link()?;
        let (base, _) = link.split_once("/open/").context("no link")?;
        let answer = Http::new(&link).get("")?;
        let (_, key) =
            answer.headers["location"].to_str()?.split_once("#token=").context("no key")?;
        Ok(Http::new(base).with("Authorization", &format!("Bearer {key}")))
    }
}
