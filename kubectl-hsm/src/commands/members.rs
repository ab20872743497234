//! Changing the members of the set.

use std::time::Duration;

use anyhow::{Result, ensure};
use hsm_client::wire::{Policy, Renewal, Report, Standing};

use crate::{
    api::Api,
    cli::Consent,
    output::{note, progress, say},
};

pub(super) async fn add(api: &Api, name: &str, consent: Consent) -> Result<()> {
    let report = api.report().await?;
    let is_a_member = report.device(name).is_some_and(|it| it.standing == Standing::Member);
    // A member that is on its way out can be taken back, if the change is stuck.
    if is_a_member && !report.is_changing() {
        say!("Device {name} is a member already.");
        return Ok(());
    }
    say!("Device {name} would get a copy of every secret, and lose any other that it holds.");
    if report.set.is_some_and(|set| set.members.len() == 1 && set.policy == Policy::Majority) {
        say!("The set would then have two members, and need both for every write. Go on to three.");
    }
    if consent.given("Add it?")? {
        follow(api, api.add_device(name).await?).await?;
        say!("Device {name} added successfully.");
    }
    Ok(())
}

pub(super) async fn remove(api: &Api, name: &str, lost: bool, consent: Consent) -> Result<()> {
    let report = api.report().await?;
    ensure!(
        !(lost && report.device(name).is_some_and(|it| it.present)),
        "device {name} answers, so it is not lost; leave out --lost"
    );
    let has_quorum = report.readable && (report.writable || report.restoring().is_some());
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
        let report = match lost {
            true => api.give_up_devices(&Vec::from_iter(name.split(','))).await?,
            false => api.remove_device(name).await?,
        };
        follow(api, report).await?;
        say!("Device {name} removed successfully.");
    }
    Ok(())
}

pub(super) async fn accept_loss(api: &Api, consent: Consent) -> Result<()> {
    let in_doubt = |report: Report| {
        let devices = report.devices.into_iter().filter(|it| it.in_doubt && it.present);
        let members = devices.filter(|it| it.standing == Standing::Member);
        members.map(|it| it.name).collect::<Vec<_>>().join(", ")
    };
    let devices = in_doubt(api.report().await?);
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
        let left = in_doubt(api.accept_loss().await?);
        ensure!(left.is_empty(), "not done yet for {left}; see `kubectl hsm doctor`");
        say!("The loss is accepted.");
    }
    Ok(())
}

pub(super) async fn renew(api: &Api, name: &str, consent: Consent) -> Result<()> {
    say!("Device {name} would be emptied and written anew, which can take a few minutes.");
    say!("Meanwhile its secrets are only on its node's disk, so don't move it to another machine.");
    let report = api.report().await?;
    if report.set.as_ref().is_some_and(|set| set.members.len() == 1) {
        say!("It is the set's only device, so make a backup first.");
    }
    let others = report.devices.iter().filter(|it| it.name != name && it.present);
    let others = others.filter(|it| it.standing == Standing::Member).count();
    if report.set.as_ref().is_some_and(|set| others < set.write_quorum) {
        say!("Writes would wait until the end.");
    }
    if report.device(name).is_some_and(|it| it.renewal == Renewal::Conversion) {
        say!("It would get format 2, so its agent could NOT be rolled back to the first release.");
    }
    if consent.given("Renew it?")? {
        api.renew_device(name).await?;
        say!("Device {name} is renewed.");
    }
    Ok(())
}

/// Follows a change of members for as long as it moves.
async fn follow(api: &Api, mut report: Report) -> Result<()> {
    const EXPLAINED_SECONDS: u32 = 3;
    const STALLED_SECONDS: u32 = 120;
    let lag = |report: &Report| report.devices.iter().filter_map(|it| it.lag).sum::<usize>();
    let (total, mut least, mut stalled) = (lag(&report), usize::MAX, 0);
    let bar = progress("Copying", total);
    while report.is_changing() {
        stalled = if lag(&report) < least { 0 } else { stalled + 1 };
        least = least.min(lag(&report));
        if stalled == EXPLAINED_SECONDS {
            note("the change is recorded, and waits; you can leave with Ctrl-C");
            report.advice.iter().for_each(|advice| note(advice));
        }
        ensure!(
            stalled < STALLED_SECONDS,
            "the change is recorded, but does not move; see `kubectl hsm doctor`"
        );
        bar.set_position(total.saturating_sub(least) as u64);
        tokio::time::sleep(Duration::from_secs(1)).await;
        report = api.report().await?;
    }
    Ok(())
}
