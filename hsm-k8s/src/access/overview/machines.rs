//! Showing machines, and approving one that is pending.

use hsm_core::{
    is_dns_name,
    overview::{
        Machine,
        OverviewError::{self, Changed, Refused},
        Stage,
    },
};
use hsm_resources::approval::{Refusal, Request};
use kube::{Api, Client, ResourceExt, api::Patch};

use super::unavailable;
use crate::{
    HSMMachine,
    runtime::status::{merging, unless_overtaken},
};

pub(super) fn summary(resource: &HSMMachine) -> Machine {
    let shown = Request::default().shown_by(resource).ok().flatten();
    let mut machine = Machine::default();
    machine.name = resource.name_any();
    machine.version = resource.resource_version().unwrap_or_default();
    machine.stage = resource.stage();
    machine.identity = resource.identity();
    machine.address = resource.status.as_ref().and_then(|status| status.address.clone());
    machine.paths = resource.spec.paths.clone();
    machine.pcrs = shown.map(|measurement| measurement.spec.pcrs).unwrap_or_default();
    machine
}

pub(super) async fn approve(
    client: &Client,
    name: &str,
    version: &str,
) -> Result<(), OverviewError> {
    let machines = Api::<HSMMachine>::all(client.clone());
    if !is_dns_name(name) {
        return Err(Changed);
    }
    let machine = machines.get_opt(name).await.map_err(unavailable)?.ok_or(Changed)?;
    if machine.resource_version().as_deref() != Some(version) || machine.stage() != Stage::Pending {
        return Err(Changed);
    }
    let refused = |refusal: Refusal| Refused(refusal.to_string());
    let approval = Request::default().plan(&machine).map_err(refused)?;
    if let Some(measurement) = &approval.measurement {
        let measurements = Api::all(client.clone());
        let created = unless_overtaken(measurements.create(&Default::default(), measurement).await);
        if created.map_err(unavailable)?.is_none() {
            let existing = measurements.get(&measurement.name_any()).await.map_err(unavailable)?;
            approval.check_measurement(&existing).map_err(refused)?;
        }
    }
    let patched = machines.patch(name, &merging(), &Patch::Merge(approval.patch())).await;
    unless_overtaken(patched).map_err(unavailable)?.map(drop).ok_or(Changed)
}
