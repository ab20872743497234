//! A page that no longer knows the truth: a hung operator, a lost answer, a revoked account.

use anyhow::Result;
use hsm_testkit::Signal;
use serde_json::json;

use super::Console;
use crate::{
    access::{account, apply_policy},
    scene::Scene,
    scratch, start,
};

/// The next change reaches the operator, and its answer never reaches the page.
const LOSE_AN_ANSWER: &str = "
    const real = fetch;
    window.fetch = async (route, init) => {
        const answer = await real(route, init);
        if ((init.method ?? 'GET') === 'GET') return answer;
        window.fetch = real;
        throw new TypeError('lost');
    };";

#[test]
fn the_page_tells_the_truth_about_a_save_and_about_its_own_age() -> Result<()> {
    let directory = scratch()?;
    let mut dev = start(&directory, &[])?;
    let console = Console::open(&dev)?;
    console.go("new/db")?;
    console.fill("Key", "a")?;
    console.fill("Value", "1")?;
    for version in ["Version 1", "Version 2"] {
        console.run(LOSE_AN_ANSWER)?;
        console.click("Save")?;
        console.sees("Saving is not confirmed")?;
        console.click("Save")?;
        console.sees(version)?;
        console.sees("Saved db")?;
        console.edit("a", &format!("after {version}"))?;
    }

    dev.process.signal(Signal::STOP)?;
    console.click("Save")?;
    console.sees("Nothing is confirmed yet")?;
    console.fill("Description", "typed meanwhile")?;
    console.sees("The operator does not answer, so what you see is")?;
    dev.process.signal(Signal::CONT)?;
    console.sees("What you have typed since you pressed Save is not saved yet")?;
    console.click("Save")?;
    console.sees("typed meanwhile\n\nVersion 4")?;

    console.click("Devices")?;
    console.sees("1 more device may fail")?;
    console.sees_no("seconds old")?;
    dev.process.signal(Signal::STOP)?;
    console.sees("seconds old")?;
    console.inspect("hung")?;
    dev.process.signal(Signal::CONT)?;
    console.sees_no("seconds old")?;

    // Their key is edited while the conflict shows.
    console.go("secret/db")?;
    console.edit("a", "mine")?;
    dev.api.secret("PATCH", "db", r#"{"data":{"b":"theirs"}}"#)?.data(200)?;
    console.click("Save")?;
    console.sees("b\tadded\t–")?;
    console.click("Change b")?;
    assert!(console.holds("theirs")?);
    console.fill("Value of b", "also mine")?;
    console.sees("b\tadded\tadded\tYours would replace theirs")?;
    console.click("Save mine on top")?;
    console.sees("Version 6")?;
    assert_eq!(dev.api.read("db")?, json!({ "a": "mine", "b": "also mine" }));

    // A save whose answer is lost is taken back by hand.
    console.edit("a", "wrong")?;
    console.run(LOSE_AN_ANSWER)?;
    console.click("Save")?;
    console.sees("Saving is not confirmed")?;
    console.fill("Value of a", "mine")?;
    console.click("Save")?;
    console.sees("Version 8")?;
    assert_eq!(dev.api.read("db")?["a"], "mine");

    console.click("Edit")?;
    console.sees("Add a key")?;
    dev.api.delete("db")?;
    console.click("Save")?;
    console.sees("Someone else has deleted this secret")
}

#[test]
fn a_page_forgets_a_revoked_account_and_follows_one_with_few_rights() -> Result<()> {
    let scene = Scene::new()?;
    let token = |name: &str, verbs: &[&str]| {
        let subjects = json!([{ "kind": "ServiceAccount", "name": name, "namespace": "default" }]);
        apply_policy(
            &scene.cluster,
            name,
            json!({ "paths": ["db"], "subjects": subjects, "verbs": verbs }),
        )?;
        account(&scene.cluster, name, None)
    };
    let revoke = |console: &Console| {
        scene.run("delete serviceaccount editor")?;
        console.sees("You are signed out")?;
        assert!(!console.holds("hunter2")? && !console.holds("editor")?);
        anyhow::Ok(())
    };
    let (editor, blind) =
        (|| token("editor", &["read", "write"]), token("blind", &["write", "delete"])?);
    scene.dev.api.put("db", json!({ "k": "v" }))?;
    let console = Console::signed_in(&scene.dev, &editor()?)?;
    console.go("secret/db")?;
    console.sees("Version 1")?;
    // With no right to list, it has no watch.
    scene.dev.api.put("db", json!({ "k": "hunter2" }))?;
    console.sees("Version 2")?;
    console.click("Show k")?;
    console.sees("hunter2")?;
    revoke(&console)?;
    console.inspect("revoked")?;

    console.sign_in(&editor()?)?;
    console.edit("k", "hunter2, unsaved")?;
    revoke(&console)?;
    console.sign_in(&editor()?)?;
    console.sees("Edit db")?;
    assert!(console.holds("hunter2, unsaved")?);
    revoke(&console)?;
    console.sign_in(&blind)?;
    console.sees("Choose a secret")?;
    assert!(!console.holds("hunter2")?);

    console.click("Import")?;
    console.upload(
        "Choose a file",
        "db.yaml",
        "kind: Secret\nmetadata:\n  name: db\nstringData:\n  k: v\n",
    )?;
    console.sees("You may not read it, so all of it may change")?;
    console.go("secret/db")?;
    console.click("Delete")?;
    console.sees("Delete db?")?;
    scene.dev.api.put("db", json!({ "k": "newer" }))?;
    console.click("Delete it")?;
    console.sees("someone has changed it meanwhile, so this has done nothing")?;
    assert_eq!(scene.dev.api.read("db")?, json!({ "k": "newer" }));
    Ok(())
}
