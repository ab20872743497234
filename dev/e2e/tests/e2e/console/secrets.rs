//! Finding, reading and changing secrets.

use anyhow::{Result, ensure};
use hsm_testkit::{Dev, eventually, keys::*};
use serde_json::{Value, json};

use super::{Console, MARKUP};
use crate::{scratch, start};

fn description(dev: &Dev, path: &str) -> Result<Value> {
    Ok(dev.api.secret("GET", path, "")?.data(200)?["metadata"]["description"].take())
}

fn await_address(console: &Console, hash: &str) -> Result<()> {
    eventually("the step is taken back", || {
        ensure!(console.run("return location.hash")? == hash);
        Ok(())
    })
}

#[test]
fn a_secret_is_created_shown_edited_rolled_back_and_deleted() -> Result<()> {
    let directory = scratch()?;
    let dev = start(&directory, &[])?;
    let console = Console::open(&dev)?;
    console.sees("No secrets yet")?;
    console.inspect("empty")?;

    console.click("Create a secret")?;
    console.click("Save")?;
    console.sees("give it a path")?;
    console.fill("Path", MARKUP)?;
    console.fill("Description", MARKUP)?;
    console.fill("Key", "html")?;
    console.fill("Value", MARKUP)?;
    console.click("Add a key")?;
    console.fill("Key", "__proto__")?;
    console.fill("Value", " hunter2 é\nline two")?;
    console.click("Save")?;
    console.sees_no("give it a path")?;
    console.sees("It is not saved")?;
    console.inspect("new")?;
    console.fill("Path", "team/db")?;
    console.click("Save")?;
    console.sees("Version 1")?;
    let first = json!({ "html": MARKUP, "__proto__": " hunter2 é\nline two" });
    assert_eq!(
        (dev.api.read("team/db")?, description(&dev, "team/db")?),
        (first.clone(), MARKUP.into())
    );

    console.sees(MARKUP)?;
    assert!(!console.holds("hunter2")?);
    let fetched = "return performance.getEntriesByType('resource').some((it) => /secrets\\/team%2Fdb\\?/.test(it.name))";
    assert_eq!(console.run(fetched)?, false);
    console.click("Copy __proto__")?;
    console.sees("Copied __proto__")?;
    assert_eq!(console.run("return navigator.clipboard.readText()")?, first["__proto__"]);
    assert!(!console.holds("hunter2")? && console.run(fetched)? == true);
    console.click("Show __proto__")?;
    console.sees("hunter2 é\nline two")?;
    console.click("Show html")?;
    console.click("Hide __proto__")?;
    console.sees_no("hunter2")?;
    console.click("Hide html")?;
    console.click("Show html")?;
    console.sees("Hide")?;
    console.sees("keeps up to 10 earlier versions")?;
    assert_eq!(console.text()?.matches(MARKUP).count(), 2);
    console.inspect("markup")?;

    console.click("Edit")?;
    console.click("Change html")?;
    console.fill("Value of html", "second")?;
    assert!(!console.holds("hunter2")?);
    console.inspect("edit")?;
    console.click("Remove __proto__")?;
    console.click("Devices")?;
    console.sees("Leave this page?")?;
    console.press([ESCAPE])?;
    await_address(&console, "#/edit/team/db")?;
    console.run("history.back()")?;
    console.sees("Leave this page?")?;
    console.press([ESCAPE])?;
    await_address(&console, "#/edit/team/db")?;
    console.click("Sign out")?;
    console.sees("Leave this page?")?;
    console.press([ESCAPE])?;
    console.click("Save")?;
    console.sees("Version 2")?;
    assert_eq!(dev.api.read("team/db")?, json!({ "html": "second" }));
    assert_eq!(description(&dev, "team/db")?, MARKUP);

    console.click("Roll back to version 1")?;
    console.click("Roll it back")?;
    console.sees("Version 3")?;
    assert_eq!(dev.api.read("team/db")?, first);

    console.click("Delete")?;
    console.inspect("delete")?;
    console.press([ENTER])?;
    console.sees_no("Delete team/db?")?;
    assert_eq!(dev.api.read("team/db")?, first);
    console.click("Delete")?;
    console.click("Delete it")?;
    console.sees("This secret was deleted")?;
    assert_eq!(dev.api.read("team/db")?, Value::Null);
    console.inspect("deleted")?;
    console.click("Destroy")?;
    console.sees("This erases versions 3, 2, 1")?;
    console.click("Destroy it")?;
    console.sees("There is no secret at team/db")?;
    console.inspect("absent")
}

#[test]
fn an_edit_that_lost_a_race_shows_the_conflict_and_loses_nothing() -> Result<()> {
    let directory = scratch()?;
    let dev = start(&directory, &[])?;
    dev.api.put("db", json!({ "user": "app", "password": "old", "host": "a" }))?;
    let console = Console::open(&dev)?;
    let edit = |value: &str| console.edit("password", value);
    console.click("db")?;
    edit("mine")?;
    let theirs = json!({ "user": "app", "password": "hunter2", "host": "b", "port": "1" });
    dev.api.put("db", theirs.clone())?;
    console.click("Save")?;
    console.sees("password\tchanged\tchanged\tYours would replace theirs")?;
    console.sees("port\tadded\t–")?;
    console.inspect("conflict")?;
    assert!(dev.api.read("db")? == theirs && !console.holds("hunter2")?);

    // The choice holds only for the conflict that was shown.
    dev.api.put("db", json!({ "password": "hunter2", "host": "b", "port": "1" }))?;
    console.click("Save mine on top")?;
    console.sees("user\tremoved\t–")?;
    console.click("Save mine on top")?;
    console.sees("Version 4")?;
    let merged = json!({ "password": "mine", "host": "b", "port": "1" });
    assert_eq!(dev.api.read("db")?, merged);

    edit("again")?;
    dev.api.delete("db")?;
    console.click("Save")?;
    console.sees("Someone else has deleted this secret")?;
    console.click("Create it again")?;
    console.sees("Used by")?;
    assert_eq!(dev.api.read("db")?, json!({ "password": "again", "host": "b", "port": "1" }));

    console.click("Edit")?;
    console.fill("Key", "the port")?;
    dev.api.put("db", json!({ "password": "again", "host": "b", "port": "2" }))?;
    console.click("Save")?;
    console.sees("With the key “the port”, this secret could not be synced")?;
    console.click("Save it")?;
    console.sees("It has the value of port from before their change")?;
    console.click("Save mine on top")?;
    console.click("Save it")?;
    console.sees("With the key “the port”, this secret can’t be synced")?;

    console.click("Delete")?;
    dev.api.put("db", merged.clone())?;
    console.click("Delete it")?;
    console.sees("someone has changed it meanwhile, so this has done nothing")?;
    console.go("new/db")?;
    console.fill("Key", "k")?;
    console.click("Save")?;
    console.sees("there is a secret at db already")?;
    assert_eq!(dev.api.read("db")?, merged);
    Ok(())
}

#[test]
fn a_thousand_secrets_are_searched_and_walked_by_keyboard() -> Result<()> {
    let directory = scratch()?;
    let dev = start(&directory, &["--devices=1"])?;
    for at in 0..1000 {
        dev.api.put(
            &format!("team-{}/app-{}/key-{at}", at % 10, at % 7),
            json!({ "k": format!("value {at}") }),
        )?;
    }
    let console = Console::open(&dev)?;
    let rows = || console.run("return document.querySelectorAll('[role=treeitem]').length");
    let focused = || console.run("return document.activeElement.dataset.id");
    console.sees("1,000 secrets")?;
    assert_eq!(rows()?, 10);

    console.press(['/', DOWN, DOWN, RIGHT, RIGHT, RIGHT, DOWN])?;
    assert_eq!(focused()?, "team-1/app-0/key-21");
    console.press([LEFT, LEFT, END])?;
    assert_eq!((focused()?, rows()?), ("team-9/".into(), 17.into()));

    console.press("/KEY".chars())?;
    assert_eq!(rows()?, 80);
    console.press([DOWN, END])?;
    assert_eq!((focused()?, rows()?), ("team-9/app-6/key-979".into(), 1080.into()));
    console.press("/KEY".chars())?;
    console.press("-77 team-7".chars())?;
    console.sees("2 of 1,000 secrets")?;
    console.press([ENTER])?;
    console.sees("team-7/app-0/key-77")?;
    console.sees("Used by")?;
    console.inspect("search")?;
    console.press([DOWN])?;
    while console.run("return document.activeElement.ariaLabel")? != "Show k" {
        console.press([TAB])?;
        assert_ne!(console.run("return document.activeElement.tagName")?, "BODY");
    }
    console.press([ENTER])?;
    console.sees("value 77")?;

    dev.api.put("team-7/key-77", json!({ "k": "v" }))?;
    console.sees("3 of 1,001 secrets")?;
    console.press("/nothing".chars())?;
    console.sees("No path matches")?;
    console.press([ENTER])?;
    await_address(&console, "#/secret/team-7/app-0/key-77")
}
