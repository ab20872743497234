//! Showing the devices.

use std::collections::BTreeMap;

use anyhow::Result;
use hsm_client::{
    Code,
    wire::{Capacity, Compare, Device, Health, Report, TokenInfo},
};
use serde_json::{Value, json};

use crate::{
    api::Api,
    cli::Format,
    output::{or_dash, say, structured, table},
};

struct Survey {
    report: Report,
    infos: BTreeMap<String, TokenInfo>,
}

impl Survey {
    async fn take(api: &Api) -> Result<Self> {
        let report = api.report().await?;
        let infos = match api.token_infos().await {
            Err(error) if error.is(Code::NoAgents) => BTreeMap::new(),
            infos => infos?.device_infos,
        };
        Ok(Self { report, infos })
    }

    fn info(&self, device: &Device) -> TokenInfo {
        self.infos.get(&device.name).cloned().unwrap_or_default()
    }

    /// Which devices answer, as the Go plugin prints it.
    fn presence(&self) -> Value {
        let devices = self.report.devices.iter().map(|device| (&device.name, device.present));
        json!({ "devices": BTreeMap::from_iter(devices), "totalDevices": self.report.devices.len() })
    }

    /// What each is, as the Go plugin prints it.
    fn descriptions(&self) -> Value {
        let describe = |device: &Device| {
            let TokenInfo { manufacturer, model, serial_number, slot_id, .. } = self.info(device);
            json!({
                "manufacturer": manufacturer, "model": model, "serialNumber": serial_number,
                "slotId": slot_id, "tokenPresent": device.present,
            })
        };
        self.report.devices.iter().map(|device| (&device.name, describe(device))).collect()
    }

    fn show(&self, detailed: bool) -> Result<()> {
        let head = [
            "NAME",
            "STATUS",
            "MANUFACTURER",
            "MODEL",
            "SERIAL",
            "STANDING",
            "LAG",
            "FREE",
            "ID",
            "ROOM",
            "WEAR",
        ];
        let (devices, columns) = (&self.report.devices, if detailed { head.len() } else { 5 });
        let row = |device: &Device| {
            let info = self.info(device);
            let cells = [
                device.name.clone(),
                if device.present { "Connected" } else { "Disconnected" }.into(),
                info.manufacturer,
                info.model,
                info.serial_number,
                device.standing.to_string(),
                or_dash(device.lag),
                or_dash(device.capacity.as_ref().map(|room| room.free_objects)),
                or_dash(device.id.as_ref()),
                or_dash(device.capacity.as_ref().map(room_in_words)),
                or_dash(device.wear.as_ref().map(|wear| format!("{}%", wear.percent()))),
            ];
            cells[..columns].to_vec()
        };
        table(&head[..columns], devices.iter().map(row))?;
        let connected = devices.iter().filter(|device| device.present).count();
        say!("");
        say!("Summary: {connected}/{} devices connected", devices.len());
        Ok(())
    }
}

pub(super) fn room_in_words(room: &Capacity) -> String {
    let (small, largest) = (room.small_secrets, room.largest_secret_bytes / 1000);
    format!("{small} small secrets, or one of {largest} kB")
}

pub(super) async fn list(api: &Api, detailed: bool, format: Option<Format>) -> Result<()> {
    let survey = Survey::take(api).await?;
    let mut shown = survey.presence();
    shown["deviceInfos"] = survey.descriptions();
    if structured(format, &shown)? { Ok(()) } else { survey.show(detailed) }
}

pub(super) async fn health(api: &Api, format: Option<Format>) -> Result<()> {
    let (health, survey) = (api.health().await?, Survey::take(api).await?);
    let shown = json!({
        "health": health,
        "deviceStatus": survey.presence(),
        "deviceInfo": { "deviceInfos": survey.descriptions() },
    });
    if structured(format, &shown)? {
        return Ok(());
    }
    show_health(&health)?;
    say!("");
    survey.show(false)
}

pub(super) fn show_health(health: &Health) -> Result<()> {
    say!("Status:        {}", health.status);
    say!("HSM Connected: {}", health.hsm_connected);
    say!("Replication:   {}", health.replication_enabled);
    say!("Active Nodes:  {}", health.active_nodes);
    Ok(())
}

pub(super) async fn sync(api: &Api, force: bool, format: Option<Format>) -> Result<()> {
    let mut request = Compare::default();
    request.force = force;
    let answer = api.compare(&request).await?;
    if !structured(format, &json!(answer))? {
        say!("{}.", answer.message);
    }
    Ok(())
}
