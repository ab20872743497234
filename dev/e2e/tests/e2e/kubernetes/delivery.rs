//! From the tokens to a Secret.

use anyhow::Result;
use hsm_testkit::ensure_hidden;
use serde_json::json;

use super::Scene;
use crate::pem_chain;

#[test]
fn a_secret_arrives_whole_and_follows_every_change() -> Result<()> {
    let scene = Scene::new()?;
    it_arrives_byte_for_byte(&scene)?;
    it_waits_for_a_secret_and_outlives_it(&scene)?;
    damage_is_undone_and_additions_are_kept(&scene)?;
    what_kubernetes_cannot_take_is_explained(&scene)?;
    with_auto_sync_off_it_waits_to_be_asked(&scene)?;
    ensure_hidden(&scene.dev.logs()?, &["hunter2"])
}

#[test]
fn outages_and_restarts_leave_a_secret_untouched() -> Result<()> {
    let scene = Scene::new()?;
    scene.deliver("db", &json!({ "k": "first" }))?;
    let versions = |scene: &Scene| {
        Ok::<_, anyhow::Error>([
            scene.version_of("secret", "db")?,
            scene.version_of("hsmsecret", "db")?,
        ])
    };
    let before = versions(&scene)?;
    let mut scene = scene.restart()?;
    // By the time that a new resource is served, the old one has been looked at.
    scene.deliver("later", &json!({ "k": "v" }))?;
    assert_eq!(versions(&scene)?, before);

    scene.dev.kill_agent(0)?;
    scene.dev.api.put("db", json!({ "k": "second" }))?;
    let secret = scene.cluster.await_secret("db", &json!({ "k": "second" }))?;
    scene.dev.kill_agent(1)?;
    assert_eq!(scene.dev.api.get("/hsm/secrets/db")?.status, 503);
    scene.await_status("db", "Error", "1 of 3 devices")?;
    assert_eq!(scene.cluster.get("secret", "db")?, secret);

    // The device that returns is the one with the old value.
    scene.dev.revive_agent(0, &[])?;
    scene.await_status("db", "InSync", "")?;
    assert_eq!(scene.cluster.get("secret", "db")?, secret);
    Ok(())
}

fn it_arrives_byte_for_byte(scene: &Scene) -> Result<()> {
    let data = json!({ "chain.pem": pem_chain(), "empty": "", "text": "grüße, 世界 🔑\r\n", "password": "hunter2" });
    assert!(data["chain.pem"].as_str().is_some_and(|chain| chain.len() > 6000));
    let labels =
        json!({ "team": "a", "managed-by": "someone", "no/slash": "x", "long": "x".repeat(64) });
    let body = json!({ "data": data, "metadata": { "description": "für alle", "labels": labels } });
    scene.dev.api.secret("PUT", "web.tls", body.to_string())?.data(201)?;
    scene.cluster.kubectl(&["create", "namespace", "apps"])?;
    let parent =
        json!({ "name": "hsm-secrets-operator-controller-manager", "namespace": "anywhere" });
    let spec = json!({ "parentRef": parent, "secretName": "web", "syncInterval": 3600 });
    scene.cluster.apply_hsm_secret("apps/web.tls", spec)?;

    let secret = scene.cluster.await_secret("apps/web", &data)?;
    let labels = json!({ "managed-by": "hsm-secrets-operator", "hsm-path": "web.tls", "sync.version": "1", "team": "a" });
    assert_eq!((&secret["metadata"]["labels"], &secret["type"]), (&labels, &json!("Opaque")));
    assert_eq!(secret["metadata"]["annotations"]["hsm.j5t.io/description"], "für alle");
    let status = scene.await_status("apps/web.tls", "InSync", "")?;
    assert_eq!(status["secretRef"]["uid"], secret["metadata"]["uid"]);
    assert!(
        status["lastSyncTime"].is_string() && status["hsmChecksum"] == status["secretChecksum"]
    );
    assert_ne!(
        status["hsmChecksum"],
        scene.dev.api.get("/hsm/secrets/web.tls")?.data(200)?["checksum"]
    );

    // A resource that is in sync has no timer, so only the watch can bring this.
    scene.dev.api.put("web.tls", json!({ "text": "changed" }))?;
    let secret = scene.cluster.await_secret("apps/web", &json!({ "text": "changed" }))?;
    assert!(secret["metadata"]["labels"]["team"].is_null());
    Ok(())
}

fn it_waits_for_a_secret_and_outlives_it(scene: &Scene) -> Result<()> {
    let bare = "{apiVersion: hsm.j5t.io/v1alpha1, kind: HSMSecret, metadata: {name: late}}";
    scene.cluster.kubectl_with_input(&["apply", "-f", "-"], &format!("---\n{bare}"))?;
    let defaults = json!({ "autoSync": true, "secretType": "Opaque", "syncInterval": 30 });
    assert_eq!(scene.cluster.get("hsmsec", "late")?["spec"], defaults);
    scene.await_status("late", "Pending", "no secret is stored")?;
    scene.dev.api.put("late", json!({ "k": "v" }))?;
    let secret = scene.cluster.await_secret("late", &json!({ "k": "v" }))?;
    scene.dev.api.secret("DELETE", "late", "")?;
    assert!(
        scene.await_status("late", "OutOfSync", "keeps its last content")?["hsmChecksum"].is_null()
    );
    assert_eq!(scene.cluster.get("secret", "late")?, secret);
    Ok(())
}

fn damage_is_undone_and_additions_are_kept(scene: &Scene) -> Result<()> {
    let data = json!({ "k": "right" });
    scene.deliver("mended", &data)?;
    scene.cluster.kubectl(&["delete", "secret", "mended"])?;
    scene.cluster.await_secret("mended", &data)?;
    let edit = json!({ "metadata": { "labels": { "theirs": "x", "managed-by": null } }, "stringData": { "k": "wrong", "uri": "theirs" } });
    scene.cluster.kubectl(&[
        "patch",
        "secret",
        "mended",
        "--type=merge",
        "-p",
        &edit.to_string(),
    ])?;
    let secret = scene.cluster.await_secret("mended", &json!({ "k": "right", "uri": "theirs" }))?;
    assert_eq!(secret["metadata"]["labels"]["theirs"], "x");
    assert_eq!(secret["metadata"]["labels"]["managed-by"], "hsm-secrets-operator");

    scene.cluster.kubectl(&["patch", "secret", "mended", "-p", r#"{"immutable":true}"#])?;
    scene.dev.api.put("mended", json!({ "k": "newer" }))?;
    scene.await_status("mended", "OutOfSync", "immutable").map(drop)
}

fn what_kubernetes_cannot_take_is_explained(scene: &Scene) -> Result<()> {
    scene.dev.api.put("odd", json!({ "a key": "hunter2" }))?;
    scene.cluster.apply_hsm_secret("odd", json!({ "secretName": "../other" }))?;
    scene.await_status("odd", "Error", "secretName is not a valid name")?;
    scene
        .cluster
        .apply_hsm_secret("odd", json!({ "secretType": "kubernetes.io/dockerconfigjson" }))?;
    scene.await_status("odd", "Error", r#"the key "a key""#)?;
    scene.dev.api.put("odd", json!({ ".dockerconfigjson": "hunter2" }))?;
    let status = scene.await_status("odd", "Error", "data[.dockerconfigjson]")?;
    ensure_hidden(&status.to_string(), &["hunter2"])?;
    scene.dev.api.put("odd", json!({ ".dockerconfigjson": "{}" }))?;
    assert!(scene.await_status("odd", "InSync", "")?["lastError"].is_null());
    scene.cluster.apply_hsm_secret("odd", json!({ "secretType": "Opaque" }))?;
    scene.await_status("odd", "InSync", "")?;
    assert_eq!(scene.cluster.get("secret", "odd")?["type"], "Opaque");
    Ok(())
}

fn with_auto_sync_off_it_waits_to_be_asked(scene: &Scene) -> Result<()> {
    scene.dev.api.put("held", json!({ "k": "first" }))?;
    scene.cluster.apply_hsm_secret("held", json!({ "autoSync": false }))?;
    scene.await_status("held", "InSync", "")?;
    scene.dev.api.put("held", json!({ "k": "second" }))?;
    let status = scene.await_status("held", "OutOfSync", "autoSync is off")?;
    assert_ne!(status["hsmChecksum"], status["secretChecksum"]);
    scene.cluster.await_secret("held", &json!({ "k": "first" }))?;
    scene.cluster.kubectl(&["annotate", "hsmsecret", "held", "sync=now"])?;
    scene.cluster.await_secret("held", &json!({ "k": "second" })).map(drop)
}
