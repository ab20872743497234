//! What a cluster shows of sticks that the operator no longer lists.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Event;
use kube::api::{ApiResource, ListParams};
use serde_json::Value;

use crate::{
    api::Api,
    cli::Globals,
    cluster,
    output::{items, note, word},
};

/// A warning for each trace of a stick that is not among these devices.
pub(super) async fn of_other_devices(
    globals: &Globals,
    api: &mut Api,
    devices: &[Value],
    hsm_secrets: &[Value],
) -> BTreeSet<String> {
    let mut warnings = BTreeSet::new();
    if let Ok(listing) = api.get("/hsm/secrets").await {
        let stored = items(&listing["secrets"]);
        warnings.extend(hsm_secrets.iter().filter_map(|resource| orphan(resource, stored)));
    }
    let Ok(client) = cluster::connect(globals).await else { return warnings };
    let list = async |kind: ApiResource, fields| {
        let (plural, which) = (kind.plural.clone(), ListParams::default().fields(fields));
        let listed = cluster::list(&client, kind, api.known_namespace(), &which).await;
        listed.unwrap_or_else(|error| {
            note(&format!("the {plural} are not searched for other sticks: {error}"));
            Vec::new()
        })
    };
    let lost = "reason=DeviceLost,involvedObject.kind=HSMDevice";
    for event in list(ApiResource::erase::<Event>(&()), lost).await {
        let message = word(&event["message"]);
        let stick = message.split(' ').next().unwrap_or_default();
        if !devices.iter().any(|device| device["name"] == stick) {
            warnings.insert(format!("an event says that the stick {message}"));
        }
    }
    let pools = list(cluster::our_kind("HSMPool"), "").await;
    let entries = |field| pools.iter().flat_map(move |pool| items(&pool["status"][field]));
    for pod in entries("reportingPods").filter(|pod| pod["fresh"] != true) {
        warnings.insert(format!("the node {} does not report its sticks", word(&pod["nodeName"])));
    }
    for device in list(cluster::our_kind("HSMDevice"), "").await {
        let named = items(&device["spec"]["discovery"]["usb"]).iter();
        for serial in named.filter_map(|usb| usb["serialNumber"].as_str()) {
            let is_found = entries("aggregatedDevices").any(|it| it["serialNumber"] == serial);
            if !serial.is_empty() && !is_found {
                warnings.insert(format!(
                    "the HSMDevice {} names the stick {serial}, which is in no pool",
                    word(&device["metadata"]["name"])
                ));
            }
        }
    }
    warnings
}

/// For a resource of the Go operator's form that was synced once, from a secret that is not here.
fn orphan(resource: &Value, stored: &[Value]) -> Option<String> {
    let (name, status) = (word(&resource["metadata"]["name"]), &resource["status"]);
    let reads_its_name =
        resource["spec"]["path"].is_null() && resource["spec"]["sources"].is_null();
    let was_synced = !status["lastSyncTime"].is_null() || !status["secretRef"].is_null();
    (reads_its_name && was_synced && !stored.iter().any(|path| *path == name)).then(|| {
        format!(
            "the HSMSecret {}/{name} was synced once, but none of these devices holds its secret",
            word(&resource["metadata"]["namespace"])
        )
    })
}
