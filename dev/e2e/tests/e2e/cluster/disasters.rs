//! The steps of `docs/disasters.md` that need a cluster's replicas and its made-up sticks.

use anyhow::{Context, Result, ensure};
use hsm_testkit::eventually;
use serde_json::{Value, json};

use super::{
    AGENTS, ours,
    site::Site,
    sticks::{Bus, await_agent},
    text,
};
use crate::scratch;

fn binding(site: &Site) -> Result<Value> {
    Ok(site.get("configmap", &ours("hsm-secrets-set"))?["data"].take())
}

pub(super) fn give_up_the_missing_stick(site: &Site) -> Result<()> {
    let report = site.session(&site.replicas()?.0)?.api.get("/hsm/devices")?.data(200)?;
    let missing = report["missing"][0].as_str().context("no member is missing")?;
    site.plugin(&["device", "remove", "--lost", "e661", "--yes"], "")?;
    assert!(text(&binding(site)?["devices"]).contains(&format!("given-up {missing}")));
    Ok(())
}

/// The sticks are given by their ports and numbers.
pub(super) fn restore_onto_a_new_stick(site: &Site, bus: &Bus, old: [(&str, u8); 2]) -> Result<()> {
    let directory = scratch()?;
    let file = directory.path().join("secrets.age").to_string_lossy().into_owned();
    site.plugin(&["backup", &file, "--passphrase-file=-"], "correct horse")?;
    let before = binding(site)?;
    old.iter().try_for_each(|(port, number)| bus.unplug(port, *number))?;
    site.await_pods(AGENTS, 0)?;
    bus.plug("1-5", 6, "new")?;
    await_agent(site, "1-5", 6)?;

    site.plugin(&["restore", &file, "--passphrase-file=-", "--yes"], "correct horse")?;
    let after = binding(site)?;
    assert!(text(&after["id"]) != text(&before["id"]), "{after}");
    assert!(!text(&after["devices"]).contains("given-up"), "{after}");
    let (owner, other) = site.replicas()?;
    for replica in [owner, other] {
        let session = site.session(&replica)?;
        let api = &session.api;
        eventually("the replica serves the new set", || {
            ensure!(api.get("/hsm/devices")?.data(200)?["set"]["id"] == after["id"]);
            ensure!(api.read("moved")? == json!({ "k": "v" }));
            Ok(())
        })?;
    }
    Ok(())
}
