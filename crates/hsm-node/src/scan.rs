//! One look at a node's devices.

use std::{collections::BTreeMap, path::Path};

use crate::{DiscoveryConfig, Error, Stick, ccid, paths, stick::printable, sysfs};

/// The sticks, in the order of their ports. Under a cap, those in `known` come first.
pub(crate) fn scan(config: &DiscoveryConfig, known: &[Stick]) -> Result<Vec<Stick>, Error> {
    let mut sticks = find(config)?;
    for stick in &mut sticks {
        stick.resource = stick.resource_under(&config.name);
    }
    let is_new = |stick: &Stick| known.iter().all(|known| known.resource != stick.resource);
    sticks.sort_by_cached_key(|stick| (is_new(stick), stick.port.clone()));
    sticks.truncate(config.max_devices.unwrap_or(usize::MAX));
    sticks.sort_by(|a, b| a.port.cmp(&b.port));
    Ok(sticks)
}

fn find(config: &DiscoveryConfig) -> Result<Vec<Stick>, Error> {
    let real = |root: &Path| root.canonicalize().map_err(|error| Error::unreadable(root, error));
    let (sys_root, dev_root) = (real(&config.sys_root)?, real(&config.dev_root)?);
    let readers = config.ccid_list.as_deref().map(ccid::readers).transpose()?.unwrap_or_default();
    let devices = sysfs::usb_devices(&sys_root, &dev_root)?;

    let mut found = Vec::new();
    for device in &devices {
        for rule in config.usb.iter().chain(&readers).filter(|rule| rule.ids == device.ids) {
            let fits = |it: &Stick| rule.serial.as_ref().is_none_or(|serial| *serial == it.serial);
            found.extend(device.describe()?.filter(fits));
        }
    }
    for pattern in &config.paths {
        for matched in paths::expand(pattern, &dev_root)? {
            let shown = |path: &Path| format!("/dev/{}", path.display());
            match matched.owner(&sys_root, &devices)? {
                Some(device) => found.extend(device.describe()?),
                // A USB node with no owner is on its way in or out.
                None if matched.is_character_device && !matched.node.starts_with("bus/usb") => {
                    let (port, device_path) =
                        (printable(&shown(&matched.path)), shown(&matched.node));
                    found.push(Stick { port, device_path, ..Stick::default() });
                }
                None => {}
            }
        }
    }
    // Several rules may lead to one stick, and the first names it.
    let by_node: BTreeMap<_, _> =
        found.into_iter().rev().map(|stick| (stick.device_path.clone(), stick)).collect();
    Ok(by_node.into_values().collect())
}
