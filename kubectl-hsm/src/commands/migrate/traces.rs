//! What a cluster shows of sticks that the operator no longer lists.

use std::collections::BTreeSet;

use anyhow::Result;
use hsm_client::{Staleness, wire::MigrationDevice};
use hsm_core::SecretPath;
use hsm_resources::{HSMDevice, HSMPool, HSMSecret};
use k8s_openapi::api::core::v1::Event;
use kube::{ResourceExt, api::ListParams};

use crate::{api::Api, cli::Globals, cluster, output::note};

/// A warning for each trace of a stick that is not among these devices.
pub(super) async fn of_other_devices(
    globals: &Globals,
    api: &Api,
    devices: &[MigrationDevice],
    hsm_secrets: &[HSMSecret],
) -> BTreeSet<String> {
    let mut warnings = BTreeSet::new();
    if let Ok(listing) = api.list("", Staleness::BySet).await {
        warnings
            .extend(hsm_secrets.iter().filter_map(|resource| orphan(resource, &listing.secrets)));
    }
    let Ok(client) = cluster::connect(globals).await else { return warnings };
    let (namespace, all) = (api.known_namespace(), ListParams::default());
    let lost = all.clone().fields("reason=DeviceLost,involvedObject.kind=HSMDevice");
    for event in or_none("events", cluster::list::<Event>(&client, namespace, &lost).await) {
        let message = event.message.unwrap_or_default();
        let stick = message.split(' ').next().unwrap_or_default();
        if !devices.iter().any(|device| device.name == stick) {
            warnings.insert(format!("an event says that the stick {message}"));
        }
    }
    let pools = or_none("hsmpools", cluster::list::<HSMPool>(&client, namespace, &all).await);
    let statuses = || pools.iter().flat_map(|pool| &pool.status);
    for pod in statuses().flat_map(|it| &it.reporting_pods).filter(|pod| !pod.fresh) {
        warnings.insert(format!("the node {} does not report its sticks", pod.node_name));
    }
    for device in or_none("hsmdevices", cluster::list::<HSMDevice>(&client, namespace, &all).await)
    {
        let named = device.spec.discovery.iter().flat_map(|discovery| &discovery.usb);
        for serial in named.map(|usb| &usb.serial_number).filter(|serial| !serial.is_empty()) {
            let mut found = statuses().flat_map(|it| &it.aggregated_devices);
            if !found.any(|it| it.serial_number == *serial) {
                let name = device.name_any();
                warnings.insert(format!(
                    "the HSMDevice {name} names the stick {serial}, which is in no pool"
                ));
            }
        }
    }
    warnings
}

fn or_none<K>(plural: &str, listed: Result<Vec<K>>) -> Vec<K> {
    listed.unwrap_or_else(|error| {
        note(&format!("the {plural} are not searched for other sticks: {error}"));
        Vec::new()
    })
}

/// For a resource of the Go operator's form that was synced once, from a secret that is not here.
fn orphan(resource: &HSMSecret, stored: &[SecretPath]) -> Option<String> {
    let (name, status) = (resource.name_any(), resource.status.as_ref()?);
    let reads_its_name = resource.spec.path.is_empty() && resource.spec.sources.is_empty();
    let was_synced = status.last_sync_time.is_some() || status.secret_ref.is_some();
    (reads_its_name && was_synced && !stored.iter().any(|path| path.as_str() == name)).then(|| {
        format!(
            "the HSMSecret {}/{name} was synced once, but none of these devices holds its secret",
            resource.namespace().unwrap_or_default()
        )
    })
}
