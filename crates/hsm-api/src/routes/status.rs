//! The state of the devices.

use std::collections::BTreeMap;

use axum::extract::State;
use hsm_core::{DeviceId, DeviceInfo, KeyProtection, Policy, SetConfig};
use hsm_store::{DeviceReport, Error, Standing};
use serde_json::{Map, Value, json};

use super::{Shared, advice::advice};
use crate::envelope::{Answer, ok};

pub(super) async fn about() -> Answer {
    let data = json!({
        "service": "HSM Secrets Operator API",
        "version": "v1alpha1",
        "mode": "mirror",
        "description": concat!("hsm-secrets ", env!("CARGO_PKG_VERSION")),
    });
    ok("This is the API", data)
}

pub(super) async fn health(State(api): State<Shared>) -> Answer {
    let report = api.store.report().await?;
    let present = report.devices.iter().filter(|device| device.present).count();
    let failing = |device: &DeviceReport| {
        device.standing == Standing::Member && (device.error.is_some() || device.in_doubt)
    };
    let whole = report.reads.is_ok()
        && matches!(report.writes, Ok(()) | Err(Error::NotMigrated))
        && (report.set.is_some() || present == report.devices.len())
        && report.missing.is_empty()
        && !report.devices.iter().any(failing);
    let data = json!({
        "status": if whole { "healthy" } else { "degraded" },
        "hsm_connected": report.reads.is_ok(),
        "replication_enabled": report.set.map_or(present, |set| set.voters.members.len()) > 1,
        "active_nodes": present,
        "timestamp": jiff::Timestamp::now().to_string(),
    });
    ok("This is the health of the devices", data)
}

pub(super) async fn presence(State(api): State<Shared>) -> Answer {
    let devices = api.store.report().await?.devices.into_iter();
    let devices: BTreeMap<_, _> = devices.map(|device| (device.name, device.present)).collect();
    if !devices.values().any(|present| *present) {
        return Err(Error::NoDevices.into());
    }
    ok("These devices answer", json!({ "totalDevices": devices.len(), "devices": devices }))
}

pub(super) async fn token_infos(State(api): State<Shared>) -> Answer {
    let mut infos = Map::new();
    for (name, info) in api.store.device_infos().await {
        let Ok(info) = info else { continue };
        let fields = json!({
            "Label": info.label,
            "Manufacturer": info.manufacturer,
            "Model": info.model,
            "SerialNumber": info.serial_number,
            "FirmwareVersion": info.firmware_version,
            "SlotId": info.slot,
        });
        infos.insert(name, fields);
    }
    if infos.is_empty() {
        return Err(Error::NoDevices.into());
    }
    ok("This is what the tokens say of themselves", json!({ "deviceInfos": infos }))
}

pub(super) async fn devices(State(api): State<Shared>) -> Answer {
    ok("This is the set and its devices", describe(&api).await?)
}

pub(super) async fn describe(api: &Shared) -> Result<Value, Error> {
    let (report, infos) = tokio::join!(api.store.report(), api.store.device_infos());
    let (report, lag) = (report?, BTreeMap::from_iter(api.store.lag().await?));
    let devices = report.devices.iter().zip(infos);
    let devices =
        devices.map(|(device, (name, info))| describe_device(device, info.ok(), lag.get(&name)));
    Ok(json!({
        "set": report.set.as_deref().map(describe_set),
        "readable": report.reads.is_ok(),
        "writable": report.writes.is_ok(),
        "missing": ids(&report.missing),
        "devices": devices.collect::<Vec<_>>(),
        "advice": advice(&report, &api.store.advice().await?),
    }))
}

pub(super) fn ids<'a>(ids: impl IntoIterator<Item = &'a DeviceId>) -> Vec<String> {
    ids.into_iter().map(DeviceId::to_string).collect()
}

fn describe_set(set: &SetConfig) -> Value {
    let mut described = json!({
        "id": set.id.to_string(),
        "members": ids(&set.voters.members),
        "policy": if set.voters.policy == Policy::Any { "any" } else { "majority" },
        "writeQuorum": set.voters.write_quorum(),
        "history": set.history,
        "changing": set.is_changing(),
    });
    if let Some(restore) = &set.restoring {
        described["restoring"] = restore.as_str().into();
    }
    described
}

fn describe_device(device: &DeviceReport, info: Option<DeviceInfo>, lag: Option<&usize>) -> Value {
    json!({
        "name": device.name,
        "id": device.id.map(|id| id.to_string()),
        "present": device.present,
        "standing": format!("{:?}", device.standing).to_lowercase(),
        "error": device.error.as_ref().map(ToString::to_string),
        "twin": device.twin,
        "records": device.records,
        "unreadable": device.unreadable,
        "inDoubt": device.in_doubt,
        "lag": lag,
        "capacity": device.capacity.map(|room| json!({
            "objects": room.total,
            "freeObjects": room.free,
            "bytesPerObject": room.object_bytes,
        })),
        "token": info.map(|info| json!({
            "model": info.model,
            "serial": info.serial_number,
            "profile": info.profile,
            "ghosts": info.ghosts,
            "keyProtection": match info.key_protection {
                KeyProtection::Derived => "derived",
                KeyProtection::Stored => "stored",
                _ => "none",
            },
        })),
    })
}
