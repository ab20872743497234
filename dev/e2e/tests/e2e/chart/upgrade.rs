//! What the chart does by looking at a cluster, against a real kube-apiserver with no node.

use std::fs;

use anyhow::{Context, Result, ensure};
use hsm_testkit::{ControlPlane, eventually};
use serde_json::{Value, json};

use super::{CHART, FIXTURES, GO_VALUES, RELEASE, assert_refused};
use crate::scratch;

#[test]
fn a_release_of_the_go_chart_upgrades_with_its_values_reused() -> Result<()> {
    let cluster = ControlPlane::start()?;
    let go = scratch()?;
    fs::create_dir(go.path().join("templates"))?;
    let name = json!({ "apiVersion": "v2", "name": RELEASE, "version": "0.12.1" });
    fs::write(go.path().join("Chart.yaml"), name.to_string())?;
    fs::write(go.path().join("values.yaml"), GO_VALUES)?;
    fs::copy(format!("{FIXTURES}/go-objects.yaml"), go.path().join("templates/objects.yaml"))?;
    // These need kinds that this cluster lacks.
    let off = "--set=hsmdevice.enabled=false,hsmsecret.enabled=false,\
        metrics.serviceMonitor.enabled=false,agentTls.certManager.enabled=false";
    cluster.helm(&["install", RELEASE, &go.path().to_string_lossy(), off], "")?;
    cluster.kubectl(&[
        "create",
        "clusterrole",
        "hsm-secrets-reader",
        "--verb=get",
        "--resource=pods",
    ])?;

    let upgrade =
        |set| cluster.helm(&["upgrade", RELEASE, CHART, "--reuse-values", "--set", set], "");
    assert_refused(upgrade("image.pullPolicy=Never"), "image (example.test/operator:one) still");
    assert_refused(upgrade("image.tag="), "Go operator's image");
    assert_refused(upgrade("image.repository=new"), "agentImage (example.test/agent:two) still");
    upgrade("image.repository=new,agentImage.repository=,discoveryImage.repository=")?;

    let ensured = || {
        let deployment = cluster.get("deployment", &format!("{RELEASE}-controller-manager"))?;
        let arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"].clone();
        let arguments: Vec<String> = serde_json::from_value(arguments)?;
        anyhow::Ok(
            arguments.iter().find_map(|it| Some(it.strip_prefix("--ensure-cluster=")?.to_owned())),
        )
    };
    let object = ensured()?.context("the operator is not told to create the HSMCluster")?;
    let role = cluster.get("clusterrole", &format!("{RELEASE}-manager-role"))?;
    let owners = serde_json::from_str::<Value>(&object)?["metadata"]["ownerReferences"].take();
    assert_eq!(owners[0]["uid"], role["metadata"]["uid"]);

    // What the operator does when it starts, with its own rights.
    let operator = "--as=system:serviceaccount:default:mine";
    let crds = format!("{CHART}/crds");
    eventually("the operator may install its CRDs", || {
        cluster.kubectl(&[operator, "apply", "--server-side", "-f", &crds])
    })?;
    let as_helm =
        [operator, "apply", "--server-side", "--field-manager=helm", "--force-conflicts", "-f-"];
    eventually("the HSMCluster is created", || cluster.kubectl_with_input(&as_helm, &object))?;

    // Unless it applies server-side, Helm changes nothing in an object while adopting it.
    upgrade("image.repository=new")?;
    cluster.kubectl_with_input(&as_helm, &ensured()?.context("the adoption is left to Helm")?)?;
    upgrade("cluster.agent.tolerations[0].key=hsm")?;
    assert_eq!(ensured()?, None);
    let spec = cluster.get("hsmcluster", RELEASE)?["spec"].take();
    assert_eq!(spec["agent"]["tolerations"][0]["key"], "hsm");
    cluster.get("clusterrole", "hsm-secrets-admin")?;

    cluster.helm(&["uninstall", RELEASE], "")?;
    ensure!(cluster.list("hsmclusters", "default", "")?.is_empty(), "the HSMCluster is left");
    let reader = cluster.get("clusterrole", "hsm-secrets-reader")?;
    assert_eq!(reader["rules"][0]["resources"], json!(["pods"]));

    cluster.kubectl(&["apply", "-f", &format!("{CHART}/../manifests.yaml")])?;
    cluster.get("hsmcluster", RELEASE).map(drop)
}
