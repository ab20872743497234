//! Showing machines, and approving one that is pending.

use std::collections::BTreeMap;

use hsm_core::overview::{
    MOST_MEASUREMENTS, Machine,
    OverviewError::{self, Changed, Refused},
    Stage, USUAL_PCRS, measurement_name,
};
use kube::{Api, Client, ResourceExt, api::Patch};
use serde_json::json;

use super::unavailable;
use crate::{
    HSMMachine, HSMMeasurement, HSMMeasurementSpec,
    names::is_object_name,
    status::{merging, unless_overtaken},
};

type Pcrs = BTreeMap<String, String>;

pub(super) fn summary(resource: &HSMMachine) -> Machine {
    let (spec, status) = (&resource.spec, resource.status.clone().unwrap_or_default());
    let mut machine = Machine::default();
    machine.name = resource.name_any();
    machine.version = resource.resource_version().unwrap_or_default();
    machine.stage = match () {
        () if resource.is_enrolled() => Stage::Enrolled,
        () if resource.is_admitted() => Stage::Approved,
        () if spec.revoked || resource.metadata.deletion_timestamp.is_some() => Stage::Revoked,
        () => Stage::Pending,
    };
    machine.identity = spec.endorsement_key.clone().and_then(|key| {
        key.fingerprint
            .or(key.maker.zip(key.serial_number).map(|(maker, at)| format!("{maker} {at}")))
    });
    (machine.address, machine.paths) = (status.address, spec.paths.clone());
    let shown = plain(&status.shown_pcrs.unwrap_or_default());
    let pinned = USUAL_PCRS.map(|at| Some((at.to_string(), shown.get(&at.to_string())?.clone())));
    machine.pcrs = Option::from_iter(pinned).unwrap_or_default();
    machine
}

fn plain(pcrs: &Pcrs) -> Pcrs {
    let plain = |value: &str| value.trim_start_matches("0x").to_lowercase();
    pcrs.iter().map(|(at, value)| (at.clone(), plain(value))).collect()
}

pub(super) async fn approve(
    client: &Client,
    name: &str,
    version: &str,
) -> Result<(), OverviewError> {
    let machines = Api::<HSMMachine>::all(client.clone());
    if !is_object_name(name) {
        return Err(Changed);
    }
    let resource = machines.get_opt(name).await.map_err(unavailable)?.ok_or(Changed)?;
    let seen = summary(&resource);
    if seen.version != version || seen.stage != Stage::Pending {
        return Err(Changed);
    }
    let shown = (!seen.pcrs.is_empty()).then(|| measurement_name(&seen.pcrs));
    let mut measurements = resource.spec.measurements;
    measurements.extend(shown.clone().filter(|it| !measurements.contains(it)));
    if measurements.is_empty() && seen.identity.is_some() {
        return Err(Refused(format!(
            "{name} has not shown how it boots; run `hsm-agent enrol` on it first"
        )));
    }
    if measurements.len() > MOST_MEASUREMENTS {
        return Err(Refused(format!(
            "{name} would have more than {MOST_MEASUREMENTS} measurements; drop old ones with `kubectl edit hsmmachine {name}`"
        )));
    }
    if let Some(shown) = shown {
        record(client, &shown, seen.pcrs).await?;
    }
    let patch = Patch::Merge(json!({
        "metadata": { "resourceVersion": version },
        "spec": { "approved": true, "measurements": measurements },
    }));
    let patched = unless_overtaken(machines.patch(name, &merging(), &patch).await);
    patched.map_err(unavailable)?.map(drop).ok_or(Changed)
}

/// One that exists may have been edited, and would then approve another boot than the one shown.
async fn record(client: &Client, name: &str, pcrs: Pcrs) -> Result<(), OverviewError> {
    let api = Api::all(client.clone());
    let new = HSMMeasurement::new(name, HSMMeasurementSpec { pcrs });
    let held = match unless_overtaken(api.create(&Default::default(), &new).await) {
        Ok(None) => api.get(name).await.map_err(unavailable)?,
        made => return made.map(drop).map_err(unavailable),
    };
    (plain(&held.spec.pcrs) == new.spec.pcrs).then_some(()).ok_or_else(|| {
        Refused(format!("the HSMMeasurement {name} holds other values than it was made with, so nothing was changed; mend or delete it"))
    })
}
