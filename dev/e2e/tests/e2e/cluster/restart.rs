//! Restart on change.

use anyhow::{Result, ensure};
use hsm_testkit::{Cluster, eventually};
use serde_json::{Value, json};

use super::{
    OPERATORS, is_ready, items, name,
    site::{APPS, Site, on_site},
    step, text,
};
use crate::{scene::Scene, scratch};

const EXAMPLE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/manifests/restart-on-change.yaml");
const KINDS: [&str; 3] = ["Deployment", "StatefulSet", "DaemonSet"];
const VERSIONS: &str = "hsm.j5t.io/secret-versions";

fn marker(workload: &Value) -> &Value {
    &workload["spec"]["template"]["metadata"]["annotations"]["hsm.j5t.io/restarted-for"]
}

/// Waits until a workload has recorded so many Secrets, and other versions than `before` has.
fn await_record(
    cluster: &Cluster,
    kind: &str,
    name: &str,
    count: usize,
    before: &Value,
) -> Result<Value> {
    eventually(&format!("{name} has new versions"), || {
        let workload = cluster.get(kind, name)?;
        let record = &workload["metadata"]["annotations"][VERSIONS];
        ensure!(*record != before["metadata"]["annotations"][VERSIONS]);
        ensure!(
            serde_json::from_str::<serde_json::Map<_, _>>(text(record))?.len() == count,
            "{record}"
        );
        Ok(workload)
    })
}

#[test]
fn the_marker_follows_the_versions_and_fights_no_other_tool() -> Result<()> {
    let mut scene = Scene::with_policies()?;
    let apply = |scene: &Scene| scene.cluster.kubectl(&["apply", "--server-side", "-f", EXAMPLE]);
    let change = |scene: &Scene, value: &str, before: &Value| {
        scene.dev.api.put("worker/queue", json!({ "TOKEN": value }))?;
        await_record(&scene.cluster, "deployment", "worker", 1, before)
    };
    apply(&scene)?;
    let first = change(&scene, "first", &Value::Null)?;
    assert!(marker(&first).is_null());
    let second = change(&scene, "second", &first)?;
    assert!(marker(&second).is_string());
    apply(&scene)?;
    assert_eq!(scene.cluster.get("deployment", "worker")?["spec"], second["spec"]);

    // The operator is killed before it has acted on this.
    scene.dev.api.put("worker/queue", json!({ "TOKEN": "third" }))?;
    scene = scene.restart()?;
    let third = await_record(&scene.cluster, "deployment", "worker", 1, &second)?;
    assert!(marker(&third).is_string() && marker(&third) != marker(&second));
    let again = change(&scene, "second", &third)?;
    assert_eq!(marker(&again), marker(&second));

    scene.cluster.apply_hsm_secret("more", json!({ "path": "worker/queue" }))?;
    let volumes = json!([{ "name": "more", "secret": { "secretName": "more" } }]);
    let strip = json!({ "spec": { "template": { "metadata": { "annotations": null }, "spec": { "volumes": volumes } } } });
    scene.cluster.kubectl(&[
        "patch",
        "deployment",
        "worker",
        "--type=merge",
        "-p",
        &strip.to_string(),
    ])?;
    assert!(marker(&await_record(&scene.cluster, "deployment", "worker", 2, &again)?).is_null());
    assert!(scene.cluster.kubectl(&["get", "events"])?.contains("SecretsChanged"));
    Ok(())
}

#[test]
fn pods_get_both_new_values_in_one_rollout_and_none_for_a_new_operator() -> Result<()> {
    on_site(scratch()?.path(), |site| {
        step("Helm 4 and kubectl hsm setup lead to a Secret", || {
            super::setup::install(site, &site.values()?)
        })?;
        step("three workloads opt in, and are not restarted for it", || {
            deploy(site)?;
            await_values(site, "old", 1)
        })?;
        step("a new operator restarts nothing", || {
            let state = || {
                let objects = site.list("secrets,pods", APPS, "")?;
                let version = |it: &Value| {
                    it["metadata"][if it["kind"] == "Pod" { "uid" } else { "resourceVersion" }]
                        .clone()
                };
                anyhow::Ok(Vec::from_iter(objects.iter().map(version)))
            };
            let (before, third) = (state()?, site.get("secret", &format!("{APPS}/third"))?);
            site.here(&["delete", "pods", "-l", OPERATORS])?;
            site.replicas()?;
            // A restart of another workload takes as long as one of these would.
            let witness =
                await_record(site, "Deployment", &format!("{APPS}/witness"), 1, &Value::Null)?;
            store(site, &["third"], "new")?;
            await_record(site, "Deployment", &format!("{APPS}/witness"), 1, &witness)?;
            // Only the third Secret has moved, for the witness.
            let moved = before.iter().zip(state()?).filter(|(before, now)| *before != now);
            assert_eq!(
                moved.map(|(it, _)| it).collect::<Vec<_>>(),
                [&third["metadata"]["resourceVersion"]]
            );
            await_values(site, "old", 1)
        })?;
        step("two changes give one rollout", || {
            store(site, &["first", "second"], "new")?;
            await_values(site, "new", 2)
        })
    })
}

fn store(site: &Site, paths: &[&str], value: &str) -> Result<()> {
    eventually("the secrets are stored", || {
        let session = site.session(&site.replicas()?.0)?;
        // The first write forms the set from the devices that are in sight.
        let status = session.api.get("/hsm/status")?.data(200)?;
        ensure!(status["devices"] == json!({ "a": true, "b": true, "c": true }), "{status}");
        paths.iter().try_for_each(|path| session.api.put(path, json!({ *path: value })).map(drop))
    })
}

/// Each workload copies its Secrets when it starts, and they name them in every way between them.
fn deploy(site: &Site) -> Result<()> {
    let paths = ["first", "second", "third"];
    store(site, &paths, "old")?;
    let spec = json!({ "paths": paths, "syncNamespaces": [APPS] });
    site.apply(&json!({ "apiVersion": "hsm.j5t.io/v1alpha1", "kind": "HSMAccessPolicy", "metadata": { "name": APPS }, "spec": spec }))?;
    for path in paths {
        site.apply_hsm_secret(&format!("{APPS}/{path}"), json!({}))?;
        site.await_secret(&format!("{APPS}/{path}"), &json!({ path: "old" }))?;
    }
    let container = |name: &str, script: &str| json!({ "name": name, "image": site.image, "command": ["sh", "-c", script] });
    let variable = json!([{ "name": "first", "valueFrom": { "secretKeyRef": { "name": "first", "key": "first" } } }]);
    let all_of = |name: &str| json!([{ "secretRef": { "name": name } }]);
    let mounts = json!([{ "name": "second", "mountPath": "/second" }]);
    let from_a_file = container("app", "echo $first $(cat /second/second); exec sleep 86400");
    let mut pods = [(); 3]
        .map(|()| json!({ "terminationGracePeriodSeconds": 1, "containers": [from_a_file] }));
    for pod in &mut pods[..2] {
        pod["containers"][0]["env"] = variable.clone();
        pod["containers"][0]["volumeMounts"] = mounts.clone();
    }
    pods[0]["volumes"] = json!([{ "name": "second", "secret": { "secretName": "second" } }]);
    pods[1]["volumes"] = json!([{ "name": "second", "projected": { "sources": [{ "secret": { "name": "second" } }] } }]);
    pods[2]["initContainers"] = json!([container("init", "echo $first")]);
    pods[2]["initContainers"][0]["envFrom"] = all_of("first");
    pods[2]["containers"][0] = container("app", "echo $second; exec sleep 86400");
    pods[2]["containers"][0]["envFrom"] = all_of("second");
    for (kind, pod) in KINDS.into_iter().zip(&pods) {
        site.apply(&workload(kind, &kind.to_lowercase(), pod))?;
    }
    let mut witness =
        workload("Deployment", "witness", &json!({ "containers": [container("app", "true")] }));
    witness["spec"]["template"]["spec"]["containers"][0]["envFrom"] = all_of("third");
    witness["spec"]["replicas"] = 0.into();
    site.apply(&witness)
}

fn workload(kind: &str, name: &str, pod: &Value) -> Value {
    let labels = json!({ "app": name });
    json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": { "name": name, "namespace": APPS, "labels": { "hsm.j5t.io/restart-on-change": "true" } },
        "spec": { "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } },
    })
}

/// Waits until every pod has started with this value of both Secrets, and counts the templates so far.
fn await_values(site: &Site, value: &str, templates: usize) -> Result<()> {
    for kind in KINDS {
        let app = kind.to_lowercase();
        await_record(site, kind, &format!("{APPS}/{app}"), 2, &Value::Null)?;
        eventually(&format!("the pods of the {kind} have the {value} values"), || {
            let pods = site.list("pods", APPS, &format!("app={app}"))?;
            ensure!(!pods.is_empty() && pods.iter().all(is_ready));
            for pod in &pods {
                let seen = site.kubectl(&["logs", "-n", APPS, name(pod), "--all-containers"])?;
                ensure!(seen.split_whitespace().eq([value; 2]), "{} saw {seen}", name(pod));
            }
            Ok(())
        })?;
        let revisions =
            site.list("replicasets,controllerrevisions", APPS, &format!("app={app}"))?;
        let own = revisions.iter().filter(|it| {
            items(&it["metadata"]["ownerReferences"]).iter().any(|it| it["kind"] == kind)
        });
        assert_eq!(own.count(), templates, "{kind}");
    }
    Ok(())
}
