//! Which resources and Secrets are ours to touch.

use anyhow::{Result, ensure};
use hsm_testkit::eventually;
use serde_json::json;

use super::Scene;
use crate::programs::{serve, serve_command};

#[test]
fn only_what_is_ours_is_touched() -> Result<()> {
    let mut scene = Scene::new()?;
    scene.cluster.collect_garbage()?;
    a_secret_made_by_hand_is_left_alone(&scene)?;
    what_the_go_operator_left_is_taken_over(&scene)?;
    another_operator_serves_its_own_namespace_alone(&scene)?;
    deleting_the_resource_deletes_the_secret_and_not_the_value(&scene)
}

fn a_secret_made_by_hand_is_left_alone(scene: &Scene) -> Result<()> {
    scene.cluster.kubectl(&["create", "secret", "generic", "taken", "--from-literal=k=theirs"])?;
    let theirs = scene.cluster.get("secret", "taken")?;
    scene.dev.api.put("taken", json!({ "k": "ours" }))?;
    scene.cluster.apply_hsm_secret("taken", json!({ "syncInterval": 1 }))?;
    assert!(scene.await_status("taken", "Error", "is not this resource's")?["secretRef"].is_null());
    assert_eq!(scene.cluster.get("secret", "taken")?, theirs);

    scene.cluster.kubectl(&["delete", "secret", "taken"])?;
    let ours = scene.cluster.await_secret("taken", &json!({ "k": "ours" }))?;
    scene.dev.api.put("second", json!({ "k": "the second's" }))?;
    scene.cluster.apply_hsm_secret("second", json!({ "secretName": "taken" }))?;
    scene.await_status("second", "Error", "is not this resource's")?;
    assert_eq!(scene.cluster.get("secret", "taken")?, ours);
    Ok(())
}

fn what_the_go_operator_left_is_taken_over(scene: &Scene) -> Result<()> {
    let cluster = &scene.cluster;
    scene.dev.api.put("old", json!({ "kept": "1", "dropped": "2" }))?;
    cluster.apply_hsm_secret("old", json!({ "parentRef": { "name": "the-go-operator" } }))?;
    let finalizer = r#"{"metadata":{"finalizers":["hsmsecret.hsm.j5t.io/finalizer"]}}"#;
    cluster.kubectl(&["patch", "hsmsecret", "old", "--type=merge", "-p", finalizer])?;
    let theirs = json!({ "type": "Theirs", "status": "True", "reason": "Kept", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z" });
    let status = json!({ "status": { "conditions": [theirs] } }).to_string();
    cluster.kubectl(&[
        "patch",
        "hsmsecret",
        "old",
        "--subresource=status",
        "--type=merge",
        "-p",
        &status,
    ])?;
    let uid = &cluster.get("hsmsecret", "old")?["metadata"]["uid"];
    let owner = json!({ "apiVersion": "hsm.j5t.io/v1alpha1", "kind": "HSMSecret", "name": "old", "uid": uid, "controller": true });
    let labels =
        json!({ "managed-by": "hsm-secrets-operator", "hsm-path": "old", "sync.version": "1" });
    let metadata = json!({ "name": "old", "labels": labels, "ownerReferences": [owner] });
    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": { "kept": "1", "dropped": "2" } });
    cluster.kubectl_with_input(
        &["create", "--field-manager=manager", "-f", "-"],
        &secret.to_string(),
    )?;
    let version = scene.version_of("secret", "old")?;

    cluster.apply_hsm_secret("old", json!({}))?;
    assert_eq!(scene.await_status("old", "InSync", "")?["conditions"][0], theirs);
    assert!(cluster.get("hsmsecret", "old")?["metadata"]["finalizers"].is_null());
    assert_eq!(scene.version_of("secret", "old")?, version);
    for data in [
        json!({ "kept": "1", "dropped": "2", "new": "3" }),
        json!({ "kept": "4" }),
        json!({ "last": "5" }),
    ] {
        scene.dev.api.put("old", data.clone())?;
        cluster.await_secret("old", &data)?;
    }
    Ok(())
}

fn another_operator_serves_its_own_namespace_alone(scene: &Scene) -> Result<()> {
    let Scene { dev, cluster, directory, .. } = scene;
    cluster.kubectl(&["create", "namespace", "other"])?;
    let spec = |namespace| json!({ "parentRef": { "name": "other", "namespace": namespace } });
    let ignored = [("default/shared", "other"), ("other/elsewhere", "default")];
    for (name, namespace) in ignored.into_iter().chain([("other/shared", "other")]) {
        cluster.apply_hsm_secret(name, spec(namespace))?;
    }
    let mut command = serve_command(dev, directory.path());
    command
        .args(["--operator-name=other", "--namespace=other", "--kubeconfig"])
        .arg(cluster.kubeconfig());
    let (mut process, _) = serve(&mut command, dev, directory.path())?;
    scene.await_status("other/shared", "Pending", "")?;

    // It learns of a write that another operator made.
    dev.api.put_beside_a_rival("shared", json!({ "k": "v" }))?;
    cluster.await_secret("other/shared", &json!({ "k": "v" }))?;
    for (name, _) in ignored {
        assert!(cluster.get("hsmsecret", name)?["status"].is_null(), "{name}");
    }
    ensure!(process.terminate()?.success(), "{}", process.log());
    Ok(())
}

fn deleting_the_resource_deletes_the_secret_and_not_the_value(scene: &Scene) -> Result<()> {
    scene.deliver("gone", &json!({ "k": "v" }))?;
    scene.cluster.kubectl(&["delete", "hsmsecret", "gone"])?;
    eventually("the Secret is collected", || {
        ensure!(
            scene.cluster.kubectl(&["get", "secret", "gone", "--ignore-not-found"])?.is_empty()
        );
        Ok(())
    })?;
    assert_eq!(scene.dev.api.read("gone")?, json!({ "k": "v" }));
    Ok(())
}
