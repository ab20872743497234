//! Saying what is wrong, and what mends it.

use anyhow::{Context, Result, ensure};
use hsm_client::wire::{Device, Renewal, Report, Standing};

use super::{devices::room_in_words, doctor_cluster, retention};
use crate::{api::Api, cli::Globals, output::say};

/// From here on, there is time to order a stick and add it.
const WORN_PERCENT: u64 = 80;

/// Advice that may lose a secret is printed after all else.
const LAST_RESORTS: [&str; 2] = ["device remove --lost", "device accept-loss"];

/// So many paths are named in one line.
const NAMED_PATHS: usize = 5;

pub(super) async fn run(globals: &Globals) -> Result<()> {
    // What the installation lacks is the cause of much else, also of an operator that can't be used.
    let installation = doctor_cluster::installation(globals).await?;
    for problem in &installation {
        say!("problem  {problem}");
    }
    let api = &Api::connect(globals).await.context("the operator can't be found")?;
    api.health().await.context("the operator can't be reached")?;
    let me = api.whoami().await.context("logging in fails")?;
    say!("ok       the operator answers, and knows you as {}", me.name);
    ensure!(
        !me.rights.is_empty(),
        "you have no rights; run `kubectl hsm setup`, or have an admin grant them with `kubectl create clusterrolebinding NAME --clusterrole=hsm-secrets-reader --user={}`",
        me.name
    );

    let report = api.report().await?;
    let health = report.health.clone().unwrap_or_default();
    if matches!(&*health.state, "Healthy" | "AtRisk" | "Unformed") && report.writable {
        say!(
            "{}{}",
            if health.missing.is_empty() { "ok       " } else { "note     " },
            health.summary
        );
    }
    let (last_resorts, mut problems): (Vec<_>, Vec<_>) = report
        .advice
        .iter()
        .cloned()
        .partition(|it| LAST_RESORTS.iter().any(|words| it.contains(words)));
    // The advice begins with those that are missing.
    let others = report.devices.iter().filter(|it| !health.missing.contains_key(&it.name));
    problems.extend(others.flat_map(examine));
    for note in report
        .devices
        .iter()
        .flat_map(notes)
        .chain(off_the_sticks(&report))
        .chain(retention::notes(&report))
    {
        say!("note     {note}");
    }
    let rooms = report.devices.iter().filter(|it| it.standing == Standing::Member);
    if let Some(least) = rooms.flat_map(|it| &it.capacity).min_by_key(|it| it.small_secrets) {
        say!("note     the sticks have room for {}", room_in_words(least));
    }
    problems.extend(doctor_cluster::resources(globals).await?);
    problems.extend(super::doctor_backups::examine(globals, api).await?);
    for problem in problems.iter().chain(&last_resorts) {
        say!("problem  {problem}");
    }
    let count = installation.len() + problems.len() + last_resorts.len();
    ensure!(count == 0, "problems found: {count}");
    say!("ok       all {} devices are in step", report.devices.len());
    Ok(())
}

fn examine(device: &Device) -> Vec<String> {
    let (name, mut problems) = (&device.name, Vec::new());
    if !device.present && matches!(device.standing, Standing::Lost | Standing::Removed) {
        problems.push(format!("device {name} has left the set; unplug it, or take it out of its HSMDevice or the --agent flags"));
    } else if let Some(error) = &device.error {
        problems.push(format!("device {name}: {error}"));
    } else if let Some(lag @ 1..) = device.lag.map(|lag| lag.saturating_sub(device.in_flight)) {
        problems.push(format!(
            "device {name} is {lag} records behind; it catches up by itself, given a quorum and the room"
        ));
    }
    // The operator's own advice covers a doubt that can be lifted.
    if device.standing == Standing::Member && device.unreadable != Some(0) && !device.in_doubt {
        problems.push(format!("device {name} holds records that it can't read; replace it, with `kubectl hsm device add` and `device remove {name}`"));
    }
    if let Some(room) = device.capacity.as_ref().filter(|it| it.free_objects * 10 <= it.objects) {
        let (free, total) = (room.free_objects, room.objects);
        problems.push(format!("device {name} has only {free} of {total} objects free; make room with `kubectl hsm delete`, or see `kubectl hsm annex --help`"));
    }
    if let Some(percent @ WORN_PERCENT..) = device.wear.as_ref().map(|wear| wear.percent()) {
        problems.push(format!("device {name} has had {percent}% of the writes that its flash is rated for; replace it, with `kubectl hsm device add` and `device remove {name}`"));
    }
    problems
}

fn off_the_sticks(report: &Report) -> Option<String> {
    let mut named: Vec<_> =
        report.in_annex.iter().take(NAMED_PATHS).map(|it| it.as_str()).collect();
    named.extend(
        (report.in_annex.len() > NAMED_PATHS).then_some("and more: `kubectl hsm annex list`"),
    );
    let (count, named) = (report.in_annex.len(), named.join(", "));
    (count > 0).then(|| {
        format!("{count} of the secrets are not on the sticks, and need a node's disk or a backup too: {named}")
    })
}

fn renewal_of(device: &Device) -> Option<String> {
    let name = &device.name;
    Some(match device.renewal {
        Renewal::Running => format!(
            "device {name} is being renewed; don't move it to another machine until that has ended"
        ),
        Renewal::Due => format!(
            "device {name} is due for renewal. In a set of several that waits until all members are in step, or until it fails a write"
        ),
        Renewal::Conversion if device.capacity.is_some() => format!(
            "device {name} has the first format, which holds a quarter as much. In a set of several it is converted at the first write after every agent is upgraded; in a set of one: `kubectl hsm device renew {name}`"
        ),
        _ => return None,
    })
}

/// What is worth knowing, and no fault yet.
fn notes(device: &Device) -> Vec<String> {
    let (name, Some(token)) = (&device.name, &device.token) else { return Vec::new() };
    let incomplete = (device.incomplete > 0).then(|| {
        format!("device {name} lacks the history of {} secrets, which was on its node's disk; a member that has it gives it back; otherwise it begins anew with their next writes", device.incomplete)
    });
    let suspect = token.suspect.then(|| {
        format!("device {name} lost power in mid-write, so its writes are verified more slowly for a while; replace it if any fails")
    });
    let slow = token.restarts_to_verify.then(|| {
        format!("device {name} is behind OpenSC 0.24 or later, where a write to a full stick can take a minute; use 0.23, as the image does")
    });
    suspect.into_iter().chain(slow).chain(incomplete).chain(renewal_of(device)).collect()
}

#[cfg(test)]
mod tests {
    use hsm_client::wire::{Token, Wear};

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

    #[test]
    fn a_stick_is_a_problem_from_four_fifths_of_its_rated_writes() {
        let mut device = Device::default();
        for (writes, problems) in [(19_999, 0), (20_000, 1)] {
            let wear = device.wear.insert(Wear::default());
            (wear.writes, wear.rated_writes) = (writes, 25_000);
            assert_eq!(examine(&device).len(), problems);
        }
        assert!(examine(&device)[0].contains("80% of the writes"));
    }
}
