//! The devices, as they fail, return and are approved.

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use hsm_testkit::{Dev, Signal};
use serde_json::json;

use super::Console;
use crate::{
    programs::{serve, serve_command},
    scratch, start,
};

#[test]
fn the_picture_follows_agents_that_are_killed_and_come_back() -> Result<()> {
    let directory = scratch()?;
    let mut dev = start(&directory, &[])?;
    let console = Console::open(&dev)?;
    console.click("Devices")?;
    console.sees("Ready for the first secret")?;
    dev.api.put("db", json!({ "k": "v" }))?;
    console.sees("1 more device may fail")?;
    console.inspect("devices")?;

    dev.kill_agent(1)?;
    console.sees("No more devices may fail")?;
    dev.api.put("missed", json!({ "k": "v" }))?;
    console.sees("Behind\n1 record")?;
    console.sees("Check that it is plugged in")?;
    console.sees("kubectl hsm device remove --lost")?;
    console.inspect("devices-degraded")?;

    dev.kill_agent(2)?;
    console.sees("Nothing can be written")?;
    console.inspect("devices-down")?;
    console.go("secret/db")?;
    console.sees("Too few devices answer to prove that this is current")?;
    console.click("Edit")?;
    console.sees("It can’t be edited now")?;
    console.inspect("no-quorum")?;
    console.go("secret/unknown")?;
    console.sees("It can’t be read")?;

    dev.revive_agent(1, &["--profile", "pico-hsm"])?;
    dev.revive_agent(2, &[])?;
    console.click("Devices")?;
    console.sees("1 more device may fail")?;
    console.sees("% full")?;
    console.sees_no("Behind")?;
    console.sees("more small secrets, or one of")?;
    console.sees("0% of about 25,000 writes")?;
    dev.api.send("PATCH", "/hsm/set", r#"{"annex":["large"]}"#)?.data(200)?;
    dev.api.put("large", json!({ "k": "v" }))?;
    console.sees("or in a backup.\n\nlarge")?;
    console.inspect("devices-room")?;
    drop(dev);
    console.sees("They can’t be seen, and this page keeps trying")?;
    console.inspect("unreachable")
}

#[test]
fn a_device_has_one_card_after_a_restart_and_a_full_one_says_so() -> Result<()> {
    let directory = scratch()?;
    let mut dev = start(&directory, &[])?;
    dev.kill_agent(0)?;
    dev.revive_agent(0, &["--profile", "pico-hsm"])?;
    let noise = |bytes: usize| {
        let bytes = std::iter::repeat_with(hsm_core::random_bytes::<50>).take(bytes / 50);
        json!({ "binaryData": { "k": STANDARD.encode(Vec::from_iter(bytes.flatten())) } })
            .to_string()
    };
    let mut count = 0;
    while dev
        .api
        .secret("PUT", &format!("fill/{count}"), noise(if count < 25 { 4000 } else { 100 }))?
        .status
        == 201
    {
        count += 1;
    }
    let console = Console::open(&dev)?;
    console.click("Devices")?;
    console.sees("A device is full")?;
    console.sees("Delete what you no longer need")?;
    console.inspect("devices-full")?;
    console.go("new/more")?;
    console.upload(
        "Add a file",
        "key",
        Vec::from_iter((0..99).flat_map(|_| hsm_core::random_bytes::<32>())),
    )?;
    console.click("Save")?;
    console.sees("It is not saved: device \"device-1\" has")?;
    console.inspect("full")?;
    console.click("Cancel")?;
    console.click("Leave")?;

    // An operator that starts now has never heard the third device.
    dev.kill_agent(2)?;
    dev.process.signal(Signal::STOP)?;
    let cards = |dev: &Dev, summary: &str| {
        let (_operator, api) =
            serve(serve_command(dev, directory.path()).arg("--no-sync"), dev, directory.path())?;
        console.browser.open(&format!("{}/web/#/devices", api.at_root().url()))?;
        console.sign_in(&dev.manifest.token)?;
        console.sees(summary)?;
        console.inspect("devices-restarted")?;
        console.run("return document.querySelectorAll('.card').length")
    };
    assert_eq!(cards(&dev, "No more devices may fail")?, 3);
    (0..2).try_for_each(|at| dev.kill_agent(at))?;
    assert_eq!(cards(&dev, "No device answers")?, 3);
    Ok(())
}

#[test]
fn a_blank_device_gets_the_secrets_once_it_is_approved() -> Result<()> {
    let directory = scratch()?;
    let dev = start(&directory, &["--devices=2"])?;
    dev.api.put("db", json!({ "k": "v" }))?;
    dev.stop()?;
    let dev = start(&directory, &["--devices=3"])?;
    let console = Console::open(&dev)?;
    console.click("Devices")?;
    console.sees("No more devices may fail")?;
    console.inspect("devices-blank")?;
    console.click("Approve device-3")?;
    console.sees("It gets a copy of every secret")?;
    assert_eq!(dev.report()?["devices"][2]["standing"], "blank");
    console.click("Approve it")?;
    console.sees("1 more device may fail")?;
    assert_eq!(dev.report()?["devices"][2]["standing"], "member");
    console.click("Machines")?;
    console.sees("This operator runs without a cluster")
}
