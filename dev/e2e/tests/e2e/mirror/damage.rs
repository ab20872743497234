//! Tokens that lose a record's file, and disks that fill up.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use hsm_testkit::{Dev, SmallDisk, eventually};
use serde_json::{Value, json};

use super::{copy_tree, files_under};
use crate::{pem_chain, program, scratch, start};

/// What is left of a file; `None` if it is deleted.
type Damage = fn(Vec<u8>) -> Option<Vec<u8>>;

const CUT_TO_EIGHT: Damage = |bytes| Some(bytes[..8].into());
const EMPTIED: Damage = |_| Some(Vec::new());
const HALVED: Damage = |bytes| Some(bytes[..bytes.len() / 2].into());
const DELETED: Damage = |_| None;

/// The encrypted label lies from byte 90 to byte 154.
const LABEL_GARBLED: Damage = |mut bytes| {
    bytes[110] ^= 0x55;
    Some(bytes)
};

/// The objects' files on a device, the largest last.
fn objects(device: &Path) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let mut files = Vec::from_iter(files_under(&device.join("tokens"))?);
    files.retain(|(file, _)| file.extension().is_some_and(|it| it == "object"));
    files.sort_by_key(|(_, bytes)| bytes.len());
    Ok(files)
}

fn damage_largest(device: &Path, damage: Damage) -> Result<()> {
    let (file, bytes) = objects(device)?.pop().context("there is no object")?;
    Ok(damage(bytes).map_or_else(|| fs::remove_file(&file), |left| fs::write(&file, left))?)
}

/// Leaves what a kill in the middle of a create does.
fn add_ghost(device: &Path, bytes: &[u8]) -> Result<PathBuf> {
    let (file, _) = objects(device)?.pop().context("there is no object")?;
    let ghost = file.with_file_name("ghost.object");
    fs::write(ghost.with_extension("lock"), "")?;
    fs::write(&ghost, bytes)?;
    Ok(ghost)
}

/// As if the token had moved to a new machine.
fn remove_census(device: &Path) -> Result<()> {
    let is_census = |file: &PathBuf| file.to_string_lossy().contains("/census-");
    Ok(fs::remove_file(files_under(device)?.into_keys().find(is_census).context("no census")?)?)
}

fn paths(dev: &Dev) -> Result<Value> {
    Ok(dev.api.get("/hsm/secrets?stale=false")?.data(200)?["secrets"].take())
}

/// Whether the plugin has succeeded, and all that it has said.
fn plugin(dev: &Dev, line: &str) -> Result<(bool, String)> {
    let home = scratch()?;
    let mut command = Command::new(program("kubectl-hsm"));
    command.args(line.split(' ')).env_clear().env("HOME", home.path());
    command.env("HSM_API_URL", &dev.manifest.url).env("HSM_API_TOKEN", &dev.manifest.token);
    let output = command.output()?;
    Ok((output.status.success(), String::from_utf8([output.stdout, output.stderr].concat())?))
}

/// Reads a stopped agent's token by itself, which fails if that is in any doubt.
fn paths_on(dev: &Dev, device: &Path) -> Result<String> {
    let mut get = Command::new(&dev.manifest.devices[0].command[0]);
    get.arg("get").env("SOFTHSM2_CONF", device.join("softhsm2.conf"));
    get.arg("--pkcs11-library").arg(hsm_testkit::tools::SOFTHSM.locate()?);
    let output =
        get.arg("--pin-file").arg(device.join("../pin")).arg("--state-dir").arg(device).output()?;
    ensure!(output.status.success(), "{output:?}");
    Ok(String::from_utf8(output.stdout)?)
}

fn await_no_doubt(dev: &Dev) -> Result<()> {
    eventually("no device is in doubt", || {
        let report = dev.report()?;
        let mut devices = report["devices"].as_array().context("no devices")?.iter();
        ensure!(devices.all(|it| it["inDoubt"] == false && it["lag"] == 0), "{report}");
        Ok(())
    })
}

#[test]
fn a_set_of_two_serves_and_repairs_a_record_that_one_has_lost() -> Result<()> {
    let directory = scratch()?;
    let mut dev = start(&directory, &["--devices=2"])?;
    let db = json!({ "k": pem_chain() });
    dev.api.put("db", db.clone())?;
    let with_census = [CUT_TO_EIGHT, EMPTIED, HALVED, DELETED, LABEL_GARBLED].map(|it| (it, true));
    let without = [CUT_TO_EIGHT, HALVED, LABEL_GARBLED].map(|it| (it, false));
    // The devices take turns, so each round is served from the copy that the last has repaired.
    for (round, (damage, has_census)) in with_census.into_iter().chain(without).enumerate() {
        let device = directory.path().join(format!("device-{}", round % 2 + 1));
        // The operator goes too, so that only the tokens know what they held.
        dev.stop()?;
        damage_largest(&device, damage)?;
        if !has_census {
            remove_census(&device)?;
        }
        dev = start(&directory, &[])?;
        assert_eq!(dev.api.read("db")?, db, "round {round}");
        await_no_doubt(&dev)?;
        assert_eq!((paths(&dev)?, dev.api.read("never")?), (json!(["db"]), Value::Null));
    }
    for at in 0..2 {
        dev.kill_agent(at)?;
        assert_eq!(paths_on(&dev, &directory.path().join(format!("device-{}", at + 1)))?, "db\n");
    }
    Ok(())
}

#[test]
fn a_set_of_one_cannot_tell_until_the_loss_is_accepted() -> Result<()> {
    let directory = scratch()?;
    let device = directory.path().join("device-1");
    let mut dev = start(&directory, &["--devices=1"])?;
    dev.api.put("kept", json!({ "k": "v" }))?;
    for has_census in [true, false] {
        dev.api.put("db", json!({ "k": pem_chain() }))?;
        dev.stop()?;
        damage_largest(&device, CUT_TO_EIGHT)?;
        if !has_census {
            remove_census(&device)?;
        }
        dev = start(&directory, &[])?;
        dev.api.put("kept", json!({ "k": has_census.to_string() }))?;
        dev.stop()?;

        dev = start(&directory, &[])?;
        assert_eq!(dev.api.secret("GET", "db", "")?.status, 503);
        assert_eq!(dev.api.secret("GET", "never", "")?.status, if has_census { 404 } else { 503 });
        assert_eq!(dev.api.get("/hsm/secrets?stale=false")?.status, 503);
        let (healthy, said) = plugin(&dev, "doctor")?;
        assert!(!healthy && said.contains("kubectl hsm device accept-loss"), "{said}");

        let (accepted, said) = plugin(&dev, "device accept-loss --yes")?;
        assert!(accepted, "{said}");
        assert_eq!(paths(&dev)?, json!(["kept"]));
        dev.stop()?;
        dev = start(&directory, &[])?;
        assert_eq!((paths(&dev)?, dev.api.read("db")?), (json!(["kept"]), Value::Null));
    }
    Ok(())
}

#[test]
fn the_ghost_of_a_harmless_kill_is_cleared_away() -> Result<()> {
    let directory = scratch()?;
    let mut dev = start(&directory, &["--devices=1"])?;
    dev.api.put("db", json!({ "k": "v" }))?;
    for bytes in [&[][..], &1_u64.to_be_bytes()] {
        dev.kill_agent(0)?;
        let ghost = add_ghost(&directory.path().join("device-1"), bytes)?;
        dev.revive_agent(0, &[])?;
        assert_eq!((paths(&dev)?, dev.api.read("never")?), (json!(["db"]), Value::Null));
        assert!(!ghost.exists() && !ghost.with_extension("lock").exists());
    }
    Ok(())
}

#[test]
fn ghosts_on_tokens_of_format_1_leave_no_lasting_doubt() -> Result<()> {
    let directory = scratch()?;
    copy_tree(Path::new("tests/fixtures/format-1"), directory.path())?;
    let ghost = |name| add_ghost(&directory.path().join(name), &1_u64.to_be_bytes());
    let ghosts = [ghost("device-1")?, ghost("device-2")?];
    let dev = start(&directory, &[])?;
    await_no_doubt(&dev)?;
    assert_eq!(paths(&dev)?, json!(["compressed", "in-parts", "team/db"]));
    assert!(ghosts.iter().all(|ghost| !ghost.exists()));
    dev.stop()?;
    assert_eq!(start(&directory, &[])?.api.read("never")?, Value::Null);
    Ok(())
}

#[test]
fn a_full_disk_refuses_the_write_and_keeps_the_old_value() -> Result<()> {
    let (directory, disk) = (scratch()?, SmallDisk::mount()?);
    start(&directory, &["--devices=2"])?.stop()?;
    for name in ["device-1", "device-2"] {
        let tokens = directory.path().join(name).join("tokens");
        copy_tree(&tokens, &disk.path().join(name))?;
        fs::remove_dir_all(&tokens)?;
        symlink(disk.path().join(name), tokens)?;
    }
    let dev = start(&directory, &[])?;
    dev.api.put("db", json!({ "k": "old" }))?;
    dev.api.put("doomed", json!({ "k": "v" }))?;
    disk.fill_but(8192)?;
    let body = json!({ "data": { "k": pem_chain() } }).to_string();
    let refused = dev.api.secret("PUT", "db", body)?;
    assert_eq!(refused.error(), (507, "no_room"));
    assert!(
        refused.message().contains("/tokens/") && refused.message().contains("8192 bytes free")
    );
    dev.api.delete("doomed")?;
    dev.stop()?;

    disk.fill_but(0)?;
    let dev = start(&directory, &[])?;
    assert_eq!((paths(&dev)?, dev.api.read("db")?), (json!(["db"]), json!({ "k": "old" })));
    Ok(())
}

#[test]
fn a_token_in_mid_restore_does_not_pass_for_a_whole_one() -> Result<()> {
    let directory = scratch()?;
    let mut dev = start(&directory, &["--devices", "1"])?;
    dev.api.put("db", json!({ "k": "v" }))?;
    dev.api.send("POST", "/hsm/restore", r#"{"id":"cut"}"#)?.data(200)?;
    dev.kill_agent(0)?;
    let refusal = paths_on(&dev, &directory.path().join("device-1")).expect_err("a refusal");
    assert!(refusal.to_string().contains("in mid-restore"), "{refusal}");
    Ok(())
}
