//! Tokens, an operator and a real kube-apiserver.

use anyhow::{Result, ensure};
use hsm_testkit::{ControlPlane, Dev, Process, Signal, eventually, free_port};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    programs::{serve, serve_command},
    scratch, start,
};

pub(crate) struct Scene {
    /// The operator that syncs, if it is not `dev`.
    pub(crate) operator: Option<Process>,
    pub(crate) dev: Dev,
    pub(crate) cluster: ControlPlane,
    pub(crate) directory: TempDir,
    /// Where `serve` is the token service of registries.
    pub(crate) token_port: u16,
}

impl Scene {
    pub(crate) fn new() -> Result<Self> {
        Self::start(ControlPlane::start()?, scratch()?)
    }

    pub(crate) fn start(cluster: ControlPlane, directory: TempDir) -> Result<Self> {
        let dev = start(&directory, &["--kubeconfig", &cluster.kubeconfig().to_string_lossy()])?;
        Ok(Self { operator: None, dev, cluster, directory, token_port: 0 })
    }

    /// `serve --all-namespaces` in the namespace `ops`, with the rights of `deploy/roles.yaml`.
    /// `dev` lends it the agents, and `dev.api` leads to it.
    pub(crate) fn with_policies() -> Result<Self> {
        let (cluster, directory) = (ControlPlane::start()?, scratch()?);
        let crds =
            std::process::Command::new(crate::program("hsm-operator")).arg("crds").output()?.stdout;
        cluster.kubectl_with_input(&["create", "-f-"], str::from_utf8(&crds)?)?;
        cluster.kubectl(&["wait", "--for=condition=established", "crd", "--all"])?;
        for line in [
            &format!("apply -f {}/../../deploy/roles.yaml", env!("CARGO_MANIFEST_DIR")),
            "create namespace ops",
            "create serviceaccount -n ops operator",
            "create clusterrolebinding operator --clusterrole=hsm-secrets-operator --serviceaccount=ops:operator",
        ] {
            cluster.kubectl(&Vec::from_iter(line.split(' ')))?;
        }
        let mut config: Value = serde_json::from_slice(&std::fs::read(cluster.kubeconfig())?)?;
        config["users"][0]["user"] = json!({ "token": cluster.kubectl(&["create", "token", "-n", "ops", "operator"])?.trim() });
        let mut dev = start(&directory, &[])?;
        // A second operator may take a write on its way for one that was cut short, and fence it.
        dev.process.signal(Signal::STOP)?;
        std::fs::write(directory.path().join("kubeconfig"), config.to_string())?;
        Self { operator: None, dev, cluster, directory, token_port: free_port()? }.serve()
    }

    fn serve(mut self) -> Result<Self> {
        let mut command = serve_command(&self.dev, self.directory.path());
        command.args(["--namespace=ops", "--all-namespaces", "--kubeconfig=kubeconfig"]);
        command.arg(format!("--registry-listen=127.0.0.1:{}", self.token_port));
        let (process, api) = serve(&mut command, &self.dev, self.directory.path())?;
        (self.operator, self.dev.api) = (Some(process), api);
        Ok(self)
    }

    /// Kills the operator and starts it again; if that is `dev`, its agents too.
    pub(crate) fn restart(mut self) -> Result<Self> {
        if self.operator.take().is_some() {
            return self.serve();
        }
        drop(self.dev);
        Self::start(self.cluster, self.directory)
    }

    /// Waits until a resource has this status for its current spec, with this text in its message.
    pub(crate) fn await_status(
        &self,
        name: &str,
        sync_status: &str,
        message: &str,
    ) -> Result<Value> {
        eventually(&format!("{name} is {sync_status}"), || {
            let mut resource = self.cluster.get("hsmsecret", name)?;
            let status = resource["status"].take();
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            let ready = conditions.find(|it| it["type"] == "Ready").unwrap_or(&Value::Null);
            ensure!(
                status["syncStatus"] == sync_status
                    && ready["reason"] == sync_status
                    && ready["status"] == if sync_status == "InSync" { "True" } else { "False" }
                    && ready["observedGeneration"] == resource["metadata"]["generation"]
                    && ready["message"].as_str().is_some_and(|text| text.contains(message)),
                "{status}"
            );
            Ok(status)
        })
    }

    /// Stores a secret, asks for it with an hour between syncs, and gives the Secret that arrives.
    pub(crate) fn deliver(&self, name: &str, data: &Value) -> Result<Value> {
        self.dev.api.put(name, data.clone())?;
        self.cluster.apply_hsm_secret(name, json!({ "syncInterval": 3600 }))?;
        self.await_status(name, "InSync", "")?;
        self.cluster.await_secret(name, data)
    }

    /// Applies a resource, and waits for this status.
    pub(crate) fn ask(
        &self,
        name: &str,
        spec: Value,
        sync_status: &str,
        message: &str,
    ) -> Result<Value> {
        self.cluster.apply_hsm_secret(name, spec)?;
        self.await_status(name, sync_status, message)
    }

    /// Runs kubectl with arguments that hold no blank.
    pub(crate) fn run(&self, line: &str) -> Result<String> {
        self.cluster.kubectl(&Vec::from_iter(line.split(' ')))
    }

    /// Waits until an object in `default` has had events with exactly these reasons, in any order.
    pub(crate) fn await_events(&self, name: &str, reasons: &[&str]) -> Result<()> {
        eventually(&format!("{name} has the events {reasons:?}"), || {
            let found = self.run(&format!("get events --field-selector=involvedObject.name={name} -o=jsonpath={{.items[*].reason}}"))?;
            let (mut found, mut wanted) =
                (Vec::from_iter(found.split_whitespace()), reasons.to_vec());
            found.sort();
            wanted.sort();
            ensure!(found == wanted, "it has {found:?}");
            Ok(())
        })
    }

    pub(crate) fn version_of(&self, kind: &str, name: &str) -> Result<Value> {
        Ok(self.cluster.get(kind, name)?["metadata"]["resourceVersion"].take())
    }
}
