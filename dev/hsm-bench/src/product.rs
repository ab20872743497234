//! The product, as `hsm-operator dev` runs it: three agents over mutual TLS, with the audit log on.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};
use hsm_testkit::{ControlPlane, Dev, Http, Signal, scratch, tools};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Every secret has this value, so that each answer can be checked.
pub(crate) const PASSWORD: &str = "correct-horse-battery-staple";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Devices {
    SoftHsm,
    InMemory,
}

pub(crate) struct Product {
    pub(crate) dev: Dev,
    pub(crate) directory: TempDir,
    kubeconfig: Option<PathBuf>,
    devices: Devices,
}

pub(crate) fn name(number: usize) -> String {
    format!("app-{number}")
}

pub(crate) fn content(token: impl ToString) -> Value {
    json!({ "user": "application", "password": PASSWORD, "token": token.to_string() })
}

pub(crate) fn program(name: &str) -> Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name(name))
}

fn launch(directory: &TempDir, kubeconfig: Option<&PathBuf>, devices: Devices) -> Result<Dev> {
    let mut command = Dev::command(program("hsm-operator")?, directory.path());
    match devices {
        Devices::SoftHsm => command.arg("--pkcs11-module").arg(tools::SOFTHSM.locate()?),
        Devices::InMemory => command.env("HSM_SOFTHSM_PATH", directory.path()),
    };
    command.args(kubeconfig.iter().flat_map(|file| ["--kubeconfig".as_ref(), file.as_os_str()]));
    Dev::start(&mut command, directory.path())
}

impl Product {
    pub(crate) fn start(
        devices: Devices,
        cluster: Option<&ControlPlane>,
        secrets: usize,
    ) -> Result<Self> {
        let (directory, kubeconfig) =
            (scratch("hsm-bench-")?, cluster.map(|it| it.kubeconfig().into()));
        let dev = launch(&directory, kubeconfig.as_ref(), devices)?;
        for number in 0..secrets {
            dev.api.put(&name(number), content(number))?;
        }
        dev.await_caught_up()?;
        Ok(Self { dev, directory, kubeconfig, devices })
    }

    /// The new operator takes the agents over.
    pub(crate) fn restart_operator(&mut self) -> Result<()> {
        self.dev.process.signal(Signal::KILL)?;
        self.dev.process.wait()?;
        let next = launch(&self.directory, self.kubeconfig.as_ref(), self.devices)?;
        std::mem::replace(&mut self.dev, next).forget_agents();
        Ok(())
    }

    /// Logs in as a Kubernetes account that may do everything, and gives the API's token.
    pub(crate) fn log_in(&self, cluster: &ControlPlane) -> Result<String> {
        cluster.kubectl(&["create", "serviceaccount", "bench"])?;
        cluster.kubectl(&[
            "create",
            "clusterrolebinding",
            "bench",
            "--clusterrole=cluster-admin",
            "--serviceaccount=default:bench",
        ])?;
        let login = json!({ "k8s_token": cluster.kubectl(&["create", "token", "bench"])?.trim() });
        let answer = self.dev.api.bare().send("POST", "/auth/token", login.to_string())?;
        Ok(answer.body["token"].as_str().context("the login has failed")?.into())
    }

    pub(crate) fn client(&self, token: &str) -> Http {
        self.dev.api.bare().with("Authorization", &format!("Bearer {token}"))
    }
}
