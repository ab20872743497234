//! From the flags to the token.

use std::path::Path;

use anyhow::Result;
use hsm_daemon::PinFiles;
use hsm_pkcs11::{PinSource, Pins, Pkcs11Config};

use crate::{cli::Token, opensc};

struct DevicePins {
    files: PinFiles,
    device: String,
}

/// This may start the process anew, so it comes before anything else is opened.
pub(crate) fn configure(args: &Token, module: &Path, pin_file: &Path) -> Result<Pkcs11Config> {
    opensc::switch_off_file_cache(module, &args.state_dir)?;
    let pins =
        DevicePins { files: PinFiles::new(pin_file.into()), device: args.device_name.clone() };
    let mut config = Pkcs11Config::new(module, pins);
    config.selector.label = args.token_label.clone().filter(|label| !label.is_empty());
    config.selector.serial = args.token_serial.clone();
    config.selector.slot = args.slot_id;
    keep_state_in(&args.state_dir, &mut config);
    Ok(config)
}

pub(crate) fn keep_state_in(directory: &Path, config: &mut Pkcs11Config) {
    config.attempts_file = Some(directory.join("pin-attempts"));
    config.census_dir = Some(directory.into());
}

impl PinSource for DevicePins {
    fn pins(&self) -> Result<Pins, Box<dyn std::error::Error + Send + Sync>> {
        let (pin, previous) = self.files.read(&self.device)?;
        Ok(Pins::new(pin).with_previous(previous))
    }
}
