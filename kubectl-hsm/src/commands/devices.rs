//! Looking after the devices.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    api::{Api, Guard, escaped, is_refusal},
    cli::{Consent, Format},
    output::{items, note, progress, say, structured, table, word},
};

/// The Go plugin's two shapes: which devices answer, and what each is.
fn shapes(report: &Value, infos: &Value) -> (Value, Value) {
    let (mut present, mut described) = (json!({}), json!({}));
    for device in items(&report["devices"]) {
        let name = word(&device["name"]);
        let (info, text) = (&infos["deviceInfos"][&name], |value: &Value| {
            value.as_str().unwrap_or_default().to_owned()
        });
        present[&name] = device["present"].clone();
        described[&name] = json!({
            "manufacturer": text(&info["Manufacturer"]),
            "model": text(&info["Model"]),
            "serialNumber": text(&info["SerialNumber"]),
            "slotId": info["SlotId"].as_u64().unwrap_or(0),
            "tokenPresent": device["present"],
        });
    }
    (json!({ "devices": present, "totalDevices": items(&report["devices"]).len() }), described)
}

async fn survey(api: &mut Api) -> Result<(Value, Value, Value)> {
    let report = api.get("/hsm/devices").await?;
    let infos = match api.get("/hsm/info").await {
        Err(error) if is_refusal(&error, "no_agents") => Value::Null,
        infos => infos?,
    };
    let (status, described) = shapes(&report, &infos);
    Ok((report, status, described))
}

pub(super) async fn list(api: &mut Api, detailed: bool, format: Option<Format>) -> Result<()> {
    let (report, mut status, described) = survey(api).await?;
    status["deviceInfos"] = described;
    if structured(format, &status)? {
        Ok(())
    } else {
        show(&report, &status["deviceInfos"], detailed)
    }
}

fn show(report: &Value, described: &Value, detailed: bool) -> Result<()> {
    let head =
        ["NAME", "STATUS", "MANUFACTURER", "MODEL", "SERIAL", "STANDING", "LAG", "FREE", "ID"];
    let (devices, columns) = (items(&report["devices"]), if detailed { head.len() } else { 5 });
    let row = |device: &Value| {
        let (info, status) = (
            &described[word(&device["name"])],
            json!(if device["present"] == true { "Connected" } else { "Disconnected" }),
        );
        let first = [
            &device["name"],
            &status,
            &info["manufacturer"],
            &info["model"],
            &info["serialNumber"],
        ];
        let more = [
            &device["standing"],
            &device["lag"],
            &device["capacity"]["freeObjects"],
            &device["id"],
        ];
        first.into_iter().chain(more).take(columns).map(word).collect()
    };
    table(&head[..columns], devices.iter().map(row))?;
    say!("");
    say!(
        "Summary: {}/{} devices connected",
        devices.iter().filter(|it| it["present"] == true).count(),
        devices.len()
    );
    Ok(())
}

pub(super) async fn health(api: &mut Api, format: Option<Format>) -> Result<()> {
    let (health, (report, status, described)) = (api.get("/health").await?, survey(api).await?);
    if structured(
        format,
        &json!({ "health": health, "deviceStatus": status, "deviceInfo": { "deviceInfos": described } }),
    )? {
        return Ok(());
    }
    show_health(&health)?;
    say!("");
    show(&report, &described, false)
}

pub(super) fn show_health(health: &Value) -> Result<()> {
    for (title, field) in [
        ("Status:", "status"),
        ("HSM Connected:", "hsm_connected"),
        ("Replication:", "replication_enabled"),
        ("Active Nodes:", "active_nodes"),
    ] {
        say!("{title:15}{}", word(&health[field]));
    }
    Ok(())
}

pub(super) async fn sync(api: &mut Api, force: bool, format: Option<Format>) -> Result<()> {
    let answer =
        api.call("POST", "/hsm/mirror/sync", Guard::None, json!({ "force": force })).await?;
    if !structured(format, &answer)? {
        say!("{}.", word(&answer["message"]));
    }
    Ok(())
}

fn is(report: &Value, name: &str, field: &str, value: impl Into<Value>) -> bool {
    items(&report["devices"])
        .iter()
        .find(|it| it["name"] == name)
        .is_some_and(|it| it[field] == value.into())
}

pub(super) async fn add(api: &mut Api, name: &str, consent: Consent) -> Result<()> {
    let report = api.get("/hsm/devices").await?;
    // A member that is on its way out can be taken back, if the change is stuck.
    if is(&report, name, "standing", "member") && report["set"]["changing"] != true {
        say!("Device {name} is a member already.");
        return Ok(());
    }
    say!("Device {name} would get a copy of every secret, and lose any other that it holds.");
    if items(&report["set"]["members"]).len() == 1 && report["set"]["policy"] == "majority" {
        say!("The set would then have two members, and need both for every write. Go on to three.");
    }
    if consent.given("Add it?")? {
        change(api, "POST", &escaped(name)).await?;
        say!("Device {name} added successfully.");
    }
    Ok(())
}

pub(super) async fn remove(api: &mut Api, name: &str, lost: bool, consent: Consent) -> Result<()> {
    let report = api.get("/hsm/devices").await?;
    ensure!(
        !(lost && is(&report, name, "present", true)),
        "device {name} answers, so it is not lost; leave out --lost"
    );
    let has_quorum = report["readable"] == true
        && (report["writable"] == true || report["set"]["restoring"].is_string());
    match (lost, has_quorum) {
        (false, _) => say!(
            "Device {name} would leave the set. It keeps the secrets that it holds until you erase it."
        ),
        (true, true) => {
            say!("Device {name} would be given up, and never be taken back until it is erased.")
        }
        (true, false) => say!(
            "Device {name} would be given up with no quorum: writes that no survivor holds would be LOST."
        ),
    }
    if consent.given("Remove it?")? {
        change(api, "DELETE", &format!("{}?lost={lost}", escaped(name))).await?;
        say!("Device {name} removed successfully.");
    }
    Ok(())
}

pub(super) async fn accept_loss(api: &mut Api, consent: Consent) -> Result<()> {
    let in_doubt = |report: &Value| {
        let devices = items(&report["devices"]).iter().filter(|it| it["inDoubt"] == true);
        let members = devices.filter(|it| it["present"] == true && it["standing"] == "member");
        members.map(|it| word(&it["name"])).collect::<Vec<_>>().join(", ")
    };
    let devices = in_doubt(&api.get("/hsm/devices").await?);
    if devices.is_empty() {
        say!("No member is in doubt, so there is no loss to accept.");
        return Ok(());
    }
    say!("These devices may have lost secrets: {devices}.");
    say!("Each path would get the newest copy that is left, which may be an earlier value.");
    say!(
        "A path with no copy would be ABSENT. Its Secret stays, until you agree for its resource."
    );
    say!("If you have a backup, `kubectl hsm restore` first brings such secrets back.");
    if consent.given("Accept the loss?")? {
        let left = in_doubt(&api.call("POST", "/hsm/accept-loss", Guard::None, Value::Null).await?);
        ensure!(left.is_empty(), "not done yet for {left}; see `kubectl hsm doctor`");
        say!("The loss is accepted.");
    }
    Ok(())
}

/// Asks for a change of members, and follows it for as long as it moves.
async fn change(api: &mut Api, method: &str, target: &str) -> Result<()> {
    const EXPLAINED_SECONDS: u32 = 3;
    const STALLED_SECONDS: u32 = 120;
    let mut report =
        api.call(method, &format!("/hsm/devices/{target}"), Guard::None, Value::Null).await?;
    let lag = |report: &Value| {
        items(&report["devices"]).iter().filter_map(|it| it["lag"].as_u64()).sum::<u64>()
    };
    let (total, mut least, mut stalled) = (lag(&report), u64::MAX, 0);
    let bar = progress("Copying", total as usize);
    while report["set"]["changing"] == true {
        stalled = if lag(&report) < least { 0 } else { stalled + 1 };
        least = least.min(lag(&report));
        if stalled == EXPLAINED_SECONDS {
            note("the change is recorded, and waits; you can leave with Ctrl-C");
            items(&report["advice"]).iter().for_each(|advice| note(&word(advice)));
        }
        ensure!(
            stalled < STALLED_SECONDS,
            "the change is recorded, but does not move; see `kubectl hsm doctor`"
        );
        bar.set_position(total.saturating_sub(least));
        tokio::time::sleep(Duration::from_secs(1)).await;
        report = api.get("/hsm/devices").await?;
    }
    Ok(())
}
