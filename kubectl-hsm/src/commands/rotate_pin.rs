//! Changing the PIN.

use anyhow::{Result, ensure};
use serde_json::json;
use zeroize::Zeroizing;

use crate::{
    api::{Api, Guard},
    cli::Consent,
    output::{items, note, say, word},
    prompt,
};

pub(super) async fn run(
    api: &mut Api,
    old: Option<String>,
    new: Option<String>,
    consent: Consent,
) -> Result<()> {
    let old = old.map_or_else(|| prompt::hidden("Current PIN: "), |pin| Ok(Zeroizing::new(pin)))?;
    let new = new.map_or_else(|| prompt::hidden_twice("New PIN"), |pin| Ok(Zeroizing::new(pin)))?;
    ensure!(old != new, "the new PIN is the old one; choose another");
    say!(
        "Of {} devices, each member and each spare in reach would get the new PIN.",
        api.get("/hsm/status").await?["totalDevices"]
    );
    if !consent.given("Change it?")? {
        return Ok(());
    }
    let answer = api
        .call("POST", "/hsm/change-pin", Guard::None, json!({ "old_pin": *old, "new_pin": *new }))
        .await?;
    for line in [&answer["errors"], &answer["warnings"]].into_iter().flat_map(items) {
        note(&word(line));
    }
    ensure!(
        answer["success_count"] == answer["total_count"],
        "only {} of {} devices have the new PIN. {}",
        answer["success_count"],
        answer["total_count"],
        word(&answer["message"])
    );
    say!("{}.", word(&answer["message"]));
    Ok(())
}
