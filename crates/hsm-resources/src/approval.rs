//! What approving a machine changes. The kubectl plugin and the console both go by it.

use std::collections::BTreeMap;

use hsm_core::overview::{MOST_MEASUREMENTS, USUAL_PCRS, measurement_name};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{HSMMachine, HSMMachineSpec, HSMMeasurement, HSMMeasurementSpec};

type Pcrs = BTreeMap<String, String>;

/// What an administrator asks for. By default it approves a pending machine as it has booted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// What the machine's fingerprint must be.
    pub fingerprint: Option<String>,
    /// HSMMeasurements to add, in place of what the machine has shown.
    pub measurements: Vec<String>,
    /// Which of the PCRs that it has shown must stay the same.
    pub pcrs: Vec<u8>,
    /// For a machine that is approved already: also accept how it has last booted.
    pub accept_shown: bool,
    /// Patterns of further secrets that it may fetch.
    pub paths: Vec<String>,
    /// A new text that lets it enrol once more.
    pub reenrolment: Option<String>,
    /// Take back its revocation.
    pub unrevoke: bool,
}

/// What to write. First create the measurement, and [check](Approval::check_measurement) one that exists.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Approval {
    /// The machine's spec afterwards.
    pub spec: HSMMachineSpec,
    /// How it has booted, if that is approved too.
    pub measurement: Option<HSMMeasurement>,
    version: Option<String>,
}

/// Why a machine can't be approved. Each variant begins with the name of a resource.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// It has another fingerprint, or none.
    #[error("the fingerprint does not match: {0} has {1}, so nothing was changed")]
    Fingerprint(String, String),
    /// It is revoked.
    #[error("{0} is revoked")]
    Revoked(String),
    /// Its record is on its way out.
    #[error("{0} is being deleted; let it apply again")]
    Deleted(String),
    /// It has not shown a PCR that was chosen.
    #[error("{0} has shown no PCR {1}")]
    MissingPcr(String, u8),
    /// Nothing would say how it must have booted.
    #[error(
        "{0} has not shown how it boots, and would have no measurement; run `hsm-agent enrol` on it first"
    )]
    NoMeasurement(String),
    /// It has too many.
    #[error(
        "{0} would have more than {MOST_MEASUREMENTS} measurements; drop old ones with `kubectl edit hsmmachine {0}`"
    )]
    TooManyMeasurements(String),
    /// The measurement exists, and has been edited.
    #[error(
        "the HSMMeasurement {0} holds other values than it was made with, so nothing was changed; mend or delete it"
    )]
    MeasurementEdited(String),
}

impl Default for Request {
    fn default() -> Self {
        Self {
            fingerprint: None,
            measurements: Vec::new(),
            pcrs: USUAL_PCRS.into(),
            accept_shown: false,
            paths: Vec::new(),
            reenrolment: None,
            unrevoke: false,
        }
    }
}

impl Request {
    /// What this would change of a machine.
    pub fn plan(&self, machine: &HSMMachine) -> Result<Approval, Refusal> {
        let (name, mut spec) = (machine.name_any(), machine.spec.clone());
        let listed = spec.endorsement_key.as_ref().and_then(|key| key.fingerprint.as_deref());
        if let Some(given) = &self.fingerprint
            && !listed.is_some_and(|listed| listed.eq_ignore_ascii_case(given))
        {
            return Err(Refusal::Fingerprint(name, listed.unwrap_or("none").into()));
        }
        if machine.metadata.deletion_timestamp.is_some() {
            return Err(Refusal::Deleted(name));
        }
        if spec.revoked && !self.unrevoke {
            return Err(Refusal::Revoked(name));
        }
        // Adding a path must not approve a boot that was tampered with.
        let is_first_approval = !spec.approved && self.measurements.is_empty();
        let measurement =
            if self.accept_shown || is_first_approval { self.shown_by(machine)? } else { None };
        add(&mut spec.measurements, self.measurements.iter().cloned());
        add(&mut spec.measurements, measurement.as_ref().map(ResourceExt::name_any));
        if spec.measurements.is_empty() && spec.endorsement_key.is_some() {
            return Err(Refusal::NoMeasurement(name));
        }
        if spec.measurements.len() > MOST_MEASUREMENTS {
            return Err(Refusal::TooManyMeasurements(name));
        }
        add(&mut spec.paths, self.paths.iter().cloned());
        spec.reenrolment = self.reenrolment.clone().unwrap_or(spec.reenrolment);
        spec.approved = true;
        spec.revoked = false;
        Ok(Approval { spec, measurement, version: machine.resource_version() })
    }

    /// The chosen PCRs of what a machine has last shown, if it has shown any.
    pub fn shown_by(&self, machine: &HSMMachine) -> Result<Option<HSMMeasurement>, Refusal> {
        let shown = machine.status.as_ref().and_then(|status| status.shown_pcrs.as_ref());
        let Some(shown) = shown.map(normalised) else { return Ok(None) };
        let pick = |at: &u8| {
            let value = shown.get(&at.to_string()).cloned();
            Ok((at.to_string(), value.ok_or_else(|| Refusal::MissingPcr(machine.name_any(), *at))?))
        };
        let pcrs: Pcrs = self.pcrs.iter().map(pick).collect::<Result<_, _>>()?;
        Ok(Some(HSMMeasurement::new(&measurement_name(&pcrs), HSMMeasurementSpec { pcrs })))
    }
}

impl Approval {
    /// A merge patch of the machine, which conflicts if that has changed since it was read.
    pub fn patch(&self) -> Value {
        json!({ "metadata": { "resourceVersion": self.version }, "spec": self.spec })
    }

    /// One of the same name may have been edited, and would then approve another boot than the one shown.
    pub fn check_measurement(&self, existing: &HSMMeasurement) -> Result<(), Refusal> {
        let wanted = self.measurement.as_ref().map(|it| &it.spec.pcrs);
        match wanted == Some(&normalised(&existing.spec.pcrs)) {
            true => Ok(()),
            false => Err(Refusal::MeasurementEdited(existing.name_any())),
        }
    }
}

fn normalised(pcrs: &Pcrs) -> Pcrs {
    let plain = |value: &str| value.trim_start_matches("0x").to_lowercase();
    pcrs.iter().map(|(at, value)| (at.clone(), plain(value))).collect()
}

fn add(list: &mut Vec<String>, more: impl IntoIterator<Item = String>) {
    for item in more {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pending() -> HSMMachine {
        let shown: Pcrs = (0..16).map(|at| (at.to_string(), format!("{at:064x}"))).collect();
        serde_json::from_value(json!({
            "metadata": { "name": "edge", "resourceVersion": "7" },
            "spec": { "endorsementKey": { "fingerprint": "sha256:ab" } },
            "status": { "shownPcrs": shown },
        }))
        .unwrap()
    }

    fn shown(machine: &mut HSMMachine) -> &mut Pcrs {
        machine.status.as_mut().unwrap().shown_pcrs.as_mut().unwrap()
    }

    #[test]
    fn a_measurement_is_named_by_the_chosen_values_alone() {
        let made = |machine: &HSMMachine, pcrs: &[u8]| {
            let request = Request { pcrs: pcrs.into(), ..Request::default() };
            request.plan(machine).unwrap().measurement.unwrap()
        };
        let (first, mut other) = (made(&pending(), &USUAL_PCRS), pending());
        assert_eq!(Vec::from_iter(first.spec.pcrs.keys()), ["0", "2", "4", "7"]);
        shown(&mut other).insert("1".into(), "ff".into());
        assert_eq!(made(&other, &[7, 4, 2, 0, 0]), first);
        shown(&mut other).insert("7".into(), "ff".into());
        assert_ne!(made(&other, &USUAL_PCRS).name_any(), first.name_any());
    }

    #[test]
    fn named_measurements_and_paths_are_added_and_what_was_shown_is_not() {
        let mut machine = pending();
        machine.spec.measurements = vec!["old".into()];
        let measurements = vec!["new".into(), "old".into()];
        let request = Request { measurements, paths: vec!["a".into()], ..Request::default() };
        let approval = request.plan(&machine).unwrap();
        assert_eq!(approval.measurement, None);
        let spec = json!({
            "approved": true, "revoked": false, "measurements": ["old", "new"], "paths": ["a"],
            "endorsementKey": { "fingerprint": "sha256:ab" },
        });
        assert_eq!(
            approval.patch(),
            json!({ "metadata": { "resourceVersion": "7" }, "spec": spec })
        );
    }

    #[test]
    fn a_new_boot_of_an_approved_machine_is_accepted_only_on_request() {
        let mut machine = pending();
        (machine.spec.approved, machine.spec.measurements) = (true, vec!["old".into()]);
        let request = Request { paths: vec!["a".into()], ..Request::default() };
        assert_eq!(request.plan(&machine).unwrap().measurement, None);
        let approval = Request { accept_shown: true, ..request }.plan(&machine).unwrap();

        let mut existing = approval.measurement.clone().unwrap();
        existing.spec.pcrs.values_mut().for_each(|value| value.insert_str(0, "0x"));
        assert_eq!(approval.check_measurement(&existing), Ok(()));
        existing.spec.pcrs.remove("7");
        let edited = Refusal::MeasurementEdited(existing.name_any());
        assert_eq!(approval.check_measurement(&existing), Err(edited));
    }

    #[test]
    fn what_is_doubtful_is_refused() {
        let (mut machine, edge) = (pending(), || "edge".to_owned());
        let with_fingerprint =
            |text: &str| Request { fingerprint: Some(text.into()), ..Request::default() };
        assert!(with_fingerprint("sha256:AB").plan(&machine).is_ok());
        let mismatch = Refusal::Fingerprint(edge(), "sha256:ab".into());
        assert_eq!(with_fingerprint("sha256:ac").plan(&machine), Err(mismatch));

        machine.spec.revoked = true;
        let unrevoking = Request { unrevoke: true, ..Request::default() };
        assert_eq!(Request::default().plan(&machine), Err(Refusal::Revoked(edge())));
        assert!(!unrevoking.plan(&machine).unwrap().spec.revoked);

        machine.spec.measurements = (0..MOST_MEASUREMENTS).map(|it| it.to_string()).collect();
        assert_eq!(unrevoking.plan(&machine), Err(Refusal::TooManyMeasurements(edge())));
        shown(&mut machine).remove("4");
        assert_eq!(unrevoking.plan(&machine), Err(Refusal::MissingPcr(edge(), 4)));
        (machine.status, machine.spec.measurements) = (None, Vec::new());
        assert_eq!(unrevoking.plan(&machine), Err(Refusal::NoMeasurement(edge())));
        machine.metadata.deletion_timestamp =
            serde_json::from_value(json!("2026-01-01T00:00:00Z")).unwrap();
        assert_eq!(unrevoking.plan(&machine), Err(Refusal::Deleted(edge())));
    }
}
