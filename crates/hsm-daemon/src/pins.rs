//! The files that hold the PIN and the one before it.

use std::{
    io,
    path::{Path, PathBuf},
};

use hsm_core::Pin;

use crate::{FileError, read_pin, remove_if_present, write_private};

const PREVIOUS: &str = "previousPin";

/// A PIN file, with `previousPin` beside it while some device may still have that one.
///
/// A file of either name with `.DEVICE` added takes its place for that device.
#[derive(Clone, Debug)]
pub struct PinFiles {
    pin: PathBuf,
    previous: PathBuf,
}

fn read_if_present(path: &Path) -> Result<Option<Pin>, FileError> {
    match read_pin(path) {
        Err(FileError::Read(_, error)) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}

impl PinFiles {
    /// The files around this PIN file.
    pub fn new(pin: PathBuf) -> Self {
        Self { previous: pin.with_file_name(PREVIOUS), pin }
    }

    /// The PIN that all devices share.
    pub fn shared(&self) -> Result<Pin, FileError> {
        read_pin(&self.pin)
    }

    /// A device's PIN, and the one before it.
    pub fn read(&self, device: &str) -> Result<(Pin, Option<Pin>), FileError> {
        // The order is the reverse of the writes'. So a new PIN is never seen without the old, nor
        // without a PIN that the device was given beforehand to keep.
        let shared = self.shared();
        let pin = self.own(device)?.map_or(shared, Ok)?;
        let previous = match read_if_present(&self.previous.with_added_extension(device))? {
            None => read_if_present(&self.previous)?,
            own => own,
        };
        Ok((pin, previous))
    }

    /// The PIN that takes the shared one's place for this device, if there is one.
    pub fn own(&self, device: &str) -> Result<Option<Pin>, FileError> {
        read_if_present(&self.pin.with_added_extension(device))
    }

    /// Gives a device a PIN of its own, or with `None` takes that away.
    pub fn set_own(&self, device: &str, pin: Option<&Pin>) -> Result<(), FileError> {
        let file = self.pin.with_added_extension(device);
        match pin {
            Some(pin) => write_private(&file, pin.expose().as_bytes()),
            None => remove_if_present(&file),
        }
    }

    /// Whether the previous PIN is still on record.
    pub fn has_previous(&self) -> bool {
        self.previous.exists()
    }

    /// Removes the previous PIN, once no device has it any more.
    pub fn forget_previous(&self) -> Result<(), FileError> {
        remove_if_present(&self.previous)
    }

    /// Records a change of the shared PIN. At each moment, one of the files holds `old`.
    pub fn record(&self, old: &Pin, new: &Pin) -> Result<(), FileError> {
        write_private(&self.previous, old.expose().as_bytes())?;
        write_private(&self.pin, new.expose().as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_gets_its_own_files_before_the_shared_ones() {
        let directory = tempfile::tempdir().unwrap();
        let files = PinFiles::new(directory.path().join("pin"));
        assert!(matches!(files.read("a"), Err(FileError::Read(..))));

        files.record(&"111111".into(), &"222222".into()).unwrap();
        std::fs::write(directory.path().join("pin.a"), "333333\n").unwrap();
        std::fs::write(directory.path().join("previousPin.b"), "444444").unwrap();
        let pins = |pin: &str, previous: &str| (pin.into(), Some(previous.into()));
        assert_eq!(files.read("a").unwrap(), pins("333333", "111111"));
        assert_eq!(files.read("b").unwrap(), pins("222222", "444444"));
        assert_eq!(files.read("c").unwrap(), pins("222222", "111111"));
    }
}
