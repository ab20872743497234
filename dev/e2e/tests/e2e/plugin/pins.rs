//! `rotate-pin` on the days when not every device is a member in reach.

use std::{fs, ops::Range};

use anyhow::{Result, ensure};
use hsm_testkit::{Dev, Process, eventually};
use serde_json::json;
use tempfile::TempDir;

use super::Shell;
use crate::{scratch, start};

const OLD: &str = "old-pin";
const ROTATE: &str = "hsm rotate-pin --old-pin old-pin --new-pin new-pin --yes";

/// A set of three, and as `device-4` the token of another set with the same PIN.
struct WithStranger {
    ours: TempDir,
    theirs: TempDir,
}

impl WithStranger {
    fn start() -> Result<(Self, Dev)> {
        let (ours, theirs) = (scratch()?, scratch()?);
        for (directory, devices) in [(&ours, "3"), (&theirs, "1")] {
            fs::write(directory.path().join("pin"), OLD)?;
            let dev = start(directory, &["--devices", devices])?;
            dev.api.put("db", json!({ "k": devices }))?;
            dev.await_caught_up()?;
            dev.stop()?;
        }
        fs::create_dir(ours.path().join("device-4"))?;
        fs::rename(theirs.path().join("device-1/tokens"), ours.path().join("device-4/tokens"))?;
        let dev = start(&ours, &[])?;
        assert_eq!(dev.report()?["devices"][3]["standing"], "stranger");
        Ok((Self { ours, theirs }, dev))
    }

    /// A new operator, which has heard of no device before, for these of the agents.
    fn serve(&self, dev: &mut Dev, agents: Range<usize>) -> Result<(Process, Shell)> {
        let all = dev.manifest.devices.clone();
        dev.manifest.devices = all[agents].into();
        let (operator, shell) = Shell::with_operator(dev, self.ours.path(), &["--pin-file=pin"])?;
        dev.manifest.devices = all;
        eventually("it serves the set", || shell.ok("hsm get db"))?;
        Ok((operator, shell))
    }

    /// Lets the stranger's agent log in anew, and then gives the token back to its owner.
    fn assert_untouched(&self, mut dev: Dev) -> Result<()> {
        dev.kill_agent(3)?;
        dev.revive_agent(3, &[])?;
        dev.kill_agent(3)?;
        let tokens = |home: &TempDir, device: &str| home.path().join(device).join("tokens");
        fs::rename(tokens(&self.ours, "device-4"), tokens(&self.theirs, "device-1"))?;
        assert_eq!(start(&self.theirs, &[])?.api.read("db")?, json!({ "k": "1" }));
        Ok(())
    }
}

#[test]
fn a_stranger_with_the_same_pin_keeps_it_while_a_member_is_away() -> Result<()> {
    let (scene, mut dev) = WithStranger::start()?;
    let shell = Shell::new(&dev)?;
    dev.kill_agent(0)?;
    let said = shell.refuses(ROTATE, "only 2 of 3")?;
    scene.assert_untouched(dev)?;
    assert!(said.contains("device-4 belongs to another set, so it keeps its PIN"), "{said}");
    Ok(())
}

#[test]
fn a_device_that_has_never_answered_keeps_its_pin_until_it_proves_to_be_a_member() -> Result<()> {
    let (scene, mut dev) = WithStranger::start()?;
    dev.kill_agent(0)?;
    dev.kill_agent(3)?;
    let (_operator, shell) = scene.serve(&mut dev, 0..4)?;
    shell.refuses(ROTATE, "only 2 of 3")?;

    dev.revive_agent(0, &[])?;
    dev.revive_agent(3, &[])?;
    eventually("the change is finished", || shell.ok(ROTATE))?;
    for (file, stays) in [("previousPin", false), ("pin.device-1", false), ("pin.device-4", true)] {
        assert_eq!(scene.ours.path().join(file).exists(), stays, "{file}");
    }
    dev.kill_agent(0)?;
    dev.revive_agent(0, &[])?;
    scene.assert_untouched(dev)
}

#[test]
fn a_member_with_no_agent_is_counted_as_not_changed() -> Result<()> {
    let (scene, mut dev) = WithStranger::start()?;
    dev.kill_agent(0)?;
    let (_operator, shell) = scene.serve(&mut dev, 1..3)?;
    let said = shell.refuses(ROTATE, "only 2 of 3")?;
    assert!(said.contains("no agent in reach has it"), "{said}");
    ensure!(scene.ours.path().join("previousPin").exists(), "the member's PIN is forgotten");
    Ok(())
}

#[test]
fn an_error_after_the_new_pin_is_recorded_says_so_and_the_same_command_finishes() -> Result<()> {
    let directory = scratch()?;
    fs::write(directory.path().join("pin"), OLD)?;
    let dev = start(&directory, &["--devices", "1"])?;
    let shell = Shell::new(&dev)?;
    // A folder in a file's place can be neither replaced nor removed.
    let fails_on = |file, words| {
        let file = directory.path().join(file);
        fs::remove_file(&file)?;
        fs::create_dir(&file)?;
        assert!(shell.refuses(ROTATE, words)?.contains("running the same change again"));
        anyhow::Ok(fs::remove_dir(&file)?)
    };
    fails_on("dev.json", "the new PIN may be recorded")?;
    assert_eq!(fs::read_to_string(directory.path().join("pin"))?, "new-pin");
    eventually("the agent follows", || {
        ensure!(dev.logs()?.contains("PIN was changed to the current one"));
        Ok(())
    })?;
    fails_on("previousPin", "the new PIN is recorded")?;
    shell.ok(ROTATE).map(drop)
}
