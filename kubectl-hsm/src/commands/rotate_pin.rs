//! Changing the PIN.

use anyhow::{Result, ensure};
use hsm_client::{Pin, wire::PinChanged};

use crate::{
    api::Api,
    cli::Consent,
    output::{note, say},
    prompt,
};

pub(super) async fn run(
    api: &Api,
    old: Option<Pin>,
    new: Option<Pin>,
    consent: Consent,
) -> Result<()> {
    let old =
        old.map_or_else(|| prompt::hidden("Current PIN: ").map(|it| it.as_str().into()), Ok)?;
    let new =
        new.map_or_else(|| prompt::hidden_twice("New PIN").map(|it| it.as_str().into()), Ok)?;
    ensure!(old != new, "the new PIN is the old one; choose another");
    say!(
        "Of {} devices, each member and each spare in reach would get the new PIN.",
        api.presence().await?.total_devices
    );
    if !consent.given("Change it?")? {
        return Ok(());
    }
    let PinChanged { success_count, total_count, message, errors, warnings, .. } =
        api.change_pin(&old, &new).await?;
    errors.iter().chain(&warnings).for_each(|line| note(line));
    ensure!(
        success_count == total_count,
        "only {success_count} of {total_count} devices have the new PIN. {message}"
    );
    say!("{message}.");
    Ok(())
}
