//! Agents that die, hang and return.

use anyhow::Result;
use hsm_testkit::Signal;
use serde_json::{Value, json};

use crate::{scratch, start};

#[test]
fn a_thousand_secrets_survive_a_kill_of_everything() -> Result<()> {
    let directory = scratch()?;
    let data = |number: usize| json!({ "user": format!("user-{number}"), "password": format!("pässword {number}") });
    let dev = start(&directory, &[])?;
    for number in 0..1000 {
        dev.api.put(&format!("app-{number}"), data(number))?;
    }
    drop(dev);

    let dev = start(&directory, &[])?;
    assert_eq!(dev.api.get("/hsm/secrets")?.data(200)?["count"], 1000);
    for number in 0..1000 {
        assert_eq!(dev.api.read(&format!("app-{number}"))?, data(number));
    }
    Ok(())
}

#[test]
fn a_path_leaves_those_that_begin_like_it_alone() -> Result<()> {
    let directory = scratch()?;
    let dev = start(&directory, &[])?;
    let others = ["db-prod", "db/prod", "db.prod", "DB", "d"];
    for path in others {
        dev.api.put(path, json!({ "name": path }))?;
    }
    dev.api.put("db", json!({ "own": "key" }))?;
    assert_eq!(dev.api.read("db")?, json!({ "own": "key" }));
    assert_eq!(dev.api.secret("DELETE", "db", "")?.body["success"], true);
    drop(dev);

    let dev = start(&directory, &[])?;
    assert_eq!(dev.api.read("db")?, Value::Null);
    for path in others {
        assert_eq!(dev.api.read(path)?, json!({ "name": path }));
    }
    Ok(())
}

#[test]
fn a_device_that_was_away_catches_up_and_brings_nothing_back() -> Result<()> {
    let directory = scratch()?;
    let mut dev = start(&directory, &[])?;
    for path in ["changed", "deleted"] {
        dev.api.put(path, json!({ "k": "old" }))?;
    }
    dev.await_caught_up()?;

    dev.kill_agent(0)?;
    assert_eq!(dev.api.read("changed")?, json!({ "k": "old" }));
    for path in ["changed", "created"] {
        dev.api.put(path, json!({ "k": "new" }))?;
    }
    let deleted = dev.api.secret("DELETE", "deleted", "")?.data(206)?;
    assert_eq!(deleted["deviceResults"]["device-1"]["success"], false);
    assert_eq!(dev.api.get("/hsm/status")?.data(200)?["devices"]["device-1"], false);
    assert_eq!(dev.api.get("/health")?.data(200)?["status"], "degraded");
    assert_eq!(dev.report()?["devices"][0]["lag"], 3);

    // Nothing is read until it has caught up, so it is not a read that repairs it.
    dev.revive_agent(0, &[])?;
    dev.await_caught_up()?;
    assert_eq!(dev.api.get("/health")?.data(200)?["status"], "healthy");
    dev.kill_agent(1)?;
    assert_eq!(dev.api.get("/hsm/secrets")?.data(200)?["secrets"], json!(["changed", "created"]));
    assert_eq!(dev.api.read("changed")?, json!({ "k": "new" }));
    assert_eq!(dev.api.read("deleted")?, Value::Null);
    Ok(())
}

#[test]
fn without_a_quorum_nothing_is_called_absent() -> Result<()> {
    let directory = scratch()?;
    let mut dev = start(&directory, &[])?;
    dev.api.put("db", json!({ "k": "kept" }))?;
    dev.await_caught_up()?;
    for (killed, code) in [(&[0, 1][..], "no_quorum"), (&[2], "no_agents")] {
        for &at in killed {
            dev.kill_agent(at)?;
        }
        for path in ["/hsm/secrets", "/hsm/secrets/db", "/hsm/secrets/never-written"] {
            assert_eq!(dev.api.get(path)?.error(), (503, code), "{path}");
        }
        assert_eq!(dev.api.secret("PUT", "db", r#"{"data":{"k":"lost"}}"#)?.error(), (503, code));
        assert_eq!(dev.api.secret("DELETE", "db", "")?.error(), (503, code));
    }
    dev.revive_agent(2, &[])?;
    dev.revive_agent(0, &[])?;
    assert_eq!(dev.api.read("db")?, json!({ "k": "kept" }));
    Ok(())
}

#[test]
fn reads_and_writes_go_on_past_a_frozen_agent() -> Result<()> {
    let directory = scratch()?;
    let mut dev = start(&directory, &[])?;
    dev.api.put("db", json!({ "k": "0" }))?;
    dev.signal_agent(0, Signal::STOP)?;
    for round in 1..100 {
        dev.api.put("db", json!({ "k": round.to_string() }))?;
        assert_eq!(dev.api.read("db")?["k"], round.to_string());
    }
    dev.signal_agent(0, Signal::CONT)?;
    dev.kill_agent(1)?;
    let value = hsm_testkit::eventually("the agent serves again", || dev.api.read("db"))?;
    assert_eq!(value, json!({ "k": "99" }));
    Ok(())
}
