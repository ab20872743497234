//! The USB devices in a sysfs.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use rustix::io::Errno;

use crate::{Error, Stick, config::hex_id, stick::printable};

const ATTRIBUTE_BYTES: u64 = 4096;

pub(crate) struct UsbDevice {
    directory: PathBuf,
    pub(crate) port: String,
    pub(crate) ids: (u16, u16),
    /// Its node, below `/dev`.
    pub(crate) node: PathBuf,
}

/// Gives `None` for what is not there, or was unplugged while it was being read.
pub(crate) fn if_present<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>, Error> {
    let Err(error) = &result else { return Ok(result.ok()) };
    match Errno::from_io_error(error) {
        Some(Errno::NOENT | Errno::NODEV | Errno::NOTDIR) => Ok(None),
        _ => Err(Error::unreadable(path, error)),
    }
}

pub(crate) fn exists(path: &Path) -> Result<bool, Error> {
    Ok(if_present(path, fs::metadata(path))?.is_some())
}

/// The devices that have a node. On unplugging, the node goes before the entry in sysfs.
pub(crate) fn usb_devices(sys_root: &Path, dev_root: &Path) -> Result<Vec<UsbDevice>, Error> {
    let bus = sys_root.join("bus/usb/devices");
    let mut devices = Vec::new();
    for entry in if_present(&bus, fs::read_dir(&bus))?.into_iter().flatten() {
        let entry = entry.map_err(|error| Error::unreadable(&bus, error))?;
        if let Some(device) = UsbDevice::read(&entry)?
            && exists(&dev_root.join(&device.node))?
        {
            devices.push(device);
        }
    }
    Ok(devices)
}

fn attribute(path: &Path) -> Result<Option<String>, Error> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|it| it.take(ATTRIBUTE_BYTES).read_to_end(&mut bytes));
    Ok(if_present(path, read)?.map(|_| printable(&String::from_utf8_lossy(&bytes))))
}

impl UsbDevice {
    /// An interface is listed beside the devices, and has none of these attributes.
    fn read(entry: &fs::DirEntry) -> Result<Option<Self>, Error> {
        let directory = entry.path();
        let number = |name, parse: fn(&str) -> Option<u16>| {
            let path = directory.join(name);
            let malformed = || Error::unreadable(&path, "it holds no number");
            attribute(&path)?.map(|text| parse(&text).ok_or_else(malformed)).transpose()
        };
        let decimal = |text: &str| text.parse().ok();
        let ids = number("idVendor", hex_id)?.zip(number("idProduct", hex_id)?);
        let address = number("busnum", decimal)?.zip(number("devnum", decimal)?);
        Ok(ids.zip(address).map(|(ids, (bus, device))| Self {
            port: printable(&entry.file_name().to_string_lossy()),
            node: format!("bus/usb/{bus:03}/{device:03}").into(),
            ids,
            directory,
        }))
    }

    /// Reading a text takes the device's lock in the kernel, so only wanted devices are asked.
    pub(crate) fn describe(&self) -> Result<Option<Stick>, Error> {
        let text = |name| attribute(&self.directory.join(name)).map(Option::unwrap_or_default);
        let stick = Stick {
            port: self.port.clone(),
            device_path: format!("/dev/{}", self.node.display()),
            resource: String::new(),
            serial: text("serial")?,
            vendor_id: format!("{:04x}", self.ids.0),
            product_id: format!("{:04x}", self.ids.1),
            manufacturer: text("manufacturer")?,
            product: text("product")?,
        };
        // One that was pulled just now must not pass for a stick with no serial.
        Ok(exists(&self.directory.join("idVendor"))?.then_some(stick))
    }
}
