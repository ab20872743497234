//! Fetching from a set of two that has one member away.

use std::fs;

use anyhow::{Context, Result, ensure};
use hsm_testkit::eventually;
use serde_json::{Value, json};

use super::Site;

pub(super) fn a_machine_gets_no_stale_value(site: &mut Site) -> Result<()> {
    site.dev.api.put_beside_a_rival("disks/half", json!({ "key": "current" }))?;
    let tpm = site.approved("half", "--path=disks/half")?;
    site.dev.kill_agent(1)?;
    // An operator that has seen both copies knows that the value is current.
    site.operator = None;
    site.serve()?;
    let line =
        format!("fetch --tpm={} --path=disks/half --key=key --output=half.key", tpm.address());
    let mut client = site.spawn("half", &format!("{line} --timeout=120"))?;
    eventually("it is put off", || {
        client.check_running()?;
        let is_put_off = |it: &Value| it["machine"] == "half" && it["outcome"] == "unavailable";
        site.audit().into_iter().find(is_put_off).context("not yet")
    })?;
    ensure!(!site.file("half.key").exists());
    site.dev.revive_agent(1, &[])?;
    ensure!(client.wait()?.success(), "{}", client.log());
    ensure!(fs::read_to_string(site.file("half.key"))? == "current");
    Ok(())
}
