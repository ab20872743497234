//! What the operator says of an installation that lacks something, on an API server with no node.

use std::process::Command;

use anyhow::{Result, ensure};
use hsm_testkit::{ControlPlane, Process, ensure_refused, eventually, free_port};
use serde_json::{Value, json};

use crate::{program, scene::Scene, scratch};

fn resource(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    json!({ "apiVersion": "hsm.j5t.io/v1alpha1", "kind": kind, "metadata": { "name": name, "namespace": namespace }, "spec": spec })
}

fn doctor(mut command: Command) -> Result<String> {
    Ok(String::from_utf8(command.arg("doctor").output()?.stdout)?)
}

#[test]
fn each_status_names_its_cause() -> Result<()> {
    let (cluster, directory) = (ControlPlane::without_rbac()?, scratch()?);
    let run = |line: &str| cluster.kubectl(&Vec::from_iter(line.split(' ')));
    run("create namespace ops")?;
    run("create serviceaccount -n ops default")?;
    let mut command = cluster.command(program("hsm-operator"));
    command.args([
        "run",
        "--namespace=ops",
        "--pod-name=one",
        "--pod-ip=127.0.0.1",
        "--install-crds",
    ]);
    for flag in ["listen", "health-listen"] {
        command.arg(format!("--{flag}=127.0.0.1:{}", free_port()?));
    }
    let _operator = Process::spawn(&mut command, &directory.path().join("log"))?;
    let installation = json!({ "apiVersion": "hsm.j5t.io/v1alpha1", "kind": "HSMCluster", "metadata": { "name": "it" } });
    eventually("the CRDs are there", || cluster.apply(&installation))?;
    let says = |kind, name, type_: &str, reason: &str, words: &str| {
        eventually(&format!("{type_} is {reason}"), || {
            let status = cluster.get(kind, name)?["status"].take();
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            let found = conditions.find(|it| it["type"] == type_ && it["reason"] == reason);
            ensure!(found.is_some_and(|it| it["message"].to_string().contains(words)), "{status}");
            Ok(())
        })
    };
    let lacks = |reason, words| says("hsmcluster", "it", "Devices", reason, words);
    lacks("NoHSMDevice", "kubectl hsm setup")?;
    says("hsmcluster", "it", "Authorization", "AllowsEveryone", "RBAC")?;
    let said = doctor(cluster.command(program("kubectl-hsm")))?;
    assert!(
        said.contains("lets every service account read") && said.contains("no HSMDevice"),
        "{said}"
    );

    let plugin =
        |line: &str| cluster.run(program("kubectl-hsm"), &Vec::from_iter(line.split(' ')), "");
    ensure_refused(plugin("-n ops setup --soft-tokens=gone --yes"), "there is no node gone")?;
    ensure_refused(plugin("-n ops setup"), "not confirmed")?;
    let too_short =
        cluster.run(program("kubectl-hsm"), &["-n=ops", "setup", "--yes", "--pin-file=-"], "12");
    ensure_refused(too_short, "no stick takes")?;
    assert!(plugin("-n ops setup --dry-run")?.contains("2e8a:10fd"));
    let for_git = plugin("-n ops setup --soft-tokens=gone --print")?;
    assert!(
        cluster.list("hsmdevices,hsmaccesspolicies", "ops", "")?.is_empty()
            && !for_git.contains("kind: Secret")
    );
    cluster.kubectl_with_input(
        &["create", "-f-"],
        &for_git.replace("namespace: ops", "namespace: default"),
    )?;
    lacks("WrongNamespace", "default/soft")?;
    ensure_refused(plugin("-n ops setup --yes --new-pin"), "default/soft")?;
    run("delete hsmdevice soft")?;
    cluster.kubectl_with_input(&["apply", "-f-"], &for_git)?;
    lacks("NoPin", "hsm-pin is missing")?;
    assert!(cluster.list("deployments", "ops", "")?.is_empty());
    run("create secret generic -n ops hsm-pin --from-literal=PIN=123456")?;
    lacks("NoPin", "has no key pin")?;
    cluster.kubectl(&[
        "patch",
        "secret",
        "-n",
        "ops",
        "hsm-pin",
        r#"--patch={"stringData":{"pin":"123456"}}"#,
    ])?;
    lacks("NoNode", "its node gone is not in the cluster")?;
    says("hsmpool", "ops/soft-pool", "DeviceAggregation", "Partial", "its node gone")?;

    let labels = json!({ "hsm.j5t.io/device": "soft", "hsm.j5t.io/agent": "a" });
    let metadata = json!({ "name": "rejected", "namespace": "ops", "labels": labels });
    let spec = json!({ "containers": [{ "name": "agent", "image": "none" }] });
    cluster
        .apply(&json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec }))?;
    run(r#"patch pod -n ops rejected --subresource=status --patch={"status":{"phase":"Failed"}}"#)?;
    eventually("the rejected pod is removed", || {
        ensure!(cluster.list("pods", "ops", "")?.is_empty());
        Ok(())
    })
}

#[test]
fn after_an_older_etcd_is_restored_all_is_synced_again_and_doctor_names_what_fails() -> Result<()> {
    let mut scene = Scene::new()?;
    scene.deliver("db", &json!({ "password": "old" }))?;
    scene.cluster.restart_after("cp -a etcd snapshot")?;
    // The watches get far ahead of the snapshot.
    for number in 0..30 {
        scene.dev.api.put("db", json!({ "password": number.to_string() }))?;
        scene.cluster.await_secret("db", &json!({ "password": number.to_string() }))?;
    }
    scene.cluster.restart_after("rm -r etcd; mv snapshot etcd")?;
    scene.cluster.await_secret("db", &json!({ "password": "29" }))?;
    scene.deliver("new", &json!({ "k": "v" }))?;

    let push = json!({ "secretName": "absent", "path": "pushed" });
    scene.cluster.apply(&resource("HSMPushSecret", "default", "push", push))?;
    scene.dev.api.secret("DELETE", "new", "")?;
    eventually("doctor names both", || {
        let mut command = scene.cluster.command(program("kubectl-hsm"));
        command
            .env("HSM_API_URL", &scene.dev.manifest.url)
            .env("HSM_API_TOKEN", &scene.dev.manifest.token);
        let said = doctor(command)?;
        let names =
            |what| said.lines().any(|it| it.contains(what) && !it.contains("no operator handles"));
        ensure!(
            names("HSMPushSecret default/push: ") && names("HSMSecret default/new: "),
            "{said}"
        );
        Ok(())
    })
}
