//! Which devices a migration covers, and the signs that the Go operator had others.

use std::collections::{BTreeMap, BTreeSet};

use hsm_legacy::{Outcome, Resolved};

use crate::{Error, Report, Standing, Store};

/// On a copy that the Go operator's mirror made: the USB serial number of the device it came from.
const SOURCE_LABEL: &str = "sync.source";

/// A device that a migration would use.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MigrationDevice {
    /// Its name in the configuration.
    pub name: String,
    /// Its token's serial number; `None` if it does not answer.
    pub serial: Option<String>,
    /// The secrets that it holds in the Go operator's layout; `None` if they were not counted.
    pub secrets: Option<usize>,
}

impl Store {
    pub(super) async fn migration_devices(&self) -> Vec<MigrationDevice> {
        let infos = self.device_infos().await.into_iter();
        let serials = infos.map(|(name, info)| (name, info.ok().map(|it| it.serial_number)));
        serials.map(|(name, serial)| MigrationDevice { name, serial, secrets: None }).collect()
    }
}

pub(super) fn check_confirmed(
    devices: &[MigrationDevice],
    confirmed: &BTreeMap<String, String>,
) -> Result<(), Error> {
    let mut changes = Vec::new();
    for MigrationDevice { name, serial, .. } in devices {
        match (confirmed.get(name), serial) {
            (None, _) => changes.push(format!("{name:?} has come")),
            (Some(_), None) => changes.push(format!("{name:?} does not answer")),
            (Some(before), Some(now)) if before != now => {
                changes.push(format!("{name:?} is another token"));
            }
            _ => {}
        }
    }
    let gone = confirmed.keys().filter(|name| !devices.iter().any(|it| it.name == **name));
    changes.extend(gone.map(|name| format!("{name:?} has gone")));
    if changes.is_empty() {
        return Ok(());
    }
    Err(Error::MigrationBlocked(format!(
        "the devices are not those that were confirmed ({}); look at the plan again",
        changes.join(", ")
    )))
}

/// The devices that secrets were mirrored from, and that are not here.
///
/// An original wins over its mirrored copies, so a label is seen only where the original is not.
pub(super) fn unseen_sources(devices: &[MigrationDevice], names: &[Resolved]) -> Vec<String> {
    // In a cluster, a stick is named by its USB serial number, with '-' for any odd character.
    let plain = |text: &str| text.replace(|c: char| !c.is_ascii_alphanumeric(), "").to_lowercase();
    let known = devices.iter().flat_map(|device| device.serial.iter().chain([&device.name]));
    let known: BTreeSet<_> = known.map(|text| plain(text)).collect();
    let mut sources = BTreeMap::<&str, usize>::new();
    for name in names {
        if let Outcome::Live(_, old) = &name.outcome
            && let Some(source) = old.secret.metadata().labels.get(SOURCE_LABEL)
            && !known.contains(&plain(source))
        {
            *sources.entry(source).or_default() += 1;
        }
    }
    let warning = |(source, count)| {
        format!(
            "{count} of the secrets came from a stick with the USB serial number {source:?}, which \
             is no device's name or serial here"
        )
    };
    sources.into_iter().map(warning).collect()
}

/// The devices in the Go operator's layout that have turned up after the set was formed.
pub(super) fn left_behind(report: &Report) -> Vec<String> {
    let late = report.devices.iter().filter(|device| device.standing == Standing::Legacy);
    late.map(|device| {
        format!(
            "device {} {}, but the set was formed without it; save them with `hsm-agent export`, \
             and restore that file",
            device.name, device.standing
        )
    })
    .collect()
}
