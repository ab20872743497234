//! Seeing what a change would do, and taking it back.

use anyhow::{Result, ensure};
use hsm_testkit::eventually;
use serde_json::{Value, json};

use super::Console;
use crate::{scene::Scene, scratch, start};

#[test]
fn revisions_are_compared_rolled_back_moved_and_found_in_the_trash() -> Result<()> {
    let directory = scratch()?;
    let dev = start(&directory, &["--devices=1"])?;
    let first = json!({ "data": { "password": "hunter2\n", "user": "app" }, "metadata": { "description": "Shop" } });
    dev.api.secret("PUT", "db", first.to_string())?.data(201)?;
    dev.api.put("db", json!({ "password": "oops", "host": "h" }))?;
    let console = Console::open(&dev)?;
    console.click("db")?;
    console.click("Roll back to version 1")?;
    console.sees("password\tchanged\nuser\tadded\nhost\tremoved\nthe description\tadded")?;
    console.inspect("roll-back")?;
    console.click("Cancel")?;

    console.click("View version 1")?;
    console.sees("In version 2, the description is removed")?;
    let fetched = "return performance.getEntriesByType('resource').some((it) => /revisions\\/db\\//.test(it.name))";
    assert!(!console.holds("hunter2")? && console.run(fetched)? == false);
    console.click("Show the values of password")?;
    console.sees("ends in a newline")?;
    assert!(console.holds("hunter2")? && console.holds("oops")?);
    console.inspect("compare")?;
    console.click("Roll back password")?;
    console.click("Roll it back")?;
    console.sees("Version 3")?;
    let third = json!({ "password": "hunter2\n", "host": "h" });
    assert_eq!(dev.api.read("db")?, third);

    console.click("Destroy version 2")?;
    console.sees("Some of its values stay in version 3")?;
    console.click("Destroy it")?;
    console.sees("It is erased")?;
    console.click("Move")?;
    console.fill("New path", "shop/db")?;
    console.click("Move it")?;
    console.sees("Moved db to shop/db")?;
    console.click("View version 1")?;
    assert!(!console.text()?.contains("\n2\t"));

    console.click("Delete")?;
    console.sees("from the trash for 30 days")?;
    console.click("Delete it")?;
    console.click("Trash")?;
    console.sees("shop/db version 3")?;
    console.inspect("trash")?;
    console.click("Undelete version 3 of shop/db")?;
    console.sees("Bring back version 3")?;
    dev.api.put("shop/db", json!({ "k": "written meanwhile" }))?;
    console.click("Bring it back")?;
    console.sees("someone has changed it meanwhile")?;
    console.sees("written since")?;
    console.click("Undelete version 3 of shop/db")?;
    console.sees("It replaces what was written there since")?;
    console.click("Bring it back")?;
    console.sees("There is no deleted secret")?;
    assert_eq!(dev.api.read("shop/db")?, third);

    for value in ["1", "2"] {
        dev.api.put("twice", json!({ "k": value }))?;
        dev.api.delete("twice")?;
    }
    console.click("Destroy version 2 of twice")?;
    console.click("Destroy it")?;
    console.sees("It is erased")?;
    console.click("Destroy version 1 of twice")?;
    console.sees("This erases version 1.")?;
    console.go("secret/shop/db")?;
    console.sees_no("Destroy the deleted twice?")?;
    assert_eq!(dev.api.get("/hsm/trash")?.data(200)?["secrets"][0]["version"], 1);

    console.click("Trash")?;
    console.fill("Days in the trash", "60")?;
    dev.api.send("PATCH", "/hsm/set", r#"{"trashSeconds":7776000}"#)?.data(200)?;
    console.click("Apply")?;
    console.sees("more than 60 days ago is erased now")?;
    console.click("Keep less")?;
    console.sees("stays for 60 days")?;
    console.fill("Days in the trash", "0")?;
    console.click("Apply")?;
    console.sees("is erased now, for good")?;
    console.click("Keep less")?;
    console.sees("The trash is off")?;
    console.go("secret/shop/db")?;
    console.click("Delete")?;
    console.sees("only a backup could bring it back")
}

#[test]
fn questions_say_what_happens_to_each_user_and_their_work_is_taken_back() -> Result<()> {
    let scene = Scene::new()?;
    scene.dev.api.put("db", json!({ "user": "app" }))?;
    let console = Console::open(&scene.dev)?;
    console.click("db")?;
    console.sees("No resource or pod names it")?;
    scene.ask("db", json!({ "generate": { "keys": [{ "key": "password" }] } }), "InSync", "")?;
    console.sees("generates password, and delivers it")?;
    let first = scene.dev.api.read("db")?;

    console.click("Rotate")?;
    console.sees("the Secret db gets the new values at once")?;
    console.inspect("rotate")?;
    console.click("Rotate it")?;
    console.sees("Version 3")?;
    assert_ne!(scene.dev.api.read("db")?, first);
    console.click("Roll back to version 2")?;
    console.click("Roll it back")?;
    console.sees("Version 4")?;
    assert_eq!(scene.dev.api.read("db")?, first);

    console.click("Delete")?;
    console.sees("it generates a NEW password within seconds")?;
    console.inspect("delete-generated")?;
    console.click("Delete it")?;
    console.sees("Version 4 was deleted, and this was written since")?;
    console.inspect("written-since")?;
    console.click("Undelete")?;
    console.click("Bring it back")?;
    console.sees("Version 6")?;
    scene.cluster.await_secret("db", &first)?;
    a_pushed_secret_is_not_called_saved(&scene, &console)
}

fn a_pushed_secret_is_not_called_saved(scene: &Scene, console: &Console) -> Result<()> {
    scene.dev.api.put("web", json!({ "k": "mine" }))?;
    scene.run("create secret generic web --from-literal=k=pushed")?;
    let spec = json!({ "secretName": "web", "path": "web", "overwrite": true });
    scene.cluster.apply(&json!({ "apiVersion": "hsm.j5t.io/v1alpha1", "kind": "HSMPushSecret", "metadata": { "name": "web" }, "spec": spec }))?;
    console.click("web")?;
    console.sees("Version 2")?;
    console.edit("k", "typed")?;
    console.click("Save")?;
    console.sees("it writes the Secret web there AGAIN")?;
    console.inspect("save-pushed")?;
    console.click("Save it")?;
    console.sees("But it is pushed by web")?;
    console.sees("Version 4")?;
    console.click("Roll back to version 1")?;
    console.click("Roll it back")?;
    let status: Value = eventually("the push waits", || {
        let status = scene.cluster.get("hsmpush", "web")?["status"].take();
        ensure!(status["conditions"][0]["reason"] == "RolledBack");
        Ok(status)
    })?;
    assert_eq!(scene.dev.api.read("web")?, json!({ "k": "mine" }), "{status}");
    Ok(())
}
