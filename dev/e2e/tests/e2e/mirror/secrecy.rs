//! What can be learnt from a token's labels, the logs and the disk.

use std::process::Command;

use anyhow::{Result, ensure};
use hsm_testkit::{ensure_hidden, tools};
use serde_json::json;

use super::files_under;
use crate::{scratch, start};

#[test]
fn no_label_log_or_file_shows_a_secret() -> Result<()> {
    let directory = scratch()?;
    let mut dev = start(&directory, &[])?;
    dev.api.put("first", json!({ "k": "v" }))?;
    dev.kill_agent(0)?;
    dev.revive_agent(0, &["--log-level", "trace"])?;
    let (path, key, value) = ("marker-path", "marker-key", "marker-value");
    dev.api.put(path, json!({ key: value }))?;
    assert_eq!(dev.api.read(path)?[key], value);
    dev.await_caught_up()?;
    let (logs, manifest) = (dev.logs()?, dev.manifest.clone());
    dev.stop()?;

    assert!(logs.contains(path), "the logs are not at their most detailed");
    let commands: String =
        manifest.devices.iter().flat_map(|device| device.command.clone()).collect();
    ensure_hidden(&(logs + &commands), &[value, &manifest.pin, &manifest.token])?;
    let disk =
        files_under(directory.path())?.into_values().flatten().map(char::from).collect::<String>();
    ensure_hidden(&disk, &[value])?;

    for device in &manifest.devices {
        let mut list = Command::new(tools::PKCS11_TOOL.locate()?);
        list.arg("--module").arg(tools::SOFTHSM.locate()?).args([
            "--login",
            "--pin",
            "env:PIN",
            "--list-objects",
        ]);
        let listed = list.envs(&device.env).env("PIN", &manifest.pin).output()?;
        ensure!(listed.status.success(), "{listed:?}");
        let listed = String::from_utf8(listed.stdout)?;
        ensure_hidden(&listed, &[path, key, value])?;
        let pages = listed.lines().filter_map(|line| line.split_once("'HSMS2."));
        assert_eq!(pages.count(), 3, "the header, the set's record, and both secrets");
    }
    Ok(())
}
