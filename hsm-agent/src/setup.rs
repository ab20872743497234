//! The commands that prepare a token.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};
use hsm_daemon::read_pin;

use crate::cli::Init;

/// Replaces the usual places with a list of directories, written as `PATH` is.
const SEARCH_VARIABLE: &str = "HSM_SOFTHSM_PATH";

const USUAL_PLACES: [&str; 8] = [
    "/usr/lib/softhsm",
    "/usr/lib64/pkcs11",
    "/usr/lib/pkcs11",
    "/usr/lib64/softhsm",
    "/usr/local/lib/softhsm",
    "/opt/homebrew/lib/softhsm",
    "/opt/local/lib/softhsm",
    "/run/current-system/sw/lib/softhsm",
];

pub(crate) fn initialize(init: &Init) -> Result<()> {
    let (so_pin, pin) = (read_pin(&init.so_pin_file)?, read_pin(&init.pin_file)?);
    hsm_pkcs11::initialize_token(&init.pkcs11_library, &init.token_label, &so_pin, &pin)?;
    tracing::info!(label = init.token_label, "the token is initialised");
    Ok(())
}

pub(crate) fn locate_softhsm() -> Result<()> {
    let places = match env::var_os(SEARCH_VARIABLE) {
        Some(list) => env::split_paths(&list).collect(),
        None => USUAL_PLACES.map(PathBuf::from).to_vec(),
    };
    let module =
        places.iter().map(|place| place.join("libsofthsm2.so")).find(|module| module.is_file());
    let module = module.context(
        "SoftHSM is not installed; get it with `apt install softhsm2`, `dnf install softhsm` or \
         `brew install softhsm`",
    )?;
    println!("{}", module.display());
    Ok(())
}
