//! A Kubernetes control plane with no nodes.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Process, eventually, free_port, http::decoded, tools};

/// etcd and kube-apiserver on loopback. Fields are dropped in order: processes, then their files.
pub struct ControlPlane {
    processes: Vec<Process>,
    kubeconfig: PathBuf,
    directory: TempDir,
}

impl ControlPlane {
    /// Starts an empty cluster, and waits until it serves.
    pub fn start() -> Result<Self> {
        let directory = crate::scratch("hsm-cluster-")?;
        let kubeconfig = directory.path().join("kubeconfig");
        let mut cluster = Self { processes: Vec::new(), kubeconfig, directory };
        let (etcd, peer, port) = (free_port()?, free_port()?, free_port()?);
        let [etcd, peer] = [etcd, peer].map(|port| format!("http://127.0.0.1:{port}"));
        cluster.write_credentials(port)?;
        cluster.launch(
            "etcd",
            &[
                "--data-dir=etcd",
                &format!("--listen-client-urls={etcd}"),
                &format!("--advertise-client-urls={etcd}"),
                &format!("--listen-peer-urls={peer}"),
                &format!("--initial-advertise-peer-urls={peer}"),
                &format!("--initial-cluster=default={peer}"),
            ],
        )?;
        cluster.launch(
            "kube-apiserver",
            &[
                &format!("--etcd-servers={etcd}"),
                &format!("--secure-port={port}"),
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--cert-dir=.",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
                "--service-account-key-file=accounts.pub",
                "--service-account-signing-key-file=accounts.key",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-cluster-ip-range=10.96.0.0/24",
                "--endpoint-reconciler-type=none",
            ],
        )?;
        eventually("the API server is ready", || {
            cluster.processes.iter_mut().try_for_each(Process::check_running)?;
            cluster.kubectl(&["get", "--raw", "/readyz"])?;
            cluster.kubectl(&["get", "namespace", "default"])
        })?;
        Ok(cluster)
    }

    /// Starts the controllers that delete what has lost its owner or its namespace. They notice
    /// new kinds of resource only slowly, so install the CRDs first.
    pub fn collect_garbage(&mut self) -> Result<()> {
        let flags = [
            "--kubeconfig=kubeconfig",
            "--leader-elect=false",
            "--secure-port=0",
            "--controllers=garbagecollector,namespace",
        ];
        self.launch("kube-controller-manager", &flags)
    }

    /// The kubeconfig of an administrator.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Runs kubectl, and gives what it printed.
    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.kubectl_with_input(arguments, "")
    }

    /// Runs kubectl with this on its standard input.
    pub fn kubectl_with_input(&self, arguments: &[&str], input: &str) -> Result<String> {
        let mut command = Command::new(tools::kubernetes_program("kubectl")?);
        command
            .current_dir(&self.directory)
            .args(["--kubeconfig=kubeconfig", "--cache-dir=cache"])
            .args(arguments);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        child.stdin.take().context("no standard input")?.write_all(input.as_bytes())?;
        let output = child.wait_with_output()?;
        ensure!(
            output.status.success(),
            "kubectl {arguments:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Creates or updates an `HSMSecret`, named as `NAMESPACE/NAME` or, in `default`, as `NAME`.
    pub fn apply_hsm_secret(&self, name: &str, spec: Value) -> Result<()> {
        let (namespace, name) = split(name);
        let metadata = json!({ "name": name, "namespace": namespace });
        let resource = json!({ "apiVersion": "hsm.j5t.io/v1alpha1", "kind": "HSMSecret", "metadata": metadata, "spec": spec });
        self.kubectl_with_input(&["apply", "-f", "-"], &resource.to_string()).map(drop)
    }

    /// An object, named as for [`ControlPlane::apply_hsm_secret`].
    pub fn get(&self, kind: &str, name: &str) -> Result<Value> {
        let (namespace, name) = split(name);
        Ok(serde_json::from_str(
            &self.kubectl(&["get", kind, name, "-n", namespace, "-o", "json"])?,
        )?)
    }

    /// Waits until a Secret holds exactly these keys and texts, and gives the whole Secret.
    pub fn await_secret(&self, name: &str, data: &Value) -> Result<Value> {
        eventually(&format!("the Secret {name} arrives"), || {
            let secret = self.get("secret", name)?;
            let held = decoded(&secret["data"])?;
            ensure!(held == *data, "it holds {held}");
            Ok(secret)
        })
    }

    fn launch(&mut self, program: &str, flags: &[&str]) -> Result<()> {
        let mut command = Command::new(tools::kubernetes_program(program)?);
        let log = self.directory.path().join(format!("{program}.log"));
        self.processes
            .push(Process::spawn(command.args(flags).current_dir(&self.directory), &log)?);
        Ok(())
    }

    fn write_credentials(&self, port: u16) -> Result<()> {
        let file = |name| self.directory.path().join(name);
        let key = rcgen::KeyPair::generate()?;
        fs::write(file("accounts.key"), key.serialize_pem())?;
        fs::write(file("accounts.pub"), key.public_key_pem())?;
        let token = hex::encode(hsm_core::random_bytes::<16>());
        fs::write(file("tokens.csv"), format!("{token},admin,admin,system:masters\n"))?;
        let server = json!({ "server": format!("https://127.0.0.1:{port}"), "certificate-authority": file("apiserver.crt") });
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{ "name": "local", "cluster": server }],
            "users": [{ "name": "admin", "user": { "token": token } }],
            "contexts": [{ "name": "local", "context": { "cluster": "local", "user": "admin" } }],
            "current-context": "local",
        });
        Ok(fs::write(&self.kubeconfig, kubeconfig.to_string())?)
    }
}

fn split(name: &str) -> (&str, &str) {
    name.split_once('/').unwrap_or(("default", name))
}
