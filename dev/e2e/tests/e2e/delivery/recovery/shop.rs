//! The resources of `shop.yaml`, served and backed up.

use std::{collections::BTreeMap, fs, process::Command};

use anyhow::{Result, ensure};
use hsm_testkit::{eventually, tools};
use serde_json::{Value, json};

use crate::{program, pull::await_state, scene::Scene};

const MANIFESTS: &str = include_str!("shop.yaml");

/// By path, or by namespace and name.
pub(super) type Contents = BTreeMap<String, Value>;

/// What the installation remembers when it meets blank tokens.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pinned {
    TheOldSet,
    Nothing,
}

pub(super) struct Shop {
    pub(super) scene: Scene,
    /// What the devices held at the backup.
    pub(super) saved: Contents,
    /// The Secrets at that time.
    pub(super) delivered: Contents,
}

impl Shop {
    pub(super) const RESTORE: &str = "restore backup.age -i backup.key --yes";

    pub(super) fn open() -> Result<Self> {
        let mut shop =
            Self { scene: Scene::new()?, saved: Contents::new(), delivered: Contents::new() };
        shop.apply_manifests()?;
        let scene = &shop.scene;
        scene.run("create secret generic certificate --from-literal=tls.key=issued")?;
        for (path, data) in [
            ("shop/base", json!({ "host": "db", "port": "1" })),
            ("shop/overrides", json!({ "port": "2", "extra": "x" })),
            ("shop/fleeting", json!({ "k": "v" })),
            ("shop/guest", json!({ "guest": "g" })),
        ] {
            scene.dev.api.put(path, data)?;
        }
        scene
            .cluster
            .await_secret("layered", &json!({ "host": "db", "port": "2", "extra": "x" }))?;
        shop.await_served()?;
        shop.await_push("certificate", "Pushed")?;

        tools::AGE.locate()?;
        let key = scene.directory.path().join("backup.key").display().to_string();
        scene.cluster.run("age-keygen", &["-o", &key], "")?;
        let recipient = scene.cluster.run("age-keygen", &["-y", &key], "")?;
        shop.run_plugin(&format!("backup backup.age -r {}", recipient.trim()))?;
        (shop.saved, shop.delivered) = (shop.stored()?, shop.secrets()?);
        ensure!((shop.saved.len(), shop.delivered.len()) == (8, 10), "{:?}", shop.delivered.keys());
        Ok(shop)
    }

    pub(super) fn apply_manifests(&self) -> Result<()> {
        self.scene.cluster.kubectl_with_input(&["apply", "-f-"], MANIFESTS).map(drop)
    }

    /// Starts again on blank tokens.
    pub(super) fn lose_the_sticks(self, pinned: Pinned) -> Result<Self> {
        let Scene { dev, cluster, directory, .. } = self.scene;
        let devices = dev.manifest.devices.clone();
        dev.stop()?;
        for device in devices {
            fs::remove_dir_all(directory.path().join(device.name))?;
        }
        if pinned == Pinned::Nothing {
            fs::remove_file(directory.path().join("set-id"))?;
        }
        let scene = Scene::start(cluster, directory)?;
        let misses_its_set = scene.dev.api.get("/hsm/secrets")?.error() == (503, "no_set");
        ensure!(misses_its_set == (pinned == Pinned::TheOldSet));
        Ok(Self { scene, ..self })
    }

    pub(super) fn plugin(&self, line: &str) -> Command {
        let (home, manifest) = (self.scene.directory.path(), &self.scene.dev.manifest);
        let mut command = Command::new(program("kubectl-hsm"));
        command.args(line.split(' ')).current_dir(home).env_clear().env("HOME", home);
        command.env("HSM_API_URL", &manifest.url).env("HSM_API_TOKEN", &manifest.token);
        command
    }

    pub(super) fn run_plugin(&self, line: &str) -> Result<()> {
        let output = self.plugin(line).output()?;
        ensure!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    /// Each secret on the devices, with its metadata, and so its version.
    pub(super) fn stored(&self) -> Result<Contents> {
        let api = &self.scene.dev.api;
        let paths: Vec<String> =
            serde_json::from_value(api.get("/hsm/secrets")?.data(200)?["secrets"].take())?;
        let read = |path: String| {
            let found = api.secret("GET", &path, "")?.data(200)?;
            Ok((path, json!([found["data"], found["metadata"]])))
        };
        paths.into_iter().map(read).collect()
    }

    fn all(&self, kind: &str) -> Result<Contents> {
        let mut list: Value =
            serde_json::from_str(&self.scene.run(&format!("get {kind} -A -o=json"))?)?;
        let named = |it: Value| {
            let part = |name| it["metadata"][name].as_str().unwrap_or_default().to_owned();
            (format!("{}/{}", part("namespace"), part("name")), it)
        };
        let items: Vec<Value> = serde_json::from_value(list["items"].take())?;
        Ok(items.into_iter().map(named).collect())
    }

    /// The uid and the data of each Secret.
    pub(super) fn secrets(&self) -> Result<Contents> {
        let identity = |it: Value| json!({ "uid": it["metadata"]["uid"], "data": it["data"] });
        Ok(self.all("secrets")?.into_iter().map(|(name, it)| (name, identity(it))).collect())
    }

    /// Waits until each `HSMSecret` is in sync with the set in reach, or has a message with this text.
    pub(super) fn await_in_sync_or(&self, message: Option<&str>) -> Result<()> {
        let set = self.scene.dev.report()?["set"]["id"].take();
        eventually("each resource has had its look", || {
            let resources = self.all("hsmsecrets")?;
            ensure!(resources.contains_key("kube-public/shared"));
            for (name, resource) in resources {
                let status = &resource["status"];
                let error = status["lastError"].as_str().unwrap_or_default();
                let is_served = status["syncStatus"] == "InSync" && status["deliveredSet"] == set;
                ensure!(
                    is_served || message.is_some_and(|it| error.contains(it)),
                    "{name}: {status}"
                );
            }
            Ok(())
        })
    }

    pub(super) fn await_served(&self) -> Result<()> {
        self.await_in_sync_or(None)?;
        await_state(&self.scene.cluster, "web", "Valid", "").map(drop)
    }

    pub(super) fn await_push(&self, name: &str, reason: &str) -> Result<()> {
        eventually(&format!("{name} is {reason}"), || {
            let status = self.scene.cluster.get("hsmpush", name)?["status"].take();
            ensure!(status["conditions"][0]["reason"] == reason, "{status}");
            Ok(())
        })
    }
}
