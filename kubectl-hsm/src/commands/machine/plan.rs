//! What approving a machine, or giving it a code, would change.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use hsm_core::overview::{MOST_MEASUREMENTS, measurement_name};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::Approve;
use crate::output::{items, word};

pub(super) type Pcrs = BTreeMap<String, String>;

pub(super) struct Approval {
    /// A merge patch of the spec.
    pub(super) spec: Value,
    /// The measurement to make or reuse.
    pub(super) measurement: Option<(String, Pcrs)>,
}

pub(super) fn sha256(text: &str) -> String {
    hex::encode(digest(&SHA256, text.as_bytes()))
}

/// 26 characters of 5 bits each, with no two that look alike.
pub(super) fn new_code() -> Zeroizing<String> {
    let letter =
        |byte: &u8| char::from(b"0123456789abcdefghjkmnpqrstvwxyz"[usize::from(byte % 32)]);
    Zeroizing::new(Zeroizing::new(hsm_core::random_bytes::<26>()).iter().map(letter).collect())
}

pub(super) fn values(pcrs: &Value) -> Pcrs {
    let plain = |value| word(value).trim_start_matches("0x").to_lowercase();
    pcrs.as_object().into_iter().flatten().map(|(at, value)| (at.clone(), plain(value))).collect()
}

pub(super) fn identity(machine: &Value) -> String {
    let key = &machine["spec"]["endorsementKey"];
    match (key["fingerprint"].as_str(), key["maker"].as_str()) {
        (Some(fingerprint), _) => fingerprint.into(),
        (_, Some(maker)) => format!("{maker} {}", word(&key["serialNumber"])),
        _ if machine["spec"]["code"].is_object() => "code".into(),
        _ => "-".into(),
    }
}

pub(super) fn state(machine: &Value) -> &'static str {
    match &machine["spec"] {
        spec if spec["revoked"] == true => "revoked",
        spec if spec["approved"] != true => "pending",
        _ if machine["status"]["enrolledTime"].is_string() => "enrolled",
        _ => "approved",
    }
}

fn joined(listed: &Value, more: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut all: Vec<_> = items(listed).iter().map(word).collect();
    for item in more {
        if !all.contains(&item) {
            all.push(item);
        }
    }
    all
}

fn chosen(shown: &Value, indexes: &[u8]) -> Result<(String, Pcrs)> {
    let shown = values(shown);
    let pick = |at: &u8| {
        let value = shown.get(&at.to_string()).with_context(|| format!("it has shown no PCR {at}"));
        Ok((at.to_string(), value?.clone()))
    };
    let pcrs: Pcrs = indexes.iter().map(pick).collect::<Result<_>>()?;
    Ok((measurement_name(&pcrs), pcrs))
}

pub(super) fn approval(machine: &Value, args: &Approve) -> Result<Approval> {
    let (spec, shown, name) = (&machine["spec"], &machine["status"]["shownPcrs"], &args.name);
    if let Some(given) = &args.fingerprint {
        let listed = spec["endorsementKey"]["fingerprint"].as_str();
        ensure!(
            listed.is_some_and(|it| it.eq_ignore_ascii_case(given)),
            "the fingerprint does not match: {name} has {}, so nothing was changed; check --key-type, and if another machine has taken the name, delete the HSMMachine",
            listed.unwrap_or("none")
        );
    }
    ensure!(
        spec["revoked"] != true || args.unrevoke,
        "{name} is revoked; to take that back, give --unrevoke"
    );
    // Adding a path must not approve a boot that was tampered with.
    let takes_shown = args.shown || spec["approved"] != true && args.measurement.is_empty();
    let is_new = takes_shown && shown.is_object();
    let measurement = is_new.then(|| chosen(shown, &args.pcrs)).transpose()?;
    let added = args.measurement.iter().chain(measurement.iter().map(|it| &it.0)).cloned();
    let measurements = joined(&spec["measurements"], added);
    ensure!(
        !measurements.is_empty() || spec["endorsementKey"].is_null(),
        "{name} would have no measurement; name one with --measurement, or run `hsm-agent enrol` on it first"
    );
    ensure!(
        measurements.len() <= MOST_MEASUREMENTS,
        "{name} would have more than {MOST_MEASUREMENTS} measurements; drop old ones with `kubectl edit hsmmachine {name}`"
    );
    let paths = joined(&spec["paths"], args.path.iter().cloned());
    let mut spec =
        json!({ "approved": true, "revoked": false, "measurements": measurements, "paths": paths });
    if args.again {
        spec["reenrolment"] = hex::encode(hsm_core::random_bytes::<8>()).into();
    }
    Ok(Approval { spec, measurement })
}

/// A code approves the record, and that must not approve whichever TPM has applied for the name.
pub(super) fn check_code_fits(name: &str, machine: &Value) -> Result<()> {
    let spec = &machine["spec"];
    ensure!(
        spec["revoked"] != true,
        "{name} is revoked; to take that back, run `kubectl hsm machine approve {name} --unrevoke`"
    );
    ensure!(
        spec["endorsementKey"].is_null(),
        "{name} is on record with a TPM; to use a code instead, first run `kubectl delete hsmmachine {name}`"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        args: Approve,
    }

    fn plan(machine: &Value, flags: &str) -> Result<Approval> {
        approval(machine, &Line::parse_from(format!("x edge {flags}").split_whitespace()).args)
    }

    fn pending() -> Value {
        let shown: Pcrs = (0..16).map(|at| (at.to_string(), format!("{at:064x}"))).collect();
        json!({ "spec": { "endorsementKey": { "fingerprint": "sha256:ab" } }, "status": { "shownPcrs": shown } })
    }

    #[test]
    fn a_measurement_is_named_by_the_chosen_values_alone() {
        let made = |machine: &Value, flags| plan(machine, flags).unwrap().measurement.unwrap();
        let (first, mut other) = (made(&pending(), ""), pending());
        assert_eq!(Vec::from_iter(first.1.keys()), ["0", "2", "4", "7"]);
        other["status"]["shownPcrs"]["1"] = "ff".into();
        assert_eq!(made(&other, "--pcrs 7,4,2,0,0"), first);
        other["status"]["shownPcrs"]["7"] = "ff".into();
        assert_ne!(made(&other, "").0, first.0);
    }

    #[test]
    fn named_measurements_and_paths_are_added_and_what_was_shown_is_not() {
        let mut machine = pending();
        machine["spec"]["measurements"] = json!(["old"]);
        let planned = plan(&machine, "--measurement new --measurement old --path a").unwrap();
        assert!(planned.measurement.is_none());
        assert_eq!(
            planned.spec,
            json!({ "approved": true, "revoked": false, "measurements": ["old", "new"], "paths": ["a"] })
        );
        let again = || plan(&machine, "--again").unwrap().spec["reenrolment"].clone();
        assert_ne!(again(), again());
    }

    #[test]
    fn a_new_boot_of_an_approved_machine_is_accepted_only_on_request() {
        let mut machine = pending();
        machine["spec"]["approved"] = true.into();
        machine["spec"]["measurements"] = json!(["old"]);
        assert!(plan(&machine, "--path a --yes").unwrap().measurement.is_none());
        assert!(plan(&machine, "--shown").unwrap().measurement.is_some());
    }

    #[test]
    fn what_is_doubtful_is_refused() {
        let mut machine = pending();
        assert!(plan(&machine, "--fingerprint sha256:AB").is_ok());
        assert!(plan(&machine, "--fingerprint sha256:ac --yes").is_err());
        assert!(check_code_fits("edge", &machine).is_err());
        machine["spec"]["revoked"] = true.into();
        assert!(plan(&machine, "--yes --again").is_err());
        assert!(plan(&machine, "--unrevoke").is_ok());
        machine["status"] = Value::Null;
        assert!(plan(&machine, "--unrevoke").is_err());
        assert!(check_code_fits("edge", &json!({ "spec": { "revoked": true } })).is_err());
        assert!(new_code().len() == 26 && new_code() != new_code());
    }
}
