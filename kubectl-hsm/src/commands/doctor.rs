//! Saying what is wrong, and what mends it.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::migrate::hsm_secrets;
use crate::{
    api::Api,
    cli::Globals,
    output::{items, say, word},
};

pub(super) async fn run(globals: &Globals) -> Result<()> {
    let api = &mut Api::connect(globals).await.context("the operator can't be found")?;
    api.get("/health").await.context("the operator can't be reached")?;
    let me = api.get("/auth/whoami").await.context("logging in fails")?;
    say!("ok       the operator answers, and knows you as {}", word(&me["name"]));
    ensure!(
        !items(&me["rights"]).is_empty(),
        "you have no rights; an admin grants them with `kubectl create clusterrolebinding NAME --clusterrole=hsm-secrets-reader --user={}`",
        word(&me["name"])
    );

    let report = api.get("/hsm/devices").await?;
    let mut problems: Vec<_> = items(&report["advice"]).iter().map(word).collect();
    problems.extend(items(&report["devices"]).iter().flat_map(examine));
    match hsm_secrets(globals).await {
        Ok(resources) => problems.extend(
            resources.iter().filter(|it| it["status"]["syncStatus"] != "InSync").map(|it| {
                let cause = it["status"]["lastError"].as_str().unwrap_or(
                    "no operator handles it; check its parentRef, and that its namespace is synced",
                );
                format!(
                    "HSMSecret {}/{}: {cause}",
                    word(&it["metadata"]["namespace"]),
                    word(&it["metadata"]["name"])
                )
            }),
        ),
        Err(error) => say!("skipped  HSMSecrets: {error}"),
    }
    problems.extend(super::doctor_backups::examine(globals, api).await?);
    for problem in &problems {
        say!("problem  {problem}");
    }
    ensure!(problems.is_empty(), "problems found: {}", problems.len());
    say!("ok       all {} devices are in step", items(&report["devices"]).len());
    Ok(())
}

fn examine(device: &Value) -> Vec<String> {
    let (name, mut problems) = (word(&device["name"]), Vec::new());
    if device["present"] == false && matches!(device["standing"].as_str(), Some("lost" | "removed"))
    {
        problems.push(format!("device {name} has left the set; unplug it, or drop its --agent"));
    } else if let Some(error) = device["error"].as_str() {
        problems.push(format!("device {name}: {error}; check the stick and its agent's log"));
    } else if let Some(lag @ 1..) = device["lag"].as_u64() {
        problems.push(format!(
            "device {name} is {lag} records behind; it catches up by itself, given a quorum and the room"
        ));
    }
    // The operator's own advice covers a doubt that can be lifted.
    if device["standing"] == "member" && device["unreadable"] != 0 && device["inDoubt"] != true {
        problems.push(format!("device {name} holds records that it can't read; replace it, with `kubectl hsm device add` and `device remove {name}`"));
    }
    let room = |field| device["capacity"][field].as_u64();
    if let Some((free, total)) =
        room("freeObjects").zip(room("objects")).filter(|(free, total)| free * 10 <= *total)
    {
        problems.push(format!("device {name} has only {free} of {total} objects free; make room with `kubectl hsm delete`"));
    }
    problems
}
