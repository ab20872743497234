//! Choosing the values that the sticks leave to their nodes' disks.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use hsm_client::{
    Error,
    wire::{Code, Report, Settings},
};
use hsm_core::access::PathPattern;
use serde_json::json;

use crate::{
    api::Api,
    cli::{Consent, Format},
    output::{note, progress, say, structured},
};

pub(super) const WARNING: &str = "They then travel only with a stick AND its node's disk, or in a backup. The sticks alone don't give them back.";

#[derive(Subcommand)]
pub(crate) enum Annex {
    /// Show the patterns, and the secrets whose values are not on the sticks
    List,
    /// Move the values of these paths off the sticks, now and whenever they are written
    Allow {
        /// A path, in which * stands for one segment and a final ** for all the rest
        #[arg(required = true, value_name = "PATTERN", value_parser = pattern)]
        patterns: Vec<PathPattern>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Take patterns back, and move their values onto the sticks again
    Deny {
        #[arg(required = true, value_name = "PATTERN", value_parser = pattern)]
        patterns: Vec<PathPattern>,
    },
}

pub(super) async fn run(api: &Api, command: Annex, format: Option<Format>) -> Result<()> {
    let report = api.report().await?;
    let before: BTreeSet<_> = report.set.iter().flat_map(|set| set.annex.clone()).collect();
    let mut allowed = before.clone();
    match command {
        Annex::List => return list(&allowed, &report, format),
        Annex::Allow { patterns, consent } => {
            let patterns: Vec<_> = patterns.iter().map(PathPattern::to_string).collect();
            say!("The values of {} would leave the sticks. {WARNING}", patterns.join(", "));
            if !consent.given("Allow it?")? {
                return Ok(());
            }
            allowed.extend(patterns);
        }
        Annex::Deny { patterns } => {
            // After a run that was cut short, the pattern is gone and its values are still to move.
            let is_stranded =
                |it: &PathPattern| report.in_annex.iter().any(|path| it.matches(path));
            for pattern in &patterns {
                ensure!(
                    allowed.remove(&pattern.to_string()) || is_stranded(pattern),
                    "{pattern} is not one of the set's patterns; see `kubectl hsm annex list`"
                );
            }
        }
    }
    configure(api, allowed).await?;
    match relocate(api).await {
        Err(error) if error.is(Code::NoRoom) => {
            configure(api, before).await?;
            relocate(api).await?;
            bail!("the values don't fit the sticks, so the patterns stay as they were: {error}")
        }
        moved => moved
            .context("the patterns are changed, but not every value has moved; run this again")?,
    }
    say!("Secrets that are not on the sticks: {}.", api.report().await?.in_annex.len());
    Ok(())
}

pub(super) fn pattern(text: &str) -> Result<PathPattern, String> {
    text.parse().map_err(|error| format!("{error}. A * must be a whole segment, and ** the last"))
}

async fn configure(api: &Api, patterns: BTreeSet<String>) -> Result<Report, Error> {
    let mut settings = Settings::default();
    settings.annex = Some(patterns.into_iter().collect());
    api.configure(&settings).await
}

async fn relocate(api: &Api) -> Result<(), Error> {
    let total = api.relocate().await?.remaining;
    let (bar, mut remaining) = (progress("Moving", total), total);
    while remaining > 0 {
        remaining = api.relocate().await?.remaining;
        bar.set_position(total.saturating_sub(remaining) as u64);
    }
    Ok(())
}

fn list(patterns: &BTreeSet<String>, report: &Report, format: Option<Format>) -> Result<()> {
    if report.devices.iter().any(|device| device.in_doubt) {
        note("a value that every annex has lost is not listed; see `kubectl hsm doctor`");
    }
    let secrets: Vec<_> = report.in_annex.iter().map(|path| path.as_str()).collect();
    if structured(format, &json!({ "patterns": patterns, "secrets": secrets }))? {
        return Ok(());
    }
    for pattern in patterns {
        say!("Allowed: {pattern}");
    }
    say!("Secrets that are not on the sticks: {}.", secrets.len());
    for path in secrets {
        say!("  {path}");
    }
    Ok(())
}
