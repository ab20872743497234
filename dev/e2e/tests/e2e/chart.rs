//! The Helm chart, and the plain manifests that are rendered from it.

mod backup;
mod monitoring;
mod upgrade;
mod values;

use std::{env, fs};

use anyhow::{Context, Result, ensure};
use hsm_testkit::{Cluster, tools};
use serde_json::{Value, json};

use crate::scratch;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart");
const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/chart");
const GO_VALUES: &str = include_str!("../fixtures/chart/go-values.yaml");
const RELEASE: &str = "hsm-secrets-operator";
const NAMESPACE: &str = "hsm-secrets-operator-system";

/// Runs helm with no cluster, and none of the user's settings.
fn helm(arguments: &[&str], input: &str) -> Result<String> {
    let home = scratch()?;
    Cluster::new(home.path().join("no-cluster"), home.path()).helm(arguments, input)
}

fn template(values: &str, flags: &[&str]) -> Result<String> {
    helm(&[&["template", RELEASE, CHART, "-n", NAMESPACE, "--values=-"], flags].concat(), values)
}

struct Rendered(Vec<Value>);

impl Rendered {
    fn new(values: &str, flags: &[&str]) -> Result<Self> {
        Ok(Self(serde_saphyr::from_multiple(&template(values, flags)?)?))
    }

    fn all(&self, kind: &str) -> Vec<&Value> {
        self.0.iter().filter(|object| object["kind"] == kind).collect()
    }

    /// The object whose name is the release's and this suffix.
    fn get(&self, kind: &str, suffix: &str) -> Result<&Value> {
        let name = format!("{RELEASE}{suffix}");
        let found = self.all(kind).into_iter().find(|object| object["metadata"]["name"] == name);
        found.with_context(|| format!("there is no {kind} {name}"))
    }

    fn pod(&self) -> Result<&Value> {
        Ok(&self.get("Deployment", "-controller-manager")?["spec"]["template"]["spec"])
    }

    fn arguments(&self) -> Result<Vec<&str>> {
        let arguments = self.pod()?["containers"][0]["args"].as_array();
        Ok(arguments.into_iter().flatten().filter_map(Value::as_str).collect())
    }
}

#[track_caller]
fn assert_refused(outcome: Result<String>, words: &str) {
    let message = outcome.err().map(|error| format!("{error:#}")).unwrap_or_default();
    // The command line comes first, and may hold the same words.
    let said = message.split_once("Error:").unwrap_or_default().1;
    assert!(said.contains(words), "no refusal that says {words:?}: {message}");
}

#[test]
fn it_passes_lint_and_has_the_programs_version() -> Result<()> {
    for values in ["", GO_VALUES] {
        helm(&["lint", "--strict", CHART, "--values=-"], values)?;
    }
    let chart: Value = serde_saphyr::from_str(&helm(&["show", "chart", CHART], "")?)?;
    assert_eq!([&chart["version"], &chart["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
    Ok(())
}

#[test]
fn the_plain_manifests_are_current() -> Result<()> {
    let file = format!("{CHART}/../manifests.yaml");
    let script = format!("{CHART}/../manifests.sh");
    let home = scratch()?;
    let helm = format!("HELM={}", tools::conda_program("helm")?.display());
    let offline = Cluster::new(home.path().join("no-cluster"), home.path());
    let current = offline.run("env", &[&helm, "sh", &script], "")?;
    assert!(!current.to_lowercase().contains("helm"));
    if env::var_os("HSM_REGENERATE").is_some() {
        fs::write(&file, &current)?;
    }
    ensure!(
        fs::read_to_string(&file)? == current,
        "deploy/manifests.yaml is stale; run this test with HSM_REGENERATE=1"
    );
    Ok(())
}

#[test]
fn it_keeps_the_go_charts_names_selector_and_ports() -> Result<()> {
    let chart = Rendered::new("", &[])?;
    let selector = json!({
        "app.kubernetes.io/name": "hsm-secrets-operator",
        "app.kubernetes.io/instance": RELEASE,
        "control-plane": "controller-manager",
    });
    let deployment = chart.get("Deployment", "-controller-manager")?;
    assert_eq!(deployment["spec"]["selector"], json!({ "matchLabels": selector }));
    assert_eq!(chart.pod()?["containers"][0]["name"], "manager");
    assert_eq!(chart.pod()?["serviceAccountName"], RELEASE);
    chart.get("ServiceAccount", "")?;
    chart.get("ClusterRole", "-manager-role")?;
    for (suffix, name, port, target) in [
        ("-api", "api", 8090, 8090),
        ("-metrics-service", "https", 8443, 8080),
        ("-webhook", "webhook", 443, 9443),
    ] {
        let ports =
            json!([{ "name": name, "port": port, "targetPort": target, "protocol": "TCP" }]);
        let spec = json!({ "selector": selector, "ports": ports });
        assert_eq!(chart.get("Service", suffix)?["spec"], spec);
    }

    let other = helm(&["template", "prod", CHART], "")?;
    assert!(other.contains("  name: prod-hsm-secrets-operator-controller-manager\n"));
    assert!(template("fullnameOverride: hsm", &[])?.contains("  name: hsm-api\n"));
    Ok(())
}

#[test]
fn the_operator_is_confined() -> Result<()> {
    let chart = Rendered::new("", &[])?;
    let pod = json!({ "runAsNonRoot": true, "seccompProfile": { "type": "RuntimeDefault" } });
    assert_eq!(chart.pod()?["securityContext"], pod);
    let container = json!({
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": { "drop": ["ALL"] },
    });
    assert_eq!(chart.pod()?["containers"][0]["securityContext"], container);

    let rules = |chart: &Rendered| {
        anyhow::Ok(chart.get("ClusterRole", "-manager-role")?["rules"].to_string())
    };
    let no_restarts = Rendered::new("rbac: { restarts: false }", &[])?;
    for unwanted in ["*", "deployments", "pods/", "leases", "storedsecrets"] {
        assert!(!rules(&no_restarts)?.contains(unwanted), "{unwanted}");
    }
    let on_pods =
        chart.get("ClusterRole", "-manager-role")?["rules"].as_array().into_iter().flatten();
    let on_pods = on_pods.filter(|rule| rule["resources"].to_string().contains("pods"));
    assert_eq!(Vec::from_iter(on_pods.map(|rule| &rule["verbs"])), [&json!(["list"])]);
    let without = Rendered::new("crds: { install: false }", &[])?;
    for (chart, installs) in [(&chart, true), (&without, false)] {
        assert_eq!(rules(chart)?.contains("customresourcedefinitions"), installs);
        assert_eq!(chart.arguments()?.contains(&"--install-crds"), installs);
    }
    Ok(())
}

#[test]
fn its_roles_for_users_are_those_of_roles_yaml() -> Result<()> {
    let chart = Rendered::new("", &[])?;
    let plain: Vec<Value> =
        serde_saphyr::from_multiple(include_str!("../../../../deploy/roles.yaml"))?;
    for name in ["hsm-secrets-reader", "hsm-secrets-writer", "hsm-secrets-admin"] {
        let [ours, theirs] = [&chart.0, &plain].map(|objects| {
            objects.iter().find(|it| it["metadata"]["name"] == name).map(|it| &it["rules"])
        });
        assert!(ours.is_some() && ours == theirs, "{name}: {ours:?} and {theirs:?}");
    }
    Ok(())
}

#[test]
fn each_helm_shows_every_crd_and_renders_the_same() -> Result<()> {
    let home = scratch()?;
    let offline = Cluster::new(home.path().join("no-cluster"), home.path());
    let mut rendered = Vec::new();
    for helm in [Cluster::helm, Cluster::helm3] {
        let crds: Vec<Value> =
            serde_saphyr::from_multiple(&helm(&offline, &["show", "crds", CHART], "")?)?;
        assert_eq!(crds.len(), fs::read_dir(format!("{CHART}/crds"))?.count());
        let objects = helm(&offline, &["template", RELEASE, CHART, "--values=-"], GO_VALUES)?;
        rendered.push(serde_saphyr::from_multiple::<Value>(&objects)?);
    }
    assert_eq!(rendered[0], rendered[1]);
    Ok(())
}
