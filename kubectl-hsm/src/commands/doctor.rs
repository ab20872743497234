//! Saying what is wrong, and what mends it.

use anyhow::{Context, Result, ensure};
use hsm_client::wire::{Capacity, Device, Standing};
use hsm_resources::HSMSecret;
use kube::ResourceExt;

use super::migrate::hsm_secrets;
use crate::{api::Api, cli::Globals, output::say};

pub(super) async fn run(globals: &Globals) -> Result<()> {
    let api = &Api::connect(globals).await.context("the operator can't be found")?;
    api.health().await.context("the operator can't be reached")?;
    let me = api.whoami().await.context("logging in fails")?;
    say!("ok       the operator answers, and knows you as {}", me.name);
    ensure!(
        !me.rights.is_empty(),
        "you have no rights; an admin grants them with `kubectl create clusterrolebinding NAME --clusterrole=hsm-secrets-reader --user={}`",
        me.name
    );

    let report = api.report().await?;
    let mut problems = report.advice;
    problems.extend(report.devices.iter().flat_map(examine));
    for note in report.devices.iter().flat_map(notes) {
        say!("note     {note}");
    }
    match hsm_secrets(globals).await {
        Ok(resources) => problems.extend(resources.iter().filter_map(trouble_of)),
        Err(error) => say!("skipped  HSMSecrets: {error}"),
    }
    problems.extend(super::doctor_backups::examine(globals, api).await?);
    for problem in &problems {
        say!("problem  {problem}");
    }
    ensure!(problems.is_empty(), "problems found: {}", problems.len());
    say!("ok       all {} devices are in step", report.devices.len());
    Ok(())
}

fn trouble_of(resource: &HSMSecret) -> Option<String> {
    let status = resource.status.clone().unwrap_or_default();
    let unhandled = "no operator handles it; check its parentRef, and that its namespace is synced";
    let cause = status.last_error.as_deref().unwrap_or(unhandled);
    let (namespace, name) = (resource.namespace().unwrap_or_default(), resource.name_any());
    (status.sync_status.as_deref() != Some("InSync"))
        .then(|| format!("HSMSecret {namespace}/{name}: {cause}"))
}

fn examine(device: &Device) -> Vec<String> {
    let (name, mut problems) = (&device.name, Vec::new());
    if !device.present && matches!(device.standing, Standing::Lost | Standing::Removed) {
        problems.push(format!("device {name} has left the set; unplug it, or drop its --agent"));
    } else if let Some(error) = &device.error {
        problems.push(format!("device {name}: {error}; check the stick and its agent's log"));
    } else if let Some(lag @ 1..) = device.lag.map(|lag| lag.saturating_sub(device.in_flight)) {
        problems.push(format!(
            "device {name} is {lag} records behind; it catches up by itself, given a quorum and the room"
        ));
    }
    // The operator's own advice covers a doubt that can be lifted.
    if device.standing == Standing::Member && device.unreadable != Some(0) && !device.in_doubt {
        problems.push(format!("device {name} holds records that it can't read; replace it, with `kubectl hsm device add` and `device remove {name}`"));
    }
    if let Some(Capacity { free_objects: free, objects: total, .. }) = device.capacity
        && free * 10 <= total
    {
        problems.push(format!("device {name} has only {free} of {total} objects free; make room with `kubectl hsm delete`"));
    }
    problems
}

/// What is worth knowing, and no fault yet.
fn notes(device: &Device) -> Vec<String> {
    let (name, Some(token)) = (&device.name, &device.token) else { return Vec::new() };
    let suspect = token.suspect.then(|| {
        format!("device {name} lost power in mid-write, so its writes are verified more slowly for a while; replace it if any fails")
    });
    let slow = token.restarts_to_verify.then(|| {
        format!("device {name} is behind OpenSC 0.24 or later, where a write to a full stick can take a minute; use 0.23, as the image does")
    });
    suspect.into_iter().chain(slow).collect()
}

#[cfg(test)]
mod tests {
    use hsm_client::wire::Token;

    use super::*;

    #[test]
    fn a_write_on_its_way_is_no_problem_and_a_suspect_or_slow_stick_is_a_note() {
        let mut device = Device::default();
        (device.standing, device.present, device.unreadable) = (Standing::Member, true, Some(0));
        (device.lag, device.in_flight) = (Some(2), 2);
        let token = device.token.insert(Token::default());
        (token.suspect, token.restarts_to_verify) = (true, true);
        assert_eq!(examine(&device), [""; 0]);
        assert!(
            matches!(&notes(&device)[..], [cut, slow] if cut.contains("lost power") && slow.contains("0.23"))
        );
        device.lag = Some(3);
        assert!(examine(&device)[0].contains("1 records behind"));
    }
}
