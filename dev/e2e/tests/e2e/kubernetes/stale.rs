//! Whatever reads the store refuses a stale value, or marks it.

use anyhow::{Context, Result, ensure};
use hsm_testkit::{Http, eventually};
use serde_json::{Value, json};

use super::Scene;
use crate::pull::{apply, await_state, config_of};

const EXAMPLE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/manifests/csi-mount.yaml");

#[test]
fn a_stale_read_gives_no_file_token_or_credential() -> Result<()> {
    let mut scene = Scene::with_policies()?;
    let cluster = &scene.cluster;
    scene.dev.api.put("shop/database", json!({ "username": "shop", "password": "p" }))?;
    cluster.kubectl(&["apply", "-f", EXAMPLE])?;
    scene.run("create serviceaccount -n ops app")?;
    let (server, repositories) = ("registry.example.com", ["web"]);
    let grants = json!([{ "namespaces": ["ops"], "repositories": repositories }]);
    apply(
        cluster,
        "HSMRegistry",
        "home",
        &json!({ "server": server, "selfHosted": {}, "grants": grants }),
    )?;
    let bindings = [
        (
            "ops/signed",
            json!({ "serviceAccountName": "app", "selfHosted": { "server": server, "repositories": repositories } }),
        ),
        (
            "ops/stored",
            json!({ "serviceAccountName": "app", "stored": { "server": server, "path": "shop/database" } }),
        ),
    ];
    for (name, spec) in &bindings {
        apply(cluster, "HSMPullBinding", name, spec)?;
        await_state(cluster, name, "Valid", "")?;
    }
    scene.ask("ops/db", json!({ "path": "shop/database" }), "InSync", "")?;

    let config: Value = serde_json::from_str(&config_of(cluster, "ops/hsm-pull-signed")?)?;
    let login = config["auths"][server]["auth"].as_str().context("no login")?;
    let tokens = Http::new(format!("http://127.0.0.1:{}", scene.token_port))
        .with("Authorization", &format!("Basic {login}"));
    let pod = scene.run(
        "create token shop --audience=hsm.j5t.io --bound-object-kind=Pod --bound-object-name=shop",
    )?;
    let volumes =
        scene.dev.api.at_root().bare().with("Authorization", &format!("Bearer {}", pod.trim()));
    let statuses = || {
        let file = volumes.get("/volumes/v1/secrets/shop%2Fdatabase")?;
        anyhow::Ok([file.status, tokens.get("/token?scope=repository:web:pull")?.status])
    };
    let await_service = || {
        eventually("both are served", || {
            ensure!(statuses()? == [200; 2], "{:?}", statuses());
            Ok(())
        })
    };
    await_service()?;

    scene.dev.api.send("PATCH", "/hsm/set", r#"{"policy":"any"}"#)?;
    eventually("the policy holds", || {
        let set = scene.dev.report()?["set"].take();
        ensure!(set["policy"] == "any" && set["changing"] == false, "{set}");
        Ok(())
    })?;
    scene.dev.kill_agent(0)?;
    scene.await_status("ops/db", "Pending", "too few devices answer")?;
    assert_eq!(scene.dev.api.secret("GET", "shop/database", "")?.data(200)?["stale"], true);
    assert_eq!(statuses()?, [503; 2]);
    for (name, _) in &bindings {
        await_state(&scene.cluster, name, "FailingStillValid", "can't tell")?;
    }
    scene.dev.revive_agent(0, &[])?;
    await_service()
}
