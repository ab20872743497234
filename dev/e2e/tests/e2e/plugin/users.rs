//! Questions that name the users of a path, and undoing what generators and pushes have done.

use anyhow::{Result, ensure};
use hsm_testkit::eventually;
use serde_json::{Value, json};

use super::Shell;
use crate::scene::Scene;

fn await_stored(scene: &Scene, path: &str, test: impl Fn(&Value) -> bool) -> Result<Value> {
    eventually(&format!("{path} is written"), || {
        let stored = scene.dev.api.read(path)?;
        ensure!(!stored.is_null() && test(&stored), "{stored}");
        Ok(stored)
    })
}

#[test]
fn each_question_names_the_users_and_what_they_do_can_be_taken_back() -> Result<()> {
    let scene = Scene::with_policies()?;
    let mut shell = Shell::new(&scene.dev)?;
    shell.env[0].1 = scene.dev.api.at_root().url().into();
    let long_ago = json!({ "labels": { "hsm.j5t.io/generated-at": "2020-01-01T00:00:00Z" } });
    let body = json!({ "data": { "password": "overdue", "user": "app" }, "metadata": long_ago });
    scene.dev.api.secret("PUT", "db", body.to_string())?.data(201)?;
    let key = json!({ "key": "password", "previousKey": "old" });
    let generate = json!({ "keys": [key], "rotateEvery": "720h" });
    scene.ask("ops/db", json!({ "generate": generate }), "InSync", "")?;

    a_rollback_starts_the_time_anew(&scene, &shell)?;
    a_rotation_is_made_as_the_permitted_resource_says(&scene, &shell)?;
    a_delete_is_announced_and_taken_back(&scene, &shell)?;
    a_rollback_of_a_push_stays(&scene, &shell)
}

fn a_rollback_starts_the_time_anew(scene: &Scene, shell: &Shell) -> Result<()> {
    assert_eq!(await_stored(scene, "db", |it| it["password"] != "overdue")?["old"], "overdue");
    shell.ok("hsm rollback db --yes")?;
    // The resource has looked at it once it has put the previous key back.
    let stored = await_stored(scene, "db", |it| it["old"].is_string())?;
    assert_eq!(stored, json!({ "password": "overdue", "old": "overdue", "user": "app" }));
    scene.cluster.await_secret("ops/db", &stored).map(drop)
}

fn a_rotation_is_made_as_the_permitted_resource_says(scene: &Scene, shell: &Shell) -> Result<()> {
    let weak = json!([{ "key": "password", "characters": "ab", "length": 8 }, { "key": "user" }]);
    scene.ask(
        "a-stranger",
        json!({ "path": "db", "generate": { "keys": weak } }),
        "Error",
        "HSMAccessPolicy",
    )?;
    shell.refuses("hsm rotate db --key user --yes", "choose among password")?;
    assert_eq!(
        scene.dev.api.send("POST", "/hsm/secrets/db/rotate", r#"{"keys":["user"]}"#)?.error(),
        (409, "not_generated")
    );
    let before = scene.dev.api.read("db")?;
    assert!(
        shell
            .ok("hsm rotate db --dry-run")?
            .contains("HSMSecret ops/db: the Secret db gets the new values")
    );
    shell.ok("hsm rotate db --yes")?;
    let after = scene.dev.api.read("db")?;
    assert_eq!(
        (after["password"].as_str().map(str::len), &after["old"]),
        (Some(32), &before["password"])
    );
    scene.cluster.await_secret("ops/db", &after)?;
    shell.ok("hsm rollback db --yes")?;
    scene.cluster.await_secret("ops/db", &before)?;
    scene.run("delete hsmsecret a-stranger")?;

    shell.ok("hsm rotate db --yes")?;
    scene.run(r#"patch -n ops hsmsecret db --type=merge -p={"spec":{"generate":{"keepPreviousFor":"2s"}}}"#)?;
    await_stored(scene, "db", |it| it["old"] == it["password"]).map(drop)
}

fn a_delete_is_announced_and_taken_back(scene: &Scene, shell: &Shell) -> Result<()> {
    let volume = json!({ "name": "v", "csi": { "driver": "hsm.j5t.io", "volumeAttributes": { "paths": "a, db" } } });
    scene.cluster.kubectl(&["create", "serviceaccount", "app"])?;
    scene.cluster.apply(&json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "app" },
        "spec": { "serviceAccountName": "app", "containers": [{ "name": "app", "image": "none" }], "volumes": [volume] },
    }))?;
    let before = scene.dev.api.read("db")?;
    for line in
        ["uses db", "delete db --dry-run", "move db other --dry-run", "destroy db --dry-run"]
    {
        let said = shell.ok(&format!("hsm {line}"))?;
        assert!(
            said.contains("generates a NEW password") && said.contains("Pod default/app"),
            "{line}: {said}"
        );
    }
    for line in ["move db other", "update db --from-literal user=x", "rename-key db user u"] {
        let ran = shell.run(&format!("script -qec 'kubectl-hsm {line}' /dev/null"), "n\n")?;
        let said = String::from_utf8(ran.stdout)?;
        assert!(
            said.contains("Pod default/app") && said.contains("not confirmed"),
            "{line}: {said}"
        );
    }
    assert_eq!(scene.dev.api.read("db")?, before);

    shell.ok("hsm delete db --yes")?;
    let generated = await_stored(scene, "db", |it| it["user"].is_null())?;
    scene.cluster.await_secret("ops/db", &generated)?;
    shell.refuses("hsm undelete db", "not confirmed")?;
    shell.ok("hsm undelete db --yes")?;
    scene.cluster.await_secret("ops/db", &before)?;

    shell.ok("hsm move db other")?;
    await_stored(scene, "db", |it| it["user"].is_null())?;
    shell.refuses("hsm move other db", "move --replace")?;
    shell.ok("hsm move other db --replace")?;
    assert_eq!(scene.dev.api.read("db")?, before);
    Ok(())
}

fn a_rollback_of_a_push_stays(scene: &Scene, shell: &Shell) -> Result<()> {
    let metadata = json!({ "name": "web", "namespace": "ops" });
    let source = |value: &str| {
        let data = json!({ "k": value });
        scene.cluster.apply(&json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data }))?;
        await_stored(scene, "web", |it| *it == data).map(drop)
    };
    let await_reason = |reason: &str| {
        eventually(&format!("the push is {reason}"), || {
            ensure!(
                scene.cluster.get("hsmpush", "ops/web")?["status"]["conditions"][0]["reason"]
                    == reason
            );
            Ok(())
        })
    };
    scene.dev.api.put("web", json!({ "k": "the user's" }))?;
    let spec = json!({ "secretName": "web", "path": "web", "overwrite": true });
    scene.cluster.apply(&json!({ "apiVersion": "hsm.j5t.io/v1alpha1", "kind": "HSMPushSecret", "metadata": metadata, "spec": spec }))?;
    source("pushed")?;
    await_reason("Pushed")?;
    assert!(shell.ok("hsm delete web --dry-run")?.contains("writes the Secret web there AGAIN"));

    for (value, reason) in
        [("the user's", "RolledBack"), ("pushed", "Pushed"), ("the user's", "RolledBack")]
    {
        shell.ok("hsm rollback web --yes")?;
        await_reason(reason)?;
        assert_eq!(scene.dev.api.read("web")?["k"], value);
    }
    source("renewed")?;
    source("pushed")?;
    await_reason("Pushed")
}
