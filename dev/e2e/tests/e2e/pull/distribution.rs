//! A real registry on loopback, and skopeo as its client.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use hsm_testkit::{Cluster, Http, Image, Process, eventually, free_port, tools};
use serde_json::json;
use tempfile::TempDir;

use crate::scratch;

pub(crate) struct Distribution {
    pub(crate) server: String,
    process: Option<Process>,
    directory: TempDir,
}

impl Distribution {
    /// Chooses its address.
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            server: format!("127.0.0.1:{}", free_port()?),
            process: None,
            directory: scratch()?,
        })
    }

    /// Starts it with the settings of docs/pull-secrets.md.
    pub(crate) fn start(&mut self, realm: &str, certificate: &str) -> Result<()> {
        let file = |name| self.directory.path().join(name);
        let token = json!({ "realm": realm, "service": self.server, "issuer": "hsm-secrets", "rootcertbundle": file("signer.crt") });
        let storage = json!({ "filesystem": { "rootdirectory": file("images") } });
        let config = json!({ "version": "0.1", "storage": storage, "http": { "addr": self.server }, "auth": { "token": token } });
        fs::write(file("signer.crt"), certificate)?;
        fs::write(file("config.yaml"), config.to_string())?;
        let mut command = Command::new(tools::REGISTRY.locate()?);
        let process = self
            .process
            .insert(Process::spawn(command.arg("serve").arg(file("config.yaml")), &file("log"))?);
        eventually("the registry asks for a token", || {
            process.check_running()?;
            ensure!(Http::new(format!("http://{}", self.server)).get("/v2/")?.status == 401);
            Ok(())
        })
    }

    fn copy(&self, config: &str, from: &str, to: &str) -> Result<()> {
        fs::write(self.directory.path().join("auth.json"), config)?;
        let flags = [
            "--insecure-policy",
            "copy",
            "--authfile=auth.json",
            "--src-tls-verify=false",
            "--dest-tls-verify=false",
        ];
        Cluster::new("none", self.directory.path())
            .run(tools::SKOPEO.locate()?, &[&flags[..], &[from, to]].concat(), "")
            .map(drop)
    }

    /// Pushes busybox as `REPOSITORY:1`, with a `.dockerconfigjson`.
    pub(crate) fn push(&self, config: &str, repository: &str) -> Result<()> {
        let image = Image::busybox(65532)?;
        image.add_file("/repository", repository)?;
        let archive = format!("docker-archive:{}", image.archive(&["private:1"])?.display());
        self.copy(config, &archive, &format!("docker://{}/{repository}:1", self.server))
    }

    pub(crate) fn pull(&self, config: &str, repository: &str) -> Result<()> {
        self.copy(config, &format!("docker://{}/{repository}:1", self.server), "dir:pulled")
    }
}
