//! No quorum anywhere, as a real Prometheus sees it, and a restart of every node.

use std::{fs, time::Duration};

use anyhow::{Result, ensure};
use hsm_testkit::{Http, Node, Process, Signal, Worker, eventually, free_port, tools};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    AGENTS, DEPLOY, NAMESPACE, OPERATORS,
    client::SERVER_SECRET,
    condition, is_ready, items,
    load::Load,
    name, ours, setup,
    site::{ADMIN, Site},
    text, upkeep,
};
use crate::scratch;

/// It scrapes both replicas each second, and has the chart's rules with shorter waits.
struct Prometheus {
    http: Http,
    _process: Process,
    _directory: TempDir,
}

impl Prometheus {
    fn start(site: &Site) -> Result<Self> {
        let (directory, port) = (scratch()?, free_port()?);
        let file = |name: &str| directory.path().join(name);
        let mut rules: Value = serde_saphyr::from_str(&fs::read_to_string(format!(
            "{DEPLOY}/chart/files/alerts.yaml"
        ))?)?;
        rules["groups"][0]["rules"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .for_each(|it| it["for"] = "2s".into());
        fs::write(file("rules.yaml"), rules.to_string())?;
        let pods = site.await_pods(OPERATORS, 2)?;
        let targets =
            Vec::from_iter(pods.iter().map(|it| format!("{}:8080", text(&it["status"]["podIP"]))));
        fs::write(file("ca.crt"), site.secret_text(SERVER_SECRET, "ca.crt")?)?;
        let scrape = json!({
            "job_name": "hsm",
            "scheme": "https",
            "tls_config": { "ca_file": "ca.crt", "server_name": "hsm-manager-server" },
            "authorization": { "credentials": site.token(ADMIN)? },
            "static_configs": [{ "targets": targets, "labels": { "namespace": NAMESPACE } }],
        });
        let global = json!({ "scrape_interval": "1s", "evaluation_interval": "1s" });
        let config =
            json!({ "global": global, "rule_files": ["rules.yaml"], "scrape_configs": [scrape] });
        fs::write(file("prometheus.yaml"), config.to_string())?;
        let mut command = site.command(tools::PROMETHEUS.locate()?);
        command.args(["--config.file=prometheus.yaml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address=127.0.0.1:{port}")).current_dir(&directory);
        let _process = Process::spawn(&mut command, &file("log"))?;
        Ok(Self {
            http: Http::new(format!("http://127.0.0.1:{port}/api/v1")),
            _process,
            _directory: directory,
        })
    }

    /// Waits until this alert, and no other about the quorum, fires with this many members present.
    fn await_alert(&self, alert: &str, severity: &str, present: f64) -> Result<()> {
        eventually(&format!("{alert} fires"), || {
            let alerts = self.http.get("/alerts")?.body["data"]["alerts"].clone();
            let of_the_quorum = |it: &&Value| text(&it["labels"]["alertname"]).contains("Quorum");
            let [one] = Vec::from_iter(items(&alerts).iter().filter(of_the_quorum))[..] else {
                anyhow::bail!("{alerts}");
            };
            ensure!(
                one["labels"]["alertname"] == alert && one["labels"]["severity"] == severity,
                "{one}"
            );
            ensure!(
                one["state"] == "firing" && text(&one["value"]).parse() == Ok(present),
                "{one}"
            );
            Ok(())
        })
    }
}

/// Waits until each pod, or each on this node, is ready with a container that it did not have.
pub(super) fn await_new_containers(
    site: &Site,
    before: &[String],
    node: Option<&str>,
) -> Result<()> {
    eventually("the pods are back", || {
        let (pods, before) = (site.list("pods", NAMESPACE, "")?, before.concat());
        for pod in pods.iter().filter(|it| node.is_none_or(|node| it["spec"]["nodeName"] == node)) {
            let id = text(&pod["status"]["containerStatuses"][0]["containerID"]);
            ensure!(is_ready(pod) && !before.contains(id), "{} is not", name(pod));
        }
        Ok(())
    })
}

/// It leaves every agent without a node.
pub(super) fn lose_the_devices(site: &Site, node: &Node) -> Result<()> {
    let lose = |worker: &Worker| {
        site.kubectl(&["cordon", &worker.name()])?;
        let there = format!("--field-selector=spec.nodeName={}", worker.name());
        site.here(&["delete", "pods", "-l", AGENTS, &there])
    };
    let prometheus = Prometheus::start(site)?;
    lose(&node.workers()[0])?;
    prometheus.await_alert("HSMQuorumAtRisk", "warning", 2.0)?;
    lose(&node.workers()[1])?;
    let holder = || {
        anyhow::Ok(site.get("lease", &ours("64b68d60.j5t.io"))?["spec"]["leaseTransitions"].take())
    };
    prometheus.await_alert("HSMQuorumLost", "critical", 1.0)?;
    let before = holder()?;
    // A hand-over would take two renewals.
    upkeep::await_renewals(site, Duration::from_secs(9))?;
    assert_eq!(holder()?, before, "the Lease was passed on");

    // These operators have never heard a device.
    lose(&node.workers()[2])?;
    let operators = site.await_pods(OPERATORS, 2)?;
    operators.iter().try_for_each(|pod| node.signal(pod, Signal::KILL))?;
    eventually("the operators are back", || {
        let id = |pod: &Value| pod["status"]["containerStatuses"][0]["containerID"].clone();
        let pods = site.await_pods(OPERATORS, 2)?;
        ensure!(pods.iter().all(|new| operators.iter().all(|old| id(old) != id(new))));
        Ok(())
    })?;
    drop(prometheus);
    Prometheus::start(site)?.await_alert("HSMQuorumLost", "critical", 0.0)?;
    let cluster = site.await_reason("Quorum", "Unavailable")?;
    assert!(
        text(&condition(&cluster, "Quorum")["message"]).ends_with("(missing: a, b, c)"),
        "{cluster}"
    );
    assert_eq!([&cluster["status"]["members"], &cluster["status"]["presentMembers"]], [3, 0]);
    Ok(())
}

pub(super) fn restart_all(site: &Site, node: &Node, load: &Load) -> Result<()> {
    node.workers().iter().try_for_each(|it| site.kubectl(&["uncordon", &it.name()]).map(drop))?;
    site.await_pods(AGENTS, 3)?;
    let before = site.containers("")?;
    node.workers().iter().try_for_each(Worker::power_off)?;
    site.kubectl(&["delete", "secret", "-n", super::site::APPS, "database"])?;
    node.workers().iter().try_for_each(Worker::power_on)?;
    await_new_containers(site, &before, None)?;
    site.await_secret(setup::PATH, &json!({ "password": "change-me" }))?;
    let session = site.session(&site.replicas()?.1)?;
    session.await_members(3)?;
    load.during(&session.api, || site.await_installed()).map(drop)
}
