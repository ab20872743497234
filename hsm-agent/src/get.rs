//! One secret from one token, with no operator and no cluster.

use std::{env, path::PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use hsm_core::{Pin, SecretPath, SecretValue};
use hsm_daemon::{DirectoryLock, parse_pin, read_pin};
use hsm_pkcs11::{Pins, Pkcs11Config};
use zeroize::Zeroizing;

use crate::{contents::Contents, enrol::print, opensc, token};

#[derive(Args)]
pub(crate) struct Get {
    /// The secret. Without it, the paths are listed
    path: Option<SecretPath>,
    /// Which of its values, if it has several
    #[arg(long, requires = "path")]
    key: Option<String>,
    /// The PKCS#11 module [default: OpenSC's]
    #[arg(long, value_name = "FILE")]
    pkcs11_library: Option<PathBuf>,
    /// Holds the PIN [default: ask for it]
    #[arg(long, value_name = "FILE")]
    pin_file: Option<PathBuf>,
    /// Where refused PINs are noted. The directory of the token's agent also tells which records
    /// are lost [default: ~/.local/state/hsm-agent]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Pick the token by its label
    #[arg(long, value_name = "LABEL")]
    token_label: Option<String>,
    /// Pick the token by its serial number
    #[arg(long, value_name = "SERIAL")]
    token_serial: Option<String>,
    /// Pick the token by its slot
    #[arg(long, value_name = "ID")]
    slot_id: Option<u64>,
}

pub(crate) async fn run(args: Get) -> Result<()> {
    let module = args.pkcs11_library.map_or_else(opensc::locate, Ok)?;
    let state_dir = args.state_dir.map_or_else(usual_state_dir, Ok)?;
    opensc::switch_off_file_cache(&module, &state_dir)?;
    let _lock = DirectoryLock::take(&state_dir)?;
    let pin = match &args.pin_file {
        Some(file) => read_pin(file)?,
        None => tokio::task::spawn_blocking(ask_for_pin).await??,
    };
    let mut config = Pkcs11Config::new(module, Pins::new(pin));
    config.selector.label = args.token_label;
    config.selector.serial = args.token_serial;
    config.selector.slot = args.slot_id;
    token::keep_state_in(&state_dir, &mut config);
    let contents = Contents::read(config).await?;

    eprintln!("Note: this is one token's copy, which may lack the latest writes and deletes.");
    match &args.path {
        Some(path) => print(value(&contents, path, args.key.as_deref())?.expose()),
        None => list(&contents),
    }
}

fn usual_state_dir() -> Result<PathBuf> {
    let named = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let state = named.or_else(|| Some(env::home_dir()?.join(".local/state")));
    Ok(state
        .context("there is no home to note refused PINs in; give --state-dir")?
        .join("hsm-agent"))
}

fn ask_for_pin() -> Result<Pin> {
    let typed = rpassword::prompt_password("PIN: ")
        .map_err(|error| anyhow!("the PIN can't be asked for ({error}); give --pin-file"))?;
    parse_pin(Zeroizing::new(typed).as_bytes()).map_err(|problem| anyhow!("the entry {problem}"))
}

fn list(contents: &Contents) -> Result<()> {
    print(String::from_iter(contents.secrets.keys().map(|path| format!("{path}\n"))).as_bytes())?;
    ensure!(
        contents.is_whole(),
        "the token may have lost a secret or is in mid-restore; list another one too. A stick's annex needs its agent's --state-dir"
    );
    Ok(())
}

fn value<'a>(
    contents: &'a Contents,
    path: &SecretPath,
    key: Option<&str>,
) -> Result<&'a SecretValue> {
    let secret = match contents.secrets.get(path) {
        Some(stored) => &stored.secret,
        None if contents.may_hide(path) => {
            bail!(
                "the token may have lost {path}, and can't tell; read another one, or a backup. A stick's annex needs its agent's --state-dir"
            )
        }
        None => bail!("the token holds no secret at {path}; leave out the path to list them"),
    };
    let keys: Vec<_> = secret.iter().map(|(key, _)| key).collect();
    let key = match (key, &keys[..]) {
        (Some(key), _) | (None, &[key]) => key,
        _ => bail!("{path} has the keys {keys:?}; pick one with --key"),
    };
    secret.get(key).with_context(|| format!("{path} has no key {key:?}; pick one of {keys:?}"))
}
