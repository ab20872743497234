//! What to look for, and where.

use std::{path::PathBuf, str::FromStr, time::Duration};

/// What to look for, and where.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DiscoveryConfig {
    /// The HSMDevice's name, with which the names of the resources begin.
    pub name: String,
    /// Where the node's `/sys` is seen.
    pub sys_root: PathBuf,
    /// Where the node's `/dev` is seen.
    pub dev_root: PathBuf,
    /// What the container runtime calls that directory.
    pub host_dev_root: PathBuf,
    /// The kubelet's directory of device plugins.
    pub plugin_dir: PathBuf,
    /// How often to scan when nothing says that a device came or went.
    pub rescan: Duration,
    /// The most sticks to report. One that is reported already keeps its place.
    pub max_devices: Option<usize>,
    /// libccid's `Info.plist`, to find each reader that it lists.
    pub ccid_list: Option<PathBuf>,
    /// Finds sticks by their ids.
    pub usb: Vec<UsbId>,
    /// Finds sticks by their paths.
    pub paths: Vec<DevicePattern>,
    /// Devices that are offered while they exist, and not reported.
    pub offers: Vec<Offer>,
}

impl DiscoveryConfig {
    /// Looks in the usual places, every 30 seconds, and for nothing yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            sys_root: "/sys".into(),
            dev_root: "/dev".into(),
            host_dev_root: "/dev".into(),
            plugin_dir: "/var/lib/kubelet/device-plugins".into(),
            rescan: Duration::from_secs(30),
            max_devices: None,
            ccid_list: None,
            usb: Vec::new(),
            paths: Vec::new(),
            offers: Vec::new(),
        }
    }
}

/// `VID:PID` in hex, or `VID:PID:SERIAL`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsbId {
    pub(crate) ids: (u16, u16),
    pub(crate) serial: Option<String>,
}

/// A path under `/dev`, which may hold `*`, `?` and `[...]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DevicePattern(pub(crate) String);

/// `RESOURCE=/dev/PATH`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub(crate) resource: String,
    pub(crate) device_path: String,
}

/// Text that is not a [`UsbId`], a [`DevicePattern`] or an [`Offer`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("write it as {0}")]
pub struct InvalidRule(&'static str);

pub(crate) fn hex_id(text: &str) -> Option<u16> {
    let text = text.to_ascii_lowercase();
    let digits = text.strip_prefix("0x").unwrap_or(&text);
    u16::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
}

/// The rest of a path that stays under `/dev`.
pub(crate) fn below_dev(path: &str) -> Option<&str> {
    let rest = path.strip_prefix("/dev/")?;
    rest.split('/').all(|part| !matches!(part, "" | "." | "..")).then_some(rest)
}

pub(crate) fn is_resource(text: &str) -> bool {
    let is_name = |name: &str, most, signs: &str| {
        name.len() <= most
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.ends_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
    };
    text.split_once('/')
        .is_some_and(|(it, name)| is_name(it, 244, "-.") && is_name(name, 63, "-._"))
}

impl FromStr for UsbId {
    type Err = InvalidRule;

    fn from_str(text: &str) -> Result<Self, InvalidRule> {
        let mut parts = text.splitn(3, ':');
        let ids = parts.next().and_then(hex_id).zip(parts.next().and_then(hex_id));
        let ids = ids.ok_or(InvalidRule("VID:PID or VID:PID:SERIAL, such as 20a0:4230"))?;
        Ok(Self { ids, serial: parts.next().filter(|it| !it.is_empty()).map(Into::into) })
    }
}

impl FromStr for DevicePattern {
    type Err = InvalidRule;

    fn from_str(text: &str) -> Result<Self, InvalidRule> {
        // `**` would follow /dev/fd into the whole file system.
        below_dev(text)
            .filter(|rest| !rest.contains("**") && glob::Pattern::new(rest).is_ok())
            .map(|rest| Self(rest.into()))
            .ok_or(InvalidRule("a path under /dev with no .. or **, such as /dev/ttyACM*"))
    }
}

impl FromStr for Offer {
    type Err = InvalidRule;

    fn from_str(text: &str) -> Result<Self, InvalidRule> {
        text.split_once('=')
            .filter(|(resource, path)| is_resource(resource) && below_dev(path).is_some())
            .map(|(resource, path)| Self { resource: resource.into(), device_path: path.into() })
            .ok_or(InvalidRule("DOMAIN/NAME=/dev/PATH, such as hsm.j5t.io/tpm=/dev/tpmrm0"))
    }
}
