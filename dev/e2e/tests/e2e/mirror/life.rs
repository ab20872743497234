//! Looking after a set over REST.

use std::fs;

use anyhow::{Context, Result, ensure};
use hsm_testkit::{Answer, Dev, ensure_hidden, eventually};
use serde_json::{Value, json};

use super::{copy_tree, files_under};
use crate::{
    programs::{serve, serve_command},
    scratch, start,
};

fn standings(report: &Value) -> Vec<&str> {
    report["devices"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|it| it["standing"].as_str())
        .collect()
}

/// Sends the request that the report advises, which must have this text in it.
fn follow_advice(dev: &Dev, text: &str) -> Result<Value> {
    let report = dev.report()?;
    let mut advice = report["advice"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let line = advice
        .find(|line| line.contains(text))
        .with_context(|| format!("no such advice in {report}"))?;
    let (method, route) =
        line.rsplit(": ").next().and_then(|it| it.split_once(" /api/v1")).context("no request")?;
    finished(dev, dev.api.send(method, route, "")?)
}

fn finished(dev: &Dev, answer: Answer) -> Result<Value> {
    ensure!(matches!(answer.status, 200 | 202), "{answer:?}");
    eventually("the change is finished", || {
        let report = dev.report()?;
        ensure!(report["set"]["changing"] == false);
        Ok(report)
    })
}

#[test]
fn a_set_grows_shrinks_and_goes_on_from_one_survivor() -> Result<()> {
    let directory = scratch()?;
    let (dev, data) = (start(&directory, &["--devices", "1"])?, json!({ "k": "v" }));
    dev.api.put("db", data.clone())?;
    dev.stop()?;

    let mut dev = start(&directory, &["--devices", "4"])?;
    assert_eq!(standings(&dev.report()?), ["member", "blank", "blank", "blank"]);
    assert!(follow_advice(&dev, "device-2")?["advice"].to_string().contains("needs both devices"));
    follow_advice(&dev, "device-3")?;
    follow_advice(&dev, "device-4")?;
    let report = finished(&dev, dev.api.send("DELETE", "/hsm/devices/device-1", "")?)?;
    assert_eq!(standings(&report), ["removed", "member", "member", "member"]);
    assert!(report["advice"].to_string().contains("still holds the secrets"));
    assert_eq!(
        dev.api.send("POST", "/hsm/devices/device-9", "")?.error(),
        (404, "device_not_found")
    );

    dev.await_caught_up()?;
    dev.kill_agent(1)?;
    dev.kill_agent(2)?;
    assert_eq!(dev.api.get("/hsm/secrets/db")?.error(), (503, "no_quorum"));
    assert_eq!(dev.api.get("/hsm/secrets/db?stale=true")?.data(200)?["stale"], true);
    assert_eq!(dev.api.send("DELETE", "/hsm/devices/device-2", "")?.error(), (503, "no_quorum"));
    assert_eq!(follow_advice(&dev, "gone for good")?["set"]["writeQuorum"], 1);
    assert_eq!(dev.api.read("db")?, data);

    dev.revive_agent(1, &[])?;
    assert_eq!(
        dev.api.send("POST", "/hsm/devices/device-2", "")?.error(),
        (409, "set_change_refused")
    );
    follow_advice(&dev, "take it back")?;
    let report = finished(&dev, dev.api.send("PATCH", "/hsm/set", r#"{"policy":"any"}"#)?)?;
    assert_eq!(standings(&report), ["member", "lost", "lost", "member"]);
    dev.kill_agent(3)?;
    dev.api.put("db", json!({ "k": "on one device" }))?;
    assert_eq!(dev.api.get("/hsm/secrets/db")?.data(200)?["stale"], true);
    Ok(())
}

#[test]
fn devices_that_were_given_up_do_not_pass_for_the_set_after_a_restart() -> Result<()> {
    let directory = scratch()?;
    let mut dev = start(&directory, &[])?;
    dev.api.put("db", json!({ "k": "old" }))?;
    dev.await_caught_up()?;
    dev.kill_agent(0)?;
    dev.kill_agent(1)?;
    follow_advice(&dev, "gone for good")?;
    dev.api.put("db", json!({ "k": "new" }))?;
    dev.kill_agent(2)?;
    dev.revive_agent(0, &[])?;
    dev.revive_agent(1, &[])?;

    let mut command = serve_command(&dev, directory.path());
    fs::create_dir(directory.path().join("serve"))?;
    for file in ["set-id", "set-devices"] {
        fs::copy(directory.path().join(file), directory.path().join("serve").join(file))?;
    }
    let (_successor, api) = serve(command.arg("--no-sync"), &dev, directory.path())?;
    for api in [&dev.api, &api] {
        let read = api.get("/hsm/secrets/db?stale=true")?;
        assert_eq!(read.error(), (503, "no_set"));
        assert!(read.message().contains("was given up"), "{read:?}");
        let write = api.secret("PUT", "db", json!({ "data": { "k": "lost" } }).to_string())?;
        assert_eq!(write.error(), (503, "no_set"));
    }
    dev.revive_agent(2, &[])?;
    assert_eq!(eventually("the member is back", || api.read("db"))?, json!({ "k": "new" }));
    Ok(())
}

#[test]
fn clones_strangers_and_decay_are_reported() -> Result<()> {
    let (directory, elsewhere) = (scratch()?, scratch()?);
    let tokens = |number: u8| directory.path().join(format!("device-{number}/tokens"));
    let dev = start(&directory, &[])?;
    dev.api.put("large", json!({ "k": crate::pem_chain() }))?;
    dev.await_caught_up()?;
    dev.stop()?;
    fs::copy(directory.path().join("pin"), elsewhere.path().join("pin"))?;
    let stranger = start(&elsewhere, &["--devices", "1"])?;
    stranger.api.put("theirs", json!({ "k": "v" }))?;
    stranger.stop()?;
    copy_tree(&tokens(1), &tokens(4))?;
    copy_tree(&elsewhere.path().join("device-1/tokens"), &tokens(5))?;

    let mut dev = start(&directory, &[])?;
    let report = dev.report()?;
    assert_eq!(standings(&report), ["member", "member", "member", "member", "stranger"]);
    assert_eq!(
        (&report["devices"][3]["twin"], &report["devices"][1]["twin"]),
        (&json!(true), &json!(false))
    );
    assert_eq!(dev.api.get("/hsm/secrets")?.data(200)?["secrets"], json!(["large"]));

    let (file, mut bytes) = files_under(&tokens(2))?
        .into_iter()
        .max_by_key(|(_, bytes)| bytes.len())
        .context("no object")?;
    bytes[3000] ^= 1;
    fs::write(&file, bytes)?;
    dev.api.send("POST", "/hsm/scrub", "")?.data(200)?;
    eventually("the corrupt object is replaced", || {
        (!file.exists()).then_some(()).context("it is still there")
    })?;

    dev.kill_agent(2)?;
    dev.revive_agent(2, &["--max-objects=12", "--object-bytes=2048"])?;
    let room = dev.report()?["devices"][2]["capacity"].take();
    let counts = ["objects", "freeObjects", "bytesPerObject"].map(|field| &room[field]);
    assert_eq!(counts, [12, 7, 2045]);
    let refused = dev.api.secret(
        "PUT",
        "larger",
        json!({ "data": { "k": crate::pem_chain() + &crate::pem_chain() } }).to_string(),
    )?;
    assert!(
        refused.error() == (507, "no_room")
            && refused.message().contains(r#""device-3" has 7 objects free"#),
        "{refused:?}"
    );
    Ok(())
}

#[test]
fn the_pin_changes_on_all_devices_and_on_one_from_a_drawer() -> Result<()> {
    let directory = scratch()?;
    let mut dev = start(&directory, &[])?;
    let (first, api) = (dev.manifest.pin.clone(), dev.api.clone());
    api.put("db", json!({ "k": "v" }))?;
    let change = |old: &str, new: &str| {
        api.send("POST", "/hsm/change-pin", json!({ "old_pin": old, "new_pin": new }).to_string())
    };
    assert_eq!(change("a-guess", "second-pin")?.error(), (403, "wrong_pin"));
    assert_eq!(change("", "second-pin")?.error(), (400, "missing_old_pin"));
    for unfit in [&first, "123", "second-pin\n"] {
        assert_eq!(change(&first, unfit)?.error(), (400, "invalid_pin_change"));
    }
    assert_eq!(change(&first, "second-pin")?.data(200)?["success_count"], 3);
    assert!(!directory.path().join("previousPin").exists());

    dev.kill_agent(0)?;
    assert_eq!(change("second-pin", "third-pin")?.data(206)?["success_count"], 2);
    assert_eq!(change("third-pin", "fourth-pin")?.error(), (409, "pin_differs"));
    dev.revive_agent(0, &[])?;
    assert_eq!(change("third-pin", "fourth-pin")?.data(200)?["success_count"], 3);
    ensure_hidden(&dev.logs()?, &["d-pin"])?;
    dev.stop()?;

    let dev = start(&directory, &[])?;
    assert_eq!((&*dev.manifest.pin, dev.api.read("db")?), ("fourth-pin", json!({ "k": "v" })));
    Ok(())
}
