//! Partial and scheduled backups, and looking into a backup.

use anyhow::Result;
use hsm_testkit::tools;
use serde_json::{Value, json};

use super::Shell;
use crate::{scratch, start};

#[test]
fn a_partial_backup_is_marked_and_pushes_out_no_whole_one() -> Result<()> {
    tools::AGE.locate()?;
    let directory = scratch()?;
    let mut dev = start(&directory, &[])?;
    let shell = Shell::new(&dev)?;
    shell.ok("age-keygen -o key && age-keygen -y key > public && mkdir kept && cd kept &&
        touch mine.age .hsm-secrets-draft-killed hsm-secrets-20200101T000000Z.age.partial \
            hsm-secrets-20200101T000000Z.age hsm-secrets-20200102T000000Z.age")?;
    let kept = || shell.ok("LC_ALL=C ls -A kept | sed '/-2020/!s/-[0-9]*T[0-9]*Z/-NOW/' | xargs");
    let scheduled = "hsm backup --directory kept -R public --keep";
    let before = kept()?;
    shell.refuses(&format!("{scheduled} 1"), "there are no secrets")?;
    assert_eq!(kept()?, before);

    dev.api.put("db", json!({ "k": "older" }))?;
    shell.ok("hsm backup older.age -R public")?;
    dev.api.put("db", json!({ "k": "newer" }))?;
    shell.ok(&format!("{scheduled} 2 --partial"))?;
    let whole = "hsm-secrets-20200102T000000Z.age hsm-secrets-NOW.age";
    assert_eq!(kept()?, format!("hsm-secrets-20200101T000000Z.age.partial {whole} mine.age\n"));

    dev.await_caught_up()?;
    dev.kill_agent(1)?;
    dev.kill_agent(2)?;
    shell.refuses(&format!("{scheduled} 1"), "With --partial")?;
    shell.refuses(&format!("{scheduled} 1 --partial"), "not whole: 1 secrets are stale")?;
    assert_eq!(kept()?, format!("{whole} hsm-secrets-NOW.age.partial mine.age\n"));
    let opened: Value = serde_json::from_str(&shell.ok("age -d -i key kept/*.partial")?)?;
    assert_eq!(opened["format"], "hsm-secrets-backup/1");
    assert_eq!(opened["secrets"][0]["stale"], true);

    dev.revive_agent(1, &[])?;
    let told = shell.refuses("hsm backup verify kept/*.partial -i key", "is not whole")?;
    assert!(told.contains("db is stale") && told.contains("1 the same"), "{told}");
    shell.ok("hsm restore older.age -i key --yes --overwrite")?;
    let told = shell.ok("hsm restore kept/*.partial -i key --yes")?;
    assert!(told.contains("= db stays"), "{told}");
    assert_eq!(dev.api.read("db")?["k"], "older");
    shell.ok("hsm restore kept/*.partial -i key --yes --overwrite")?;
    assert_eq!(dev.api.read("db")?["k"], "newer");
    Ok(())
}

#[test]
fn a_backup_is_compared_with_the_store_and_read_without_it() -> Result<()> {
    tools::AGE.locate()?;
    let directory = scratch()?;
    let dev = start(&directory, &["--devices", "1"])?;
    let mut shell = Shell::new(&dev)?;
    for path in ["changed", "deleted", "same"] {
        dev.api.put(path, json!({ "k": "hunter2" }))?;
    }
    dev.api.secret("PUT", "node/key", r#"{"binaryData":{"blob":"AP8K"}}"#)?.data(201)?;
    shell.ok("age-keygen -o key && hsm backup all.age -r $(age-keygen -y key)")?;
    assert_eq!(shell.ok("hsm backup verify all.age -i key")?, "4 the same.\n");

    let as_stored = shell.json("hsm get same")?;
    dev.api.put("changed", json!({ "k": "hunter3" }))?;
    dev.api.put("new", json!({ "k": "hunter4" }))?;
    dev.api.delete("deleted")?;
    let told = shell.refuses("hsm backup verify - -i key < all.age", "does not match")?;
    assert!(told.contains("deleted   only in the backup") && !told.contains("hunter"), "{told}");
    let ran = shell.run("hsm backup verify all.age -i key -o json", "")?;
    assert_eq!(
        serde_json::from_slice::<Value>(&ran.stdout)?,
        json!({
            "whole": true, "same": ["node/key", "same"], "differs": ["changed"],
            "onlyInBackup": ["deleted"], "onlyInStore": ["new"], "unreadableInStore": [],
        })
    );

    shell.env.clear();
    let get = "hsm backup get all.age -i key";
    shell.ok("hsm backup --context none verify all.age -i key --offline")?;
    shell.refuses("hsm backup --partial verify all.age -i key", "right after `backup`")?;
    assert_eq!(shell.ok(get)?, "changed\ndeleted\nnode/key\nsame\n");
    assert_eq!(shell.run(&format!("{get} node/key --key blob"), "")?.stdout, b"\0\xff\n");
    assert!(!shell.ok(&format!("{get} same"))?.contains("hunter2"));
    let as_saved = shell.json(&format!("{get} same"))?;
    assert!(["path", "data", "checksum"].iter().all(|field| as_saved[field] == as_stored[field]));
    shell.refuses(&format!("{get} new"), "has no secret new")?;
    shell.refuses(&format!("{get} same --key other"), "has no key")?;
    Ok(())
}
