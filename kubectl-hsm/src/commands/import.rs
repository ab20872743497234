//! Creating many secrets from one file.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use hsm_client::{Condition, Stored};
use hsm_core::{Secret, SecretPath, Versioned};
use hsm_input::{Bulk, parse_bulk};

use super::{difference, retention, room, uses::Users};
use crate::{
    api::Api,
    cli::{Consent, Globals},
    input::{self, advised},
    output::{note, progress, say},
};

const FILE_LIMIT: u64 = 256 << 20;

/// A write that the user has seen in a preview.
struct Planned {
    path: SecretPath,
    secret: Secret,
    replaces: Option<Stored>,
}

impl Planned {
    fn size(&self) -> (SecretPath, u64) {
        // The largest version and time stand in for those that it will get.
        let content = Versioned::imported(self.secret.clone(), u32::MAX.into(), 1 << 42);
        (self.path.clone(), room::encoded_length(&self.path, content))
    }
}

pub(super) async fn run(
    globals: &Globals,
    file: &Path,
    prefix: &str,
    overwrite: bool,
    consent: Consent,
) -> Result<()> {
    let Bulk { secrets, notes, .. } = parse_bulk(&input::read(file, FILE_LIMIT)?, prefix)
        .map_err(advised)
        .with_context(|| format!("{file:?}"))?;
    notes.iter().for_each(|text| note(text));
    let api = &Api::connect(globals).await?;
    let (mut plan, total) = (Vec::new(), secrets.len());
    for (path, secret) in progress("Comparing", total).wrap_iter(secrets.into_iter()) {
        let replaces = api.get(&path).await?;
        if !replaces.as_ref().is_some_and(|it| it.secret.iter().eq(secret.iter())) {
            plan.push(Planned { path, secret, replaces });
        }
    }
    preview(api, &plan).await?;
    let replaced = plan.iter().filter(|it| it.replaces.is_some()).count();
    ensure!(
        replaced == 0 || overwrite,
        "{replaced} secrets (marked ~) exist and differ, so nothing was written; give --overwrite, or a --prefix"
    );
    let report = api.report().await.unwrap_or_default();
    let keeps_history = report.set.is_some_and(|set| set.history > 0);
    if replaced > 0 && !keeps_history {
        say!("The set keeps no history, so what is replaced would be GONE.");
    }
    if report.devices.iter().any(|it| it.capacity.is_some()) {
        room::check(api, &Vec::from_iter(plan.iter().map(Planned::size))).await?;
    }
    // Only adding is not destructive, so it needs no asking.
    let consent = Consent { yes: consent.yes || replaced == 0, ..consent };
    if consent.given(&format!("Replace {replaced} secrets?"))? {
        say!(
            "Imported {} secrets; {} were there already.",
            carry_out(api, &plan).await?,
            total - plan.len()
        );
        let replaced = plan
            .iter()
            .filter_map(|it| Some(format!("{}={}", it.path, it.replaces.as_ref()?.version)));
        let replaced = Vec::from_iter(replaced).join(" ");
        if !replaced.is_empty() && keeps_history {
            note(&format!("to bring back what was replaced: kubectl hsm rollback {replaced}"));
        }
    }
    Ok(())
}

async fn preview(api: &Api, plan: &[Planned]) -> Result<()> {
    for Planned { path, secret, replaces } in plan {
        say!("{} {path}", if replaces.is_some() { '~' } else { '+' });
        if let Some(stored) = replaces {
            for line in difference::of_a_replacement(Some(&stored.secret), secret) {
                say!("    {line}");
            }
            retention::warn_if_too_large(Some(&stored.secret), secret)?;
            Users::of(api, path).await.show_on_change()?;
        }
    }
    Ok(())
}

/// Each write goes ahead only if the path is still as the preview showed it.
async fn carry_out(api: &Api, plan: &[Planned]) -> Result<usize> {
    for (done, Planned { path, secret, replaces }) in
        progress("Writing", plan.len()).wrap_iter(plan.iter()).enumerate()
    {
        let written = api.put(path, secret, Condition::unchanged(replaces.as_ref())).await;
        let written = written.with_context(|| format!("{done} of {} secrets are written, and running this again goes on; it stopped at {path}", plan.len()))?;
        written.warnings.iter().for_each(|warning| note(&format!("{path}: {warning}")));
    }
    Ok(plan.len())
}
