//! From a path under `/dev` to the device behind it.

use std::{
    fs,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use crate::{
    DevicePattern, Error,
    sysfs::{UsbDevice, if_present},
};

const MOST_LINKS: usize = 8;

/// The classes of the nodes that a USB device's interfaces bring.
const CHILD_CLASSES: [&str; 3] = ["hidraw", "tty", "usbmisc"];

/// A path that a pattern matches. Both paths are below `/dev`.
pub(crate) struct Match {
    pub(crate) path: PathBuf,
    /// Where its links end.
    pub(crate) node: PathBuf,
    pub(crate) is_character_device: bool,
}

/// `dev_root` must hold no link.
pub(crate) fn expand(pattern: &DevicePattern, dev_root: &Path) -> Result<Vec<Match>, Error> {
    let root = glob::Pattern::escape(&dev_root.to_string_lossy());
    let paths = glob::glob(&format!("{root}/{}", pattern.0));
    let mut matches = Vec::new();
    for path in paths.map_err(|error| Error::unreadable(dev_root, error))? {
        match path {
            Ok(path) => matches.extend(follow(&path, dev_root)?),
            Err(error) if error.error().kind() == std::io::ErrorKind::NotFound => {}
            Err(error) => return Err(Error::unreadable(error.path(), error.error())),
        }
    }
    Ok(matches)
}

/// Follows links as the node would, whose `/dev` is not ours. One that leaves it leads nowhere.
fn follow(start: &Path, dev_root: &Path) -> Result<Option<Match>, Error> {
    let mut path = start.to_owned();
    for _ in 0..MOST_LINKS {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { break };
        let Some(parent) = if_present(parent, parent.canonicalize())? else { break };
        let here = parent.join(name);
        let (Ok(matched), Ok(node)) = (start.strip_prefix(dev_root), here.strip_prefix(dev_root))
        else {
            break;
        };
        let Some(metadata) = if_present(&here, fs::symlink_metadata(&here))? else { break };
        if !metadata.is_symlink() {
            let is_character_device = metadata.file_type().is_char_device();
            return Ok(Some(Match {
                path: matched.into(),
                node: node.into(),
                is_character_device,
            }));
        }
        let Some(target) = if_present(&here, fs::read_link(&here))? else { break };
        path = match target.strip_prefix("/dev") {
            Ok(rest) => dev_root.join(rest),
            Err(_) => parent.join(target),
        };
    }
    Ok(None)
}

impl Match {
    /// The USB device whose node this is, or the nearest one that it hangs from.
    pub(crate) fn owner<'a>(
        &self,
        sys_root: &Path,
        devices: &'a [UsbDevice],
    ) -> Result<Option<&'a UsbDevice>, Error> {
        if let Some(device) = devices.iter().find(|device| device.node == self.node) {
            return Ok(Some(device));
        }
        for class in CHILD_CLASSES {
            let name = self.node.file_name().unwrap_or_default();
            let entry = sys_root.join("class").join(class).join(name);
            let Some(place) = if_present(&entry, entry.canonicalize())? else { continue };
            // An interface is named PORT:CONFIGURATION.NUMBER, and lies in its device.
            let port = place.ancestors().find_map(|it| {
                let port = it.parent()?.file_name()?.to_str()?;
                it.file_name()?.to_str()?.strip_prefix(port)?.starts_with(':').then_some(port)
            });
            return Ok(devices.iter().find(|device| Some(&*device.port) == port));
        }
        Ok(None)
    }
}
