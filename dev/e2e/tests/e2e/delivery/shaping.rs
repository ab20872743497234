//! Sources, keys, templates and types, and what bad input leaves behind.

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use hsm_testkit::ensure_hidden;
use serde_json::json;

use super::Scene;

#[test]
fn a_secret_is_shaped_as_asked_and_bad_input_leaves_the_last_good_one() -> Result<()> {
    let scene = Scene::new()?;
    sources_merge_in_order(&scene)?;
    bad_input_changes_nothing(&scene)?;
    a_new_type_replaces_the_secret_once(&scene)?;
    nothing_of_the_resource_is_copied_or_changed(&scene)?;
    every_byte_arrives(&scene)?;
    let told = scene.dev.logs()? + &scene.run("get events,hsmsecrets -o=json")?;
    ensure_hidden(&told, &["hunter2"])?;

    let everything = |scene: &Scene| {
        scene.run("get secrets,hsmsecrets,events -o=jsonpath={.items[*].metadata.resourceVersion}")
    };
    let (before, records) =
        (everything(&scene)?, scene.dev.api.get("/hsm/secrets/prod%2Fdb")?.data(200)?);
    let scene = scene.restart()?;
    scene.run("create namespace later")?;
    scene.ask(
        "later/probe",
        json!({ "path": "prod/db", "templates": { "h": "{{ htpasswd(user, password) }}" } }),
        "InSync",
        "",
    )?;
    assert_eq!(everything(&scene)?, before);
    assert_eq!(
        scene.dev.api.get("/hsm/secrets/prod%2Fdb")?.data(200)?["revision"],
        records["revision"]
    );
    Ok(())
}

fn sources_merge_in_order(scene: &Scene) -> Result<()> {
    scene
        .dev
        .api
        .put("prod/db", json!({ "user": "app", "password": "hunter2@/", "host": "first" }))?;
    scene.dev.api.put("Shared/net", json!({ "server": "second", "unwanted": "x" }))?;
    let spec = json!({
        "path": "prod/db",
        "sources": [{ "path": "Shared/net", "keys": [{ "key": "server", "as": "host" }] }, { "path": "local", "optional": true }],
        "templates": { "url": "db://{{ user }}:{{ password | urlencode }}@{{ host }}" },
        "templatesOnly": true,
        "target": { "labels": { "app.kubernetes.io/name": "shop" }, "annotations": { "note": "für uns" } },
    });
    scene.cluster.apply_hsm_secret("merged", spec)?;
    let url = |host| json!({ "url": format!("db://app:hunter2%40%2F@{host}") });
    let metadata = scene.cluster.await_secret("merged", &url("second"))?["metadata"].take();
    assert_eq!(
        [&metadata["labels"]["app.kubernetes.io/name"], &metadata["annotations"]["note"]],
        ["shop", "für uns"]
    );
    assert!(metadata["labels"]["hsm-path"].is_null());
    scene.dev.api.put("local", json!({ "host": "third" }))?;
    scene.cluster.await_secret("merged", &url("third"))?;
    scene.dev.api.secret("DELETE", "local", "")?;
    scene.cluster.await_secret("merged", &url("second"))?;
    scene.await_status("merged", "InSync", "")?;
    let salted =
        json!({ "path": "prod/db", "templates": { "auth": "{{ htpasswd(user, password) }}" } });
    scene.ask("salted", salted, "InSync", "").map(drop)
}

fn bad_input_changes_nothing(scene: &Scene) -> Result<()> {
    scene.dev.api.put("pair", json!({ "a": "1", "b": "2", "password": "hunter2" }))?;
    scene.dev.api.put("large", json!({ "v": "x".repeat(600_000) }))?;
    let good = json!({ "keys": [{ "key": "a" }, { "key": "b" }], "syncInterval": 1 });
    scene.ask("pair", good.clone(), "InSync", "")?;
    let last_good = scene.cluster.await_secret("pair", &json!({ "a": "1", "b": "2" }))?;
    let twice =
        json!([{ "path": "large" }, { "path": "large", "keys": [{ "key": "v", "as": "w" }] }]);
    let bad = [
        (json!({ "templates": { "dsn": "{{ pasword }}" } }), "pasword"),
        (json!({ "templates": { "dsn": "{{ password" } }), "dsn"),
        (json!({ "sources": twice }), "1 MiB"),
        (json!({ "path": "a//b" }), "no path"),
        (json!({ "target": { "labels": { "no good": "x" } } }), "metadata.labels"),
        (json!({ "secretType": "kubernetes.io/service-account-token" }), "never written"),
    ];
    for (spec, cause) in bad.clone() {
        scene.ask("pair", spec, "Error", cause)?;
    }
    scene.ask("pair", good, "InSync", "")?;
    scene.dev.api.put("pair", json!({ "a": "3" }))?;
    scene.await_status("pair", "Error", r#"no key "b""#)?;
    scene.deliver("bystander", &json!({ "k": "v" }))?;
    assert_eq!(scene.cluster.get("secret", "pair")?, last_good);
    scene.await_events("pair", &[vec!["SyncFailed"; bad.len() + 1], vec!["Synced"]].concat())
}

fn a_new_type_replaces_the_secret_once(scene: &Scene) -> Result<()> {
    let old = scene
        .deliver("web", &json!({ "tls.crt": "c", "key": "k", ".dockerconfigjson": "hunter2" }))?;
    scene.ask(
        "web",
        json!({ "secretType": "kubernetes.io/tls" }),
        "Error",
        "needs the key tls.key",
    )?;
    scene.ask("web", json!({ "secretType": "kubernetes.io/dockerconfigjson" }), "Error", "422")?;
    assert_eq!(scene.cluster.get("secret", "web")?, old);

    let keys = json!([{ "key": "tls.crt" }, { "key": "key", "as": "tls.key" }]);
    let status = scene.ask(
        "web",
        json!({ "secretType": "kubernetes.io/tls", "keys": keys }),
        "InSync",
        "",
    )?;
    scene.deliver("after-web", &json!({ "k": "v" }))?;
    let new = scene.cluster.await_secret("web", &json!({ "tls.crt": "c", "tls.key": "k" }))?;
    assert_eq!(
        [&new["type"], &new["metadata"]["uid"]],
        [&json!("kubernetes.io/tls"), &status["secretRef"]["uid"]]
    );
    Ok(())
}

fn nothing_of_the_resource_is_copied_or_changed(scene: &Scene) -> Result<()> {
    let secret = scene.deliver("tracked", &json!({ "k": "v" }))?;
    scene.run("label hsmsecret tracked app.kubernetes.io/instance=argo")?;
    scene.run("annotate hsmsecret tracked argocd.argoproj.io/tracking-id=argo")?;
    scene.dev.api.put("tracked", json!({ "k": "w" }))?;
    let now = scene.cluster.await_secret("tracked", &json!({ "k": "w" }))?;
    assert!(
        !now.to_string().contains("argo") && now["metadata"]["uid"] == secret["metadata"]["uid"]
    );
    scene.await_status("tracked", "InSync", "")?;
    assert_eq!(scene.cluster.get("hsmsecret", "tracked")?["metadata"]["generation"], 1);
    Ok(())
}

fn every_byte_arrives(scene: &Scene) -> Result<()> {
    let bytes = STANDARD.encode(Vec::from_iter(0..=u8::MAX));
    scene
        .dev
        .api
        .secret("PUT", "bytes", json!({ "binaryData": { "all": bytes } }).to_string())?
        .data(201)?;
    scene.ask(
        "bytes",
        json!({ "templates": { "text": "{{ all | b64encode }}" } }),
        "InSync",
        "",
    )?;
    let data = scene.cluster.get("secret", "bytes")?["data"].take();
    assert_eq!(data, json!({ "all": bytes, "text": STANDARD.encode(&bytes) }));
    Ok(())
}
