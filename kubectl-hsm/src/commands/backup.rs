//! Making and restoring backups.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use hsm_backup::{Backup, Key, LIMIT};
use hsm_core::{SecretPath, Versioned};
use zeroize::Zeroizing;

use super::import::{Planned, carry_out, preview};
use crate::{
    api::{Api, whole},
    cli::{Consent, Globals},
    input,
    output::{items, progress, say},
    prompt,
};

fn read_text(file: &Path) -> Result<Zeroizing<String>> {
    hsm_input::text_of(&input::read(file, 1 << 20)?).with_context(|| format!("{file:?}"))
}

fn passphrase(
    file: Option<PathBuf>,
    ask: impl FnOnce() -> Result<Zeroizing<String>>,
) -> Result<Key> {
    let text =
        file.map_or_else(ask, |file| read_text(&file).map(|text| text.trim().to_owned().into()))?;
    ensure!(!text.is_empty() && !text.contains('\n'), "a passphrase is one line, and not empty");
    Ok(Key::passphrase(&text))
}

pub(super) async fn backup(
    globals: &Globals,
    file: &Path,
    recipients: &[String],
    passphrase_file: Option<PathBuf>,
) -> Result<()> {
    ensure!(!file.exists(), "{file:?} exists, and is never overwritten; choose another name");
    let key = match recipients {
        [] => passphrase(passphrase_file, || prompt::hidden_twice("Passphrase"))?,
        _ => Key::recipients(recipients.iter().map(String::as_str))?,
    };
    let api = &mut Api::connect(globals).await?;
    // A list is filtered without a word, and a backup that seems whole and is not is worse than none.
    let me = api.get("/auth/whoami").await?;
    let lists_all =
        items(&me["rights"]).iter().any(|right| right["verb"] == "list" && right["paths"] == "**");
    ensure!(
        lists_all,
        "a backup needs the right to list and read every secret; bind the role hsm-secrets-reader"
    );

    let (names, omission) = api.names_and_omission("stale=false").await?;
    let mut backup = Backup::default();
    for name in progress("Reading", names.len()).wrap_iter(names.iter()) {
        if let Some(stored) = api.read(name).await? {
            backup.secrets.insert(SecretPath::from_stored(name)?, stored.content);
        }
    }
    ensure!(!backup.secrets.is_empty(), "there are no secrets, so no backup is made");
    let encrypted = backup.encrypt(&key)?;
    let write = || {
        let mut draft =
            tempfile::NamedTempFile::new_in(std::path::absolute(file)?.parent().unwrap_or(file))?;
        draft.write_all(&encrypted)?;
        draft.as_file().sync_all()?;
        std::io::Result::Ok(draft.persist_noclobber(file)?)
    };
    write().with_context(|| format!("{file:?} can't be written"))?;
    say!("Backed up {} secrets to {file:?}.", backup.secrets.len());
    omission.map_or(Ok(()), |omission| bail!("the backup is not whole: {omission}"))
}

/// All of the file is checked before the operator hears of it.
pub(super) fn open(
    file: &Path,
    identity: Option<PathBuf>,
    passphrase_file: Option<PathBuf>,
) -> Result<Backup> {
    let bytes = input::read(file, LIMIT)?;
    let key = match identity {
        Some(file) if !file.exists() && file.as_os_str() != "-" => {
            bail!("--identity takes the name of a file, and there is no such file")
        }
        Some(file) => Key::identities(&read_text(&file)?).with_context(|| format!("{file:?}"))?,
        None => {
            passphrase(passphrase_file, || prompt::hidden("Passphrase (or give --identity): "))?
        }
    };
    Backup::decrypt(&bytes, &key).with_context(|| format!("nothing is restored from {file:?}"))
}

pub(super) async fn restore(
    api: &mut Api,
    backup: Backup,
    overwrite: bool,
    consent: Consent,
) -> Result<()> {
    let (mut plan, mut newer, total) = (Vec::new(), Vec::new(), backup.secrets.len());
    // The API tells times in whole seconds.
    let age = |it: &Versioned| (it.written_at_ms / 1000, it.version);
    for (path, saved) in progress("Comparing", total).wrap_iter(backup.secrets.into_iter()) {
        match api.read(path.as_str()).await? {
            Some(stored) if stored.content.secret == saved.secret => {}
            Some(stored) if age(&stored.content) >= age(&saved) && !overwrite => newer.push(path),
            replaces => {
                let mut body = whole(&saved.secret);
                body["import"] = true.into();
                body["metadata"]["labels"][Versioned::VERSION_LABEL] =
                    saved.version.to_string().into();
                body["metadata"]["labels"][Versioned::TIMESTAMP_LABEL] =
                    jiff::Timestamp::try_from(saved.written_at())?.to_string().into();
                plan.push(Planned { path, body, replaces });
            }
        }
    }
    preview(&plan)?;
    for path in &newer {
        say!("= {path} stays, as it is newer than the backup's (--overwrite replaces it)");
    }
    say!(
        "{} to write, {} newer, {} the same. Secrets that are not in the backup stay.",
        plan.len(),
        newer.len(),
        total - plan.len() - newer.len()
    );
    if !plan.is_empty() && consent.given("Restore?")? {
        say!("Restored {} secrets.", carry_out(api, &plan).await?);
    }
    Ok(())
}
