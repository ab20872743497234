//! From `helm install` to a synced Secret, as a newcomer goes.

use std::fs;

use anyhow::{Context, Result};
use hsm_testkit::ensure_hidden;
use serde_json::{Value, json};

use super::{
    AGENTS, NAMESPACE, items,
    site::{APPS, Site},
    text,
};

/// The secret that `setup` suggests.
pub(super) const PATH: &str = "hsm-test-apps/database";

/// Installs the chart with these values, and three tokens by `kubectl hsm setup`. It then follows
/// what that prints.
pub(super) fn install(site: &Site, values: &Value) -> Result<()> {
    let login = site.kubeconfig().with_file_name(".kube/hsm-config.json");
    drop(fs::remove_file(login));
    let tokens = site.three_tokens()?;
    let nodes =
        Vec::from_iter(items(&tokens["tokens"]).iter().map(|it| text(&it["nodeName"]))).join(",");
    let mut values = values.clone();
    values["rbac"]["admins"] = json!([]);
    site.chart("install", &values)?;
    let setup = ["setup", "--soft-tokens", &nodes, "--apps-namespace", APPS];
    let said = site.plugin(&setup, "y\n\n")?;
    let pin = site.secret_text("hsm-pin", "pin")?;
    assert_eq!(pin.len(), 15);
    ensure_hidden(&said, &[&pin])?;

    let kubectl = hsm_testkit::tools::conda_program("kubectl")?;
    let plugin = crate::program("kubectl-hsm");
    let path = format!(
        "PATH={}:{}:$PATH",
        kubectl.parent().context("no folder")?.display(),
        plugin.parent().context("no folder")?.display()
    );
    let commands =
        said.lines().filter(|it| it.starts_with("  kubectl") || it.starts_with("  echo"));
    let printed = site.run(
        "sh",
        &["-e"],
        &[&*path].into_iter().chain(commands).collect::<Vec<_>>().join("\n"),
    )?;
    assert!(printed.starts_with(&pin), "the command does not show the PIN");
    site.await_secret(PATH, &json!({ "password": "change-me" }))?;

    let (before, again) = (site.containers(AGENTS)?, site.plugin(&setup, "")?);
    assert!(
        again.contains("Nothing needs to be created") && again.contains("3 of 3 devices"),
        "{again}"
    );
    assert_eq!((site.secret_text("hsm-pin", "pin")?, site.containers(AGENTS)?), (pin, before));
    assert_eq!(site.list("hsmdevices", NAMESPACE, "")?.len(), 1);
    site.await_installed()
}
