//! Whose a Secret is, and when it changes or goes.

use anyhow::{Result, ensure};
use hsm_testkit::eventually;
use serde_json::json;

use super::Scene;
use crate::{scratch, start};

#[test]
fn a_secret_is_kept_sealed_shared_and_removed_as_asked() -> Result<()> {
    let mut scene = Scene::new()?;
    scene.cluster.collect_garbage()?;
    damage_is_repaired_with_one_event(&scene)?;
    the_first_owner_keeps_it(&scene)?;
    an_immutable_one_is_replaced_only_if_allowed(&scene)?;
    keys_go_only_into_a_secret_that_consents(&scene)?;
    an_orphan_outlives_its_resource(&scene)?;
    it_goes_with_its_source_only_if_that_was_deleted(&scene)?;

    scene.run("create namespace doomed")?;
    scene.ask("doomed/mended", json!({}), "InSync", "")?;
    let (kept, Scene { dev, cluster, directory, .. }) =
        (scene.cluster.get("secret", "fleeting")?, scene);
    drop(dev);
    cluster.kubectl(&["delete", "namespace", "doomed", "--timeout=100s"])?;

    // Blank devices say that nothing is stored.
    let blank = scratch()?;
    let dev = start(&blank, &["--kubeconfig", &cluster.kubeconfig().to_string_lossy()])?;
    let scene = Scene { token_port: 0, operator: None, dev, cluster, directory: blank };
    scene.await_status("fleeting", "OutOfSync", "keeps its last content")?;
    assert_eq!(scene.cluster.get("secret", "fleeting")?, kept);
    assert_eq!(start(&directory, &[])?.api.read("mended")?, json!({ "k": "right" }));
    Ok(())
}

fn await_gone(scene: &Scene, object: &str) -> Result<()> {
    eventually(&format!("{object} is gone"), || {
        ensure!(scene.run(&format!("get {object} --ignore-not-found"))?.is_empty());
        Ok(())
    })
}

fn damage_is_repaired_with_one_event(scene: &Scene) -> Result<()> {
    let data = json!({ "k": "right" });
    scene.deliver("mended", &data)?;
    scene.run("delete secret mended")?;
    scene.cluster.await_secret("mended", &data)?;
    scene.await_events("mended", &["Repaired"])?;
    scene.run(r#"patch secret mended -p={"stringData":{"k":"wrong","uri":"theirs"},"metadata":{"labels":{"db":"x"}}}"#)?;
    let settled =
        scene.cluster.await_secret("mended", &json!({ "k": "right", "uri": "theirs" }))?;
    scene.deliver("after-mended", &data)?;
    assert_eq!(scene.cluster.get("secret", "mended")?, settled);
    scene.await_events("mended", &["Repaired"; 2])
}

fn the_first_owner_keeps_it(scene: &Scene) -> Result<()> {
    let first = scene.deliver("contested", &json!({ "k": "first" }))?;
    scene.ask(
        "second",
        json!({ "path": "mended", "secretName": "contested" }),
        "Error",
        "not this resource's",
    )?;
    assert_eq!(scene.cluster.get("secret", "contested")?, first);
    scene.run("delete hsmsecret contested")?;
    scene.cluster.await_secret("contested", &json!({ "k": "right" })).map(drop)
}

fn an_immutable_one_is_replaced_only_if_allowed(scene: &Scene) -> Result<()> {
    scene.dev.api.put("sealed", json!({ "k": "1" }))?;
    scene.ask(
        "sealed",
        json!({ "target": { "immutable": true }, "syncInterval": 1 }),
        "InSync",
        "",
    )?;
    let first = scene.cluster.get("secret", "sealed")?;
    scene.dev.api.put("sealed", json!({ "k": "2" }))?;
    scene.await_status("sealed", "OutOfSync", "immutable")?;
    assert_eq!(
        (&scene.cluster.get("secret", "sealed")?, &first["immutable"]),
        (&first, &json!(true))
    );
    scene.ask(
        "sealed",
        json!({ "target": { "immutable": true, "replace": true } }),
        "InSync",
        "",
    )?;
    assert_eq!(scene.cluster.await_secret("sealed", &json!({ "k": "2" }))?["immutable"], true);
    scene.await_events("sealed", &["SyncFailed", "Synced"])
}

fn keys_go_only_into_a_secret_that_consents(scene: &Scene) -> Result<()> {
    scene.run("create secret generic theirs --from-literal=own=1")?;
    let untouched = scene.cluster.get("secret", "theirs")?;
    scene.dev.api.put("guest", json!({ "a": "2", "b": "3" }))?;
    let spec =
        json!({ "secretName": "theirs", "target": { "merge": true, "deleteWithSource": true } });
    scene.ask("guest", spec.clone(), "Error", "accept-from=guest")?;
    assert_eq!(scene.cluster.get("secret", "theirs")?, untouched);

    scene.run("annotate secret theirs hsm.j5t.io/accept-from=guest,rival")?;
    scene.cluster.await_secret("theirs", &json!({ "own": "1", "a": "2", "b": "3" }))?;
    scene.dev.api.put("rival", json!({ "a": "mine" }))?;
    scene.ask("rival", spec, "Error", r#"another HSMSecret writes the key "a""#)?;
    scene.dev.api.put("guest", json!({ "b": "4" }))?;
    scene.cluster.await_secret("theirs", &json!({ "own": "1", "a": "mine", "b": "4" }))?;
    scene.run(r#"patch secret theirs -p={"stringData":{"b":"wrong"}}"#)?;
    scene.cluster.await_secret("theirs", &json!({ "own": "1", "a": "mine", "b": "4" }))?;
    scene.dev.api.secret("DELETE", "guest", "")?;
    let left = scene.cluster.await_secret("theirs", &json!({ "own": "1", "a": "mine" }))?;
    assert!(left["metadata"]["ownerReferences"].is_null() && left["metadata"]["labels"].is_null());
    Ok(())
}

fn an_orphan_outlives_its_resource(scene: &Scene) -> Result<()> {
    let uid = scene.deliver("heir", &json!({ "k": "1" }))?["metadata"]["uid"].take();
    scene.ask("heir", json!({ "target": { "orphan": true } }), "InSync", "")?;
    scene.run("delete hsmsecret heir --cascade=foreground")?;
    scene.dev.api.put("heir", json!({ "k": "2" }))?;
    scene.ask(
        "stranger",
        json!({ "path": "heir", "secretName": "heir" }),
        "Error",
        "not this resource's",
    )?;
    scene.run("delete hsmsecret stranger")?;
    scene.ask("heir", json!({}), "InSync", "")?;
    assert_eq!(scene.cluster.await_secret("heir", &json!({ "k": "2" }))?["metadata"]["uid"], uid);
    scene.run("delete hsmsecret heir")?;
    await_gone(scene, "secret heir")
}

fn it_goes_with_its_source_only_if_that_was_deleted(scene: &Scene) -> Result<()> {
    let (data, spec) = (
        json!({ "k": "v" }),
        |path| json!({ "path": path, "target": { "deleteWithSource": true } }),
    );
    scene.dev.api.put("fleeting", data.clone())?;
    scene.ask("fleeting", spec("fleeting"), "InSync", "")?;
    scene.ask("fleeting", spec("mistyped"), "OutOfSync", "keeps its last content")?;
    let behind_an_absent_one = |path| {
        let sources = json!([{ "path": "never-stored", "optional": true }, { "path": path }]);
        json!({ "sources": sources, "target": { "deleteWithSource": true } })
    };
    scene.ask("fleeting", behind_an_absent_one("fleeting"), "InSync", "")?;
    scene.ask("fleeting", behind_an_absent_one("mistyped"), "OutOfSync", "at mistyped any more")?;
    scene.ask("fleeting", spec("fleeting"), "InSync", "")?;
    scene.dev.api.secret("DELETE", "fleeting", "")?;
    await_gone(scene, "secret fleeting")?;
    scene.dev.api.put("fleeting", data)?;
    scene.await_status("fleeting", "InSync", "").map(drop)
}
