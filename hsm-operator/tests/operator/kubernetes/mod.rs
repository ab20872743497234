//! Sync into a real kube-apiserver. One takes seconds to start, so each test has several parts.

mod delivery;
mod ownership;

use anyhow::{Result, ensure};
use hsm_testkit::{ControlPlane, Dev, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{scratch, start};

struct Scene {
    dev: Dev,
    cluster: ControlPlane,
    directory: TempDir,
}

impl Scene {
    fn new() -> Result<Self> {
        Self::start(ControlPlane::start()?, scratch()?)
    }

    fn start(cluster: ControlPlane, directory: TempDir) -> Result<Self> {
        let dev = start(&directory, &["--kubeconfig", &cluster.kubeconfig().to_string_lossy()])?;
        Ok(Self { dev, cluster, directory })
    }

    /// Kills every process but the cluster's, and starts them again.
    fn restart(self) -> Result<Self> {
        drop(self.dev);
        Self::start(self.cluster, self.directory)
    }

    /// Waits until a resource has this status for its current spec, with this text in its message.
    fn await_status(&self, name: &str, sync_status: &str, message: &str) -> Result<Value> {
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
    fn deliver(&self, name: &str, data: &Value) -> Result<Value> {
        self.dev.api.put(name, data.clone())?;
        self.cluster.apply_hsm_secret(name, json!({ "syncInterval": 3600 }))?;
        self.await_status(name, "InSync", "")?;
        self.cluster.await_secret(name, data)
    }

    fn version_of(&self, kind: &str, name: &str) -> Result<Value> {
        Ok(self.cluster.get(kind, name)?["metadata"]["resourceVersion"].take())
    }
}
