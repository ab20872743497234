//! A backup of one token, with no operator and no cluster.

use anyhow::{Result, ensure};
use hsm_backup::{Backup, Key};
use hsm_core::{Blindspots, HsmClient};
use hsm_daemon::{DirectoryLock, read_word, write_private};
use hsm_legacy::Outcome;
use hsm_pkcs11::Pkcs11Client;

use crate::{cli::Export, token};

pub(crate) async fn run(args: Export) -> Result<()> {
    ensure!(
        !args.output.exists(),
        "{:?} exists, and is never overwritten; choose another --output",
        args.output
    );
    let key = match &args.passphrase_file {
        Some(file) => Key::passphrase(&read_word(file)?),
        None => Key::recipients(args.recipient.iter().map(String::as_str))?,
    };
    let mut config = token::configure(&args.token, &args.pkcs11_library, &args.pin_file)?;
    config.read_only = true;
    let _lock = DirectoryLock::take(&args.token.state_dir)?;
    let token = Pkcs11Client::open(config).await?;
    let read = read_all(&token).await;
    token.close().await?;

    let (backup, whole) = read?;
    ensure!(
        !backup.secrets.is_empty(),
        "the token holds no secret that can be read, so no backup is made"
    );
    write_private(&args.output, &backup.encrypt(&key)?)?;
    tracing::info!(secrets = backup.secrets.len(), file = %args.output.display(), "the backup is written");
    ensure!(
        whole,
        "the backup has all that can be read, but some of the token can't; export another too"
    );
    Ok(())
}

/// The secrets, and whether nothing is left out.
async fn read_all(token: &Pkcs11Client) -> Result<(Backup, bool)> {
    let (mut backup, inventory) = (Backup::default(), token.inventory(None).await?);
    let mut whole = inventory.blindspots == Blindspots::None;
    // Once a migration has ended, any older objects that are left are not the secrets any more.
    let set = inventory.entries.iter().find_map(|entry| entry.inline.as_ref()?.set());
    let objects = if set.is_none_or(|set| set.migrating) {
        token.legacy_objects(None).await?
    } else {
        Vec::new()
    };
    whole &= objects.iter().all(|object| object.value.is_some());
    for resolved in hsm_legacy::resolve(&[(String::new(), objects)]) {
        match resolved.outcome {
            Outcome::Live(path, stored) => drop(backup.secrets.insert(path, (*stored).clone())),
            Outcome::Unfit(why) => {
                tracing::warn!(name = resolved.name, why, "a secret is left out");
                whole = false;
            }
            _ => {}
        }
    }
    for entry in &inventory.entries {
        let record = token.read(&entry.key).await?;
        if let Some((path, stored)) =
            entry.key.path().zip(record.as_ref().and_then(|it| it.secret()))
        {
            backup.secrets.insert(path.clone(), (**stored).clone());
        }
    }
    Ok((backup, whole))
}
