//! The machines that may enrol. These commands ask Kubernetes, with the user's own rights.

mod plan;
mod records;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use self::records::Records;
use crate::{
    cli::{Consent, Format, Globals},
    cluster,
    output::{emit, items, note, say, structured, table, word},
};

#[derive(Subcommand)]
pub(crate) enum Machine {
    /// List the machines
    List,
    /// Let a machine enrol, or accept the way that it boots now
    Approve(Approve),
    /// Print a one-time code, for a machine with no TPM
    Code {
        #[arg(value_parser = object_name)]
        name: String,
        /// How long it lasts
        #[arg(long, value_name = "DURATION", default_value = "1h")]
        valid: SignedDuration,
    },
    /// Give a machine no more tokens or secrets
    Revoke {
        #[arg(value_parser = object_name)]
        name: String,
    },
}

#[derive(Args)]
pub(crate) struct Approve {
    #[arg(value_parser = object_name)]
    name: String,
    /// What `hsm-agent identify` prints on the machine. If it matches, nothing is asked
    #[arg(long, value_name = "sha256:HEX")]
    fingerprint: Option<String>,
    /// Add this HSMMeasurement, and not what the machine has shown; repeat it for more
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    measurement: Vec<String>,
    /// Which of the PCRs that it has shown must stay the same
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_values_t = hsm_core::overview::USUAL_PCRS, conflicts_with = "measurement", value_parser = clap::value_parser!(u8).range(..16))]
    pcrs: Vec<u8>,
    /// For a machine that is approved already: also accept how it has last booted
    #[arg(long, conflicts_with = "measurement")]
    shown: bool,
    /// Also let it fetch these secrets; repeat it for more
    #[arg(long, value_name = "PATTERN")]
    path: Vec<String>,
    /// Let it enrol once more, although its Node exists
    #[arg(long)]
    again: bool,
    /// Take back its revocation
    #[arg(long)]
    unrevoke: bool,
    #[command(flatten)]
    consent: Consent,
}

fn object_name(text: &str) -> Result<String, &'static str> {
    let valid = hsm_core::is_dns_name(text);
    valid.then(|| text.into()).ok_or("use lower-case letters, digits, '-' and '.'")
}

pub(super) async fn run(globals: &Globals, command: Machine) -> Result<()> {
    let client = cluster::connect(globals).await?;
    let machines = Records::new(&client, "HSMMachine");
    match command {
        Machine::List => list(machines.list().await?, globals.output),
        Machine::Approve(args) => {
            approve(&machines, &Records::new(&client, "HSMMeasurement"), args).await
        }
        Machine::Code { name, valid } => code(&machines, &name, valid).await,
        Machine::Revoke { name } => revoke(&machines, &name).await,
    }
}

fn words(list: &Value) -> String {
    let all: Vec<_> = items(list).iter().map(word).collect();
    if all.is_empty() { "-".into() } else { all.join(",") }
}

fn list(machines: Vec<Value>, format: Option<Format>) -> Result<()> {
    if structured(format, &json!({ "machines": machines }))? {
        return Ok(());
    }
    let row = |it: &Value| {
        vec![
            word(&it["metadata"]["name"]),
            plan::state(it).into(),
            plan::identity(it),
            words(&it["spec"]["measurements"]),
            word(&it["status"]["address"]),
        ]
    };
    table(&["NAME", "STATE", "IDENTITY", "MEASUREMENTS", "ADDRESS"], machines.iter().map(row))
}

async fn approve(machines: &Records, measurements: &Records, args: Approve) -> Result<()> {
    let (name, machine) = (&args.name, machines.get(&args.name).await?);
    let plan::Approval { spec, measurement } = plan::approval(&machine, &args)?;
    for named in &args.measurement {
        measurements.get(named).await?;
    }
    say!("Machine:      {name} ({})", plan::state(&machine));
    say!("Identity:     {}", plan::identity(&machine));
    say!("Address:      {}", word(&machine["status"]["address"]));
    say!("Paths:        {}", words(&spec["paths"]));
    say!("Measurements: {}", words(&spec["measurements"]));
    if let Some((named, pcrs)) = &measurement {
        say!("It has booted in a way that is not approved yet. That becomes {named}:");
        for (at, value) in pcrs {
            say!("  PCR {at}: {value}");
        }
        if pcrs.values().all(|value| value.bytes().all(|digit| digit == b'0')) {
            note("these PCRs are all zero, so they say nothing of how it has booted");
        }
    }
    let consent = Consent { yes: args.consent.yes || args.fingerprint.is_some(), ..args.consent };
    if !consent.given("Does `hsm-agent identify` on the machine print the same? Approve it?")? {
        return Ok(());
    }
    if let Some((named, pcrs)) = measurement {
        let held = measurements.get_or_create(&named, json!({ "pcrs": pcrs })).await?;
        ensure!(
            plan::values(&held["spec"]["pcrs"]) == pcrs,
            "the HSMMeasurement {named} holds other values than it was made with, so nothing was changed; mend or delete it"
        );
    }
    machines.patch(name, Some(&machine), spec).await?;
    say!("The machine {name} is approved.");
    Ok(())
}

async fn code(machines: &Records, name: &str, valid: SignedDuration) -> Result<()> {
    let expires = Timestamp::now().checked_add(valid).ok().filter(|_| valid.as_secs() > 0);
    let expires = expires.context("--valid must be a time to come, such as 30m or 24h")?;
    let (code, expires) = (plan::new_code(), format!("{expires:.0}"));
    let spec =
        json!({ "approved": true, "code": { "sha256": plan::sha256(&code), "expires": expires } });
    let machine = machines.get_or_create(name, spec.clone()).await?;
    if machine["spec"]["code"]["sha256"] != spec["code"]["sha256"] {
        plan::check_code_fits(name, &machine)?;
        machines.patch(name, Some(&machine), spec).await?;
    }
    emit(code.as_bytes())?;
    emit(b"\n")?;
    note(&format!("this code lets {name} join once, until {expires}. It can't be shown again"));
    Ok(())
}

async fn revoke(machines: &Records, name: &str) -> Result<()> {
    machines.patch(name, None, json!({ "revoked": true })).await?;
    say!("The machine {name} is revoked: it gets no more tokens or secrets.");
    say!(
        "If it has joined, it keeps its certificate until its Node is deleted and that certificate expires: run `kubectl delete node {name}`, and change the secrets that it has had."
    );
    Ok(())
}
