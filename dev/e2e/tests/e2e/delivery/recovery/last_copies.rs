//! A new set that no restore has filled, and so has no mark.

use anyhow::{Context, Result, ensure};
use hsm_testkit::eventually;
use serde_json::{Value, json};

use super::shop::{Pinned, Shop};
use crate::pull::await_state;

const LAST_COPY: &str = "may be the last copy";

#[test]
fn what_came_from_another_set_stays_until_its_resource_agrees() -> Result<()> {
    let shop = Shop::open()?;
    let old_set = shop.scene.dev.report()?["set"]["id"].take();
    let old_set = old_set.as_str().context("no set")?;
    shop.scene.run(&format!("annotate hsmsecrets --all hsm.j5t.io/accept-set={old_set}"))?;
    let shop = shop.lose_the_sticks(Pinned::Nothing)?;
    let scene = &shop.scene;
    scene.dev.api.put("shop/base", json!({ "host": "db", "port": "1" }))?;

    // It has no Secret to lose, but would fill the path of another's.
    let rival = json!({ "path": "shop/fleeting", "generate": { "keys": [{ "key": "k" }] } });
    scene.ask("rival", rival, "Pending", "the Secret default/fleeting came from another set")?;
    shop.await_in_sync_or(Some(LAST_COPY))?;
    let binding = await_state(&scene.cluster, "web", "FailingStillValid", "no new signing key")?;
    shop.await_push("certificate", "Pushed")?;
    assert!(shop.stored()?.keys().eq(["shop/base", "shop/certificate"]));
    assert_eq!(shop.secrets()?, shop.delivered);

    let has_changed =
        |name: &str| anyhow::Ok(shop.secrets()?.get(name) != shop.delivered.get(name));
    for (resource, secrets) in [
        ("generated", &["default/generated"][..]),
        ("layered", &["default/layered"]),
        ("guest", &["default/theirs"]),
        ("fleeting", &["default/fleeting", "default/rival"]),
        ("shared", &["default/shared", "kube-public/shared"]),
    ] {
        let status = scene.await_status(resource, "OutOfSync", LAST_COPY)?;
        for secret in secrets {
            ensure!(!has_changed(secret)?, "{secret} has not waited");
        }
        follow_advice(&shop, &status["lastError"])?;
        for secret in secrets {
            eventually(secret, || has_changed(secret)?.then_some(()).context("it is as it was"))?;
        }
    }
    scene.cluster.await_secret("theirs", &json!({ "own": "1" }))?;
    follow_advice(&shop, &binding["error"])?;
    await_state(&scene.cluster, "web", "Valid", "")?;
    assert!(has_changed("default/hsm-pull-web")?);

    an_overdue_rotation_waits(&shop)
}

/// Runs the command that a message ends in.
fn follow_advice(shop: &Shop, message: &Value) -> Result<()> {
    let command = message.as_str().and_then(|it| it.strip_suffix('`')?.rsplit_once("`kubectl "));
    shop.scene.run(command.context("no command")?.1).map(drop)
}

/// The resource is new too, so only its orphaned Secret tells where that came from.
fn an_overdue_rotation_waits(shop: &Shop) -> Result<()> {
    let (scene, data) = (&shop.scene, json!({ "password": "live" }));
    let annotations = json!({ "hsm.j5t.io/owner": "overdue", "hsm.j5t.io/set": "0".repeat(32) });
    let metadata = json!({ "name": "overdue", "annotations": annotations });
    scene.cluster.apply(
        &json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data }),
    )?;
    let labels = json!({ "hsm.j5t.io/generated-at": "2020-01-01T00:00:00Z" });
    let body = json!({ "data": data, "metadata": { "labels": labels } });
    scene.dev.api.secret("PUT", "overdue", body.to_string())?.data(201)?;
    let generate = json!({ "keys": [{ "key": "password" }], "rotateEvery": "1h" });
    let spec = json!({ "generate": generate, "target": { "orphan": true } });
    let status = scene.ask("overdue", spec, "OutOfSync", "the rotation that is due")?;
    assert_eq!(scene.dev.api.read("overdue")?, data);
    follow_advice(shop, &status["lastError"])?;
    scene.await_status("overdue", "InSync", "")?;
    let rotated = scene.dev.api.read("overdue")?;
    assert_ne!(rotated, data);
    scene.cluster.await_secret("overdue", &rotated).map(drop)
}
