//! Scraping, the alert rules and the dashboard, as the chart renders them.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use hsm_testkit::tools;
use serde_json::{Value, json};

use super::{FIXTURES, Rendered};
use crate::scratch;

const EVERYTHING: &str = "metrics: { serviceMonitor: { enabled: true }, \
    prometheusRule: { enabled: true }, dashboard: { enabled: true } }";

fn promtool(directory: &Path, arguments: &[&str]) -> Result<()> {
    let output =
        Command::new(tools::PROMTOOL.locate()?).args(arguments).current_dir(directory).output()?;
    let said = [output.stdout, output.stderr].concat();
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&said));
    Ok(())
}

fn metrics_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    words.filter(|it| it.starts_with("hsm_")).map(|it| it.trim_end_matches("_bucket")).collect()
}

#[track_caller]
fn assert_only_documented_metrics(queries: &str) {
    let documented = metrics_in(include_str!("../../../../../docs/monitoring.md"));
    let used = metrics_in(queries);
    assert!(!used.is_empty() && used.is_subset(&documented), "{:?}", &used - &documented);
}

#[test]
fn each_alert_fires_only_when_it_should() -> Result<()> {
    let rules = Rendered::new(EVERYTHING, &[])?.get("PrometheusRule", "")?["spec"].clone();
    assert_only_documented_metrics(&rules.to_string());
    let tests = fs::read_to_string(format!("{FIXTURES}/alert-tests.yaml"))?;
    for rule in rules["groups"][0]["rules"].as_array().context("no rules")? {
        assert!(tests.contains(&rule["alert"].to_string()), "{} has no test", rule["alert"]);
    }
    let directory = scratch()?;
    fs::write(directory.path().join("alerts.yaml"), rules.to_string())?;
    fs::write(directory.path().join("tests.yaml"), tests)?;
    promtool(directory.path(), &["test", "rules", "tests.yaml"])
}

#[test]
fn the_dashboards_queries_parse() -> Result<()> {
    let chart = Rendered::new(EVERYTHING, &[])?;
    let map = chart.get("ConfigMap", "-dashboard")?;
    assert_eq!(map["metadata"]["labels"]["grafana_dashboard"], "1");
    let text = map["data"]["hsm-secrets.json"].as_str().context("no dashboard")?;
    assert_only_documented_metrics(text);

    let dashboard: Value = serde_json::from_str(&text.replace("$__rate_interval", "5m"))?;
    let mut rules = Vec::new();
    for panel in dashboard["panels"].as_array().context("no panels")? {
        for target in panel["targets"].as_array().context("no queries")? {
            rules
                .push(json!({ "record": format!("query{}", rules.len()), "expr": target["expr"] }));
        }
    }
    let directory = scratch()?;
    let file = json!({ "groups": [{ "name": "dashboard", "rules": rules }] });
    fs::write(directory.path().join("queries.yaml"), file.to_string())?;
    promtool(directory.path(), &["check", "rules", "queries.yaml"])
}

#[test]
fn the_service_monitor_finds_the_metrics_and_verifies_them() -> Result<()> {
    let chart = Rendered::new(EVERYTHING, &[])?;
    let monitor = &chart.get("ServiceMonitor", "-metrics-monitor")?["spec"];
    let selector = monitor["selector"]["matchLabels"].as_object().context("no selector")?;
    let mut found = chart.all("Service");
    found.retain(|it| selector.iter().all(|(key, value)| it["metadata"]["labels"][key] == *value));
    assert_eq!(found, [chart.get("Service", "-metrics-service")?]);
    assert_eq!(monitor["endpoints"][0]["port"], found[0]["spec"]["ports"][0]["name"]);
    let authority = json!({ "secret": { "name": "hsm-manager-server-tls", "key": "ca.crt" } });
    let tls = json!({ "serverName": "hsm-manager-server", "ca": authority });
    assert_eq!(monitor["endpoints"][0]["tlsConfig"], tls);

    let plain = Rendered::new(EVERYTHING, &["--set=metrics.secure=false"])?;
    assert!(plain.arguments()?.contains(&"--plain-metrics"));
    let endpoints = json!([{ "port": "https", "path": "/metrics", "scheme": "http" }]);
    assert_eq!(plain.all("ServiceMonitor")[0]["spec"]["endpoints"], endpoints);
    Ok(())
}
