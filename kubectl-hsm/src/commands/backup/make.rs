//! Reading every secret into a backup.

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use hsm_backup::{Backup, Key};
use hsm_core::SecretPath;

use super::{destination::Destination, note_gaps, require_listing_all};
use crate::{
    api::{Api, is_any_refusal, is_refusal},
    commands::restore::mark,
    output::progress,
};

/// The refusals of a read that mean that the devices can't prove what they hold.
const UNPROVEN: [&str; 5] =
    ["unreadable", "no_quorum", "no_room", "outcome_unknown", "unavailable"];

const RESTORING: &str = "a restore is under way, and a backup of half a store would pass for a whole one; run that restore to its end, or give it up with `kubectl hsm restore --finish`";

/// What to do about secrets that are stale or can't be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Gaps {
    Refuse,
    Mark,
}

pub(super) async fn run(
    api: &mut Api,
    key: &Key,
    destination: &Destination,
    gaps: Gaps,
) -> Result<()> {
    require_listing_all(api).await?;
    ensure!(mark::current(api).await?.is_none(), RESTORING);
    let backup = read_all(api, gaps).await.map_err(|error| advised(error, gaps))?;
    // A restore that began meanwhile has written paths that were not listed.
    ensure!(mark::current(api).await?.is_none(), RESTORING);
    note_gaps(&backup);
    if backup.secrets.is_empty() {
        let cause =
            if backup.is_whole() { "there are no secrets" } else { "no secret can be read" };
        bail!("{cause}, so no backup is made");
    }
    destination.save(&backup, &backup.encrypt(key)?)?;
    match (backup.stale.len(), backup.missing.len(), &backup.incomplete) {
        (0, 0, None) => Ok(()),
        (0, 0, Some(cause)) => bail!("the backup is not whole: {cause}"),
        (stale, missing, _) => bail!(
            "the backup is not whole: {stale} secrets are stale and {missing} are missing; keep your earlier backups, and see `kubectl hsm doctor`"
        ),
    }
}

fn advised(error: Error, gaps: Gaps) -> Error {
    if is_refusal(&error, "restoring") {
        anyhow!(RESTORING)
    } else if gaps == Gaps::Refuse && is_any_refusal(&error, &UNPROVEN) {
        anyhow!("no backup is made: {error:#}. With --partial, all that can be had is backed up")
    } else {
        error
    }
}

async fn read_all(api: &mut Api, gaps: Gaps) -> Result<Backup> {
    let is_gap = |error: &Error| gaps == Gaps::Mark && is_any_refusal(error, &UNPROVEN);
    let mut backup = Backup::default();
    let listing = match api.list("stale=false").await {
        Err(cause) if is_gap(&cause) => {
            let listing = api.list("stale=true").await?;
            backup.incomplete = listing.stale.then(|| cause.to_string());
            listing
        }
        listing => listing?,
    };
    backup.incomplete = backup.incomplete.or(listing.omission);
    let query = if gaps == Gaps::Mark { "?stale=true" } else { "?stale=false" };
    for name in progress("Reading", listing.names.len()).wrap_iter(listing.names.iter()) {
        let path = SecretPath::from_stored(name)?;
        match api.fetch_quietly(name, query).await {
            Ok(stored) => {
                backup.stale.extend(stored.stale.then(|| path.clone()));
                backup.secrets.insert(path, stored.content);
            }
            // It was deleted after the list was made.
            Err(error) if is_refusal(&error, "secret_not_found") => {}
            Err(error) if is_gap(&error) => drop(backup.missing.insert(path)),
            Err(error) => return Err(error).with_context(|| format!("{path} can't be read")),
        }
    }
    Ok(backup)
}
