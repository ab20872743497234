//! A backup of one token, with no operator and no cluster.

use anyhow::{Result, ensure};
use hsm_backup::{Backup, Key};
use hsm_daemon::{DirectoryLock, read_word, write_private};

use crate::{cli::Export, contents::Contents, token};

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
    let config = token::configure(&args.token, &args.pkcs11_library, &args.pin_file)?;
    let _lock = DirectoryLock::take(&args.token.state_dir)?;
    let contents = Contents::read(config).await?;

    let (mut backup, whole) = (Backup::default(), contents.is_whole());
    backup.secrets = contents.secrets;
    ensure!(
        !backup.secrets.is_empty(),
        "the token holds no secret that can be read, so no backup is made"
    );
    write_private(&args.output, &backup.encrypt(&key)?)?;
    tracing::info!(secrets = backup.secrets.len(), file = %args.output.display(), "the backup is written");
    ensure!(
        whole,
        "the backup has all that can be read, but the token may have lost a secret; export another \
         too"
    );
    Ok(())
}
