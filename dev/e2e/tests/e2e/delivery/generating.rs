//! Generated keys: made once, and only where their absence is proven.

use anyhow::{Result, ensure};
use hsm_testkit::eventually;
use serde_json::{Value, json};

use super::Scene;
use crate::programs::{serve, serve_command};

fn password(path: &str) -> Value {
    json!({ "path": path, "generate": { "keys": [{ "key": "password" }] }, "syncInterval": 1 })
}

fn version(scene: &Scene, path: &str) -> Result<Value> {
    Ok(scene.dev.api.secret("GET", path, "")?.data(200)?["metadata"]["labels"]["sync.version"]
        .take())
}

#[test]
fn a_key_is_made_once_and_never_on_a_guess() -> Result<()> {
    let scene = Scene::new()?;
    scene.ask("first", password("db"), "Error", "hold no set yet")?;
    assert!(scene.dev.api.get("/hsm/devices")?.data(200)?["set"].is_null());
    scene.dev.api.put("db", json!({ "user": "app" }))?;
    scene.await_status("first", "InSync", "")?;
    let stored = scene.dev.api.read("db")?;
    assert!(stored["user"] == "app" && stored["password"].as_str().unwrap().len() >= 20);
    scene.cluster.await_secret("first", &stored)?;

    rivals_agree(&scene)?;
    it_rotates_by_the_stored_time(&scene)?;
    let mut scene = scene.restart()?;
    scene.dev.kill_agent(0)?;
    scene.dev.kill_agent(1)?;
    scene.ask("unproven", password("new"), "Error", "can't prove")?;
    scene.run("delete hsmsecret unproven")?;
    scene.dev.revive_agent(0, &[])?;
    scene.ask("proven", password("db"), "InSync", "")?;
    assert_eq!([scene.dev.api.read("new")?, scene.dev.api.read("db")?], [Value::Null, stored]);
    assert_eq!([version(&scene, "db")?, version(&scene, "raced")?], ["2", "1"]);
    Ok(())
}

/// Six resources, under two operators that each take the devices from the other.
fn rivals_agree(scene: &Scene) -> Result<()> {
    let mut command = serve_command(&scene.dev, scene.directory.path());
    command
        .args(["--operator-name=other", "--namespace=default", "--kubeconfig"])
        .arg(scene.cluster.kubeconfig());
    let _other = serve(&mut command, &scene.dev, scene.directory.path())?;
    let rival = |number: usize| {
        let mut spec = password("raced");
        spec["parentRef"]["name"] =
            ["other", "hsm-secrets-operator-controller-manager"][number % 2].into();
        spec["generate"]["keys"] = json!([{ "key": "key", "type": "RSA" }]);
        json!({ "apiVersion": "hsm.j5t.io/v1alpha1", "kind": "HSMSecret", "metadata": { "name": format!("rival-{number}") }, "spec": spec })
    };
    let all =
        json!({ "apiVersion": "v1", "kind": "List", "items": Vec::from_iter((0..6).map(rival)) });
    scene.cluster.kubectl_with_input(&["create", "-f-"], &all.to_string())?;
    for name in (0..6).map(|number| format!("rival-{number}")) {
        scene.await_status(&name, "InSync", "")?;
        scene.cluster.await_secret(&name, &scene.dev.api.read("raced")?)?;
    }
    Ok(())
}

fn it_rotates_by_the_stored_time(scene: &Scene) -> Result<()> {
    let nearly_due = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(3596);
    let labels = json!({ "hsm.j5t.io/generated-at": nearly_due.to_string() });
    let body =
        json!({ "data": { "password": "old", "user": "app" }, "metadata": { "labels": labels } });
    eventually("it owns the devices again", || {
        scene.dev.api.secret("PUT", "aging", body.to_string())?.data(201)
    })?;
    let mut spec = json!({ "generate": { "keys": [{ "key": "password" }], "rotateEvery": "1m" } });
    scene.ask("aging", spec.clone(), "Error", "1h or more")?;
    spec["generate"]["rotateEvery"] = "1h".into();
    scene.cluster.apply_hsm_secret("aging", spec)?;
    let stored = eventually("it rotates", || {
        let stored = scene.dev.api.read("aging")?;
        ensure!(stored["password"] != "old" && stored["user"] == "app");
        Ok(stored)
    })?;
    scene.cluster.await_secret("aging", &stored)?;
    scene.await_events("aging", &["SyncFailed", "Synced", "Generated"])?;
    let next: jiff::Timestamp = scene.await_status("aging", "InSync", "")?["nextRotationTime"]
        .as_str()
        .unwrap_or_default()
        .parse()?;
    assert!(next >= nearly_due + jiff::SignedDuration::from_secs(7199));
    assert_eq!(version(scene, "aging")?, "2");
    Ok(())
}
