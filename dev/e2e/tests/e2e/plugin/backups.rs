//! Backups, and the standard `age` tool.

mod keys;
mod making;
mod relay;
mod restoring;

use anyhow::Result;
use hsm_testkit::{Dev, tools};
use serde_json::{Value, json};

use super::Shell;
use crate::{mirror::files_under, scratch, start};

/// Every secret with its metadata, but for what belongs to one set.
fn contents(dev: &Dev) -> Result<Vec<Value>> {
    let paths = dev.api.get("/hsm/secrets")?.data(200)?["secrets"].take();
    let read = |path: &Value| {
        let found = dev.api.secret("GET", path.as_str().unwrap_or_default(), "")?.data(200)?;
        Ok(json!([path, found["data"], found["metadata"]]))
    };
    paths.as_array().into_iter().flatten().map(read).collect()
}

#[test]
fn a_backup_restores_everything_or_nothing() -> Result<()> {
    tools::AGE.locate()?;
    let (old, new) = (scratch()?, scratch()?);
    let dev = start(&old, &[])?;
    let mut shell = Shell::new(&dev)?;
    let body = json!({ "data": { "chain": crate::pem_chain() }, "binaryData": { "blob": "AP8=" }, "metadata": { "description": "é", "labels": { "a": "b" } } });
    dev.api.put("team/db", json!({ "k": "first" }))?;
    dev.api.secret("PUT", "team/db", body.to_string())?.data(201)?;
    dev.api.put("large", json!({ "k": "x".repeat(200_000) }))?;
    let before = contents(&dev)?;
    shell.ok("age-keygen -o key; age-keygen -o other; echo correct horse > phrase")?;
    shell.ok("hsm backup all.age -r $(age-keygen -y key) && hsm backup phrase.age --passphrase-file phrase")?;
    shell.refuses("hsm backup all.age -r $(age-keygen -y key)", "never overwritten")?;
    let opened: Value = serde_json::from_str(&shell.ok("age -d -i key all.age")?)?;
    assert_eq!(opened["secrets"][1]["data"]["blob"], "AP8=");

    dev.await_caught_up()?;
    let manifest = dev.manifest.clone();
    dev.stop()?;
    let tokens = || {
        Ok::<_, anyhow::Error>(
            files_under(&old.path().join("device-1/tokens"))?.into_keys().collect::<Vec<_>>(),
        )
    };
    let (objects, conf, module) =
        (tokens()?, &manifest.devices[0].env["SOFTHSM2_CONF"], tools::SOFTHSM.locate()?);
    let pin = old.path().join("pin");
    shell.ok(&format!(
        "SOFTHSM2_CONF={conf:?} hsm-agent export --device-name one --state-dir state --pkcs11-library {module:?} \
         --pin-file {pin:?} --output - -r $(age-keygen -y key) > token.age"
    ))?;
    assert_eq!(tokens()?, objects);

    let dev = start(&new, &[])?;
    shell.env = Shell::new(&dev)?.env;
    shell.ok("head -c -1 all.age > short.age; head -c 70000 all.age > half.age; age -d -i key all.age | age -a -r $(age-keygen -y key) > armor.age")?;
    shell.ok("LC_ALL=C sed '2s/[0-9]*$/22/' phrase.age > costly.age")?;
    for (arguments, cause) in [
        ("short.age -i key", "cut short"),
        ("half.age -i key", "cut short"),
        ("all.age -i other", "does not open"),
        ("phrase.age --passphrase-file key", "one line"),
        ("phrase -i key", "not in the age format"),
        ("/dev/null -i key", "is empty"),
        ("all.age -i /dev/null", "is empty"),
        ("phrase.age -i key", "made with a passphrase"),
        ("all.age --passphrase-file phrase", "made for recipients"),
        ("costly.age", "work factor 22, and the limit is 21"),
        ("all.age -i key --path team", "has no secret \"team\""),
        ("all.age -i key --path large --prefix other/", "starts with \"other/\""),
    ] {
        shell.refuses(&format!("hsm restore --yes {arguments}"), cause)?;
    }
    shell.refuses("hsm restore all.age -i key", "--yes")?;
    assert_eq!(dev.report()?["set"], Value::Null);
    shell.ok("hsm restore all.age -i key --yes")?;
    assert_eq!(contents(&dev)?, before);
    for arguments in ["token.age -i key", "armor.age -i key", "phrase.age --passphrase-file phrase"]
    {
        assert!(
            shell
                .ok(&format!("hsm restore {arguments}"))?
                .starts_with("0 to write, 0 newer, 2 the same")
        );
    }

    dev.api.put("large", json!({ "k": "newer" }))?;
    assert!(shell.ok("hsm restore all.age -i key --yes")?.contains("= large stays"));
    shell.ok("hsm restore all.age -i key --yes --overwrite")?;
    assert_eq!(contents(&dev)?[0][1], before[0][1]);
    Ok(())
}

/// Never write this fixture anew: what users have stored must open in every later release.
#[test]
fn a_backup_of_format_1_opens_whole() -> Result<()> {
    let directory = scratch()?;
    let dev = start(&directory, &["--devices", "1"])?;
    let fixtures = std::fs::canonicalize("tests/fixtures/format-1")?;
    Shell::new(&dev)?
        .ok(&format!("cd {fixtures:?} && hsm restore backup.age -i backup.key --yes"))?;
    let expected: Value = serde_json::from_slice(&std::fs::read(fixtures.join("expected.json"))?)?;
    for (route, field) in [
        ("", "secrets"),
        ("/team%2Fdb", "data"),
        ("/team%2Fdb/metadata", "metadata"),
        ("/in-parts", "data"),
    ] {
        let route = format!("/hsm/secrets{route}");
        assert_eq!(dev.api.get(&route)?.data(200)?[field], expected[&route][field]);
    }
    Ok(())
}
