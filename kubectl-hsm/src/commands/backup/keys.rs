//! The flags that name a backup's keys, and opening a file with them.

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use hsm_backup::{Backup, Key, LIMIT, Prompt};
use zeroize::Zeroizing;

use crate::{input, output::note, prompt};

/// Room for the most recipients that a backup may have, of the longest kind and in UTF-16.
const KEY_FILE_LIMIT: u64 = 4 << 20;

#[derive(Args)]
pub(super) struct SealingKey {
    /// A public key that can open it, of age, an age plugin or SSH; repeat it for more [default: ask for a passphrase]
    #[arg(long, short, value_name = "KEY")]
    recipient: Vec<String>,
    /// Holds such keys, one on each line; repeat it for more
    #[arg(long, short = 'R', value_name = "FILE")]
    recipients_file: Vec<PathBuf>,
    /// Holds the passphrase
    #[arg(long, value_name = "FILE", conflicts_with_all = ["recipient", "recipients_file"])]
    passphrase_file: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct OpeningKey {
    /// The file of age identities, or the private SSH key, that opens it [default: ask for a passphrase]
    #[arg(long, short, value_name = "FILE")]
    identity: Option<PathBuf>,
    /// Holds the passphrase
    #[arg(long, value_name = "FILE", conflicts_with = "identity")]
    passphrase_file: Option<PathBuf>,
}

impl SealingKey {
    pub(super) fn is_given(&self) -> bool {
        !self.recipient.is_empty()
            || !self.recipients_file.is_empty()
            || self.passphrase_file.is_some()
    }

    pub(super) fn read(self) -> Result<Key> {
        let mut recipients = self.recipient;
        for file in &self.recipients_file {
            recipients.extend(recipients_in(file)?);
        }
        if recipients.is_empty() {
            return passphrase(self.passphrase_file, || prompt::hidden_twice("Passphrase"));
        }
        if recipients.iter().any(|it| it.contains("age1tag1") || it.contains("age1tagpq1")) {
            note(
                "a plugin opens what is encrypted to an age1tag key only if it knows version 2 of those stanzas; check once with `kubectl hsm backup verify --offline`",
            );
        }
        Ok(Key::recipients_with(recipients.iter().map(String::as_str), Arc::new(User))?)
    }
}

/// A line that is refused is named by its number alone, as it may be a private key.
fn recipients_in(file: &Path) -> Result<Vec<String>> {
    let mut recipients = Vec::new();
    for (number, line) in (1..).zip(read_text(file)?.split(['\n', '\r']).map(str::trim)) {
        if !line.is_empty() && !line.starts_with('#') {
            Key::recipients([line]).with_context(|| format!("{file:?}, line {number}"))?;
            recipients.push(line.to_owned());
        }
    }
    ensure!(!recipients.is_empty(), "{file:?} holds no recipient; put a public key on each line");
    Ok(recipients)
}

impl OpeningKey {
    /// All of the file is checked here, before the operator hears of it.
    pub(crate) fn open(self, file: &Path) -> Result<Backup> {
        // It is not quoted, as it may be a key that is given in place of its file's name.
        ensure!(
            self.identity.as_ref().is_none_or(|it| it.exists() || it == "-"),
            "--identity takes the name of a file, and there is no such file"
        );
        let bytes = read_backup(file)?;
        let unopened = || format!("{file:?} can't be opened");
        let key = match Backup::needs_passphrase(&bytes).with_context(unopened)? {
            true => self.passphrase(file)?,
            false => self.identities(file)?,
        };
        Backup::decrypt(&bytes, &key).with_context(unopened)
    }

    fn passphrase(self, file: &Path) -> Result<Key> {
        ensure!(
            self.identity.is_none(),
            "{file:?} was made with a passphrase, so an identity does not open it; leave out --identity"
        );
        passphrase(self.passphrase_file, || prompt::hidden("Passphrase: "))
    }

    fn identities(self, file: &Path) -> Result<Key> {
        let identity = self.identity.with_context(|| {
            format!("{file:?} was made for recipients, so a passphrase does not open it; give --identity FILE")
        })?;
        let text = read_text(&identity)?;
        ensure!(
            !text.trim().is_empty(),
            "{identity:?} is empty; give the file with the private key"
        );
        Key::identities_with(&text, Arc::new(User)).with_context(|| format!("{identity:?}"))
    }
}

fn read_backup(file: &Path) -> Result<Zeroizing<Vec<u8>>> {
    ensure!(
        file != "-" || !io::stdin().is_terminal(),
        "standard input is a terminal; pipe the backup in, or name its file"
    );
    let bytes = input::read(file, LIMIT)?;
    ensure!(
        !bytes.is_empty(),
        "{file:?} is empty, so whatever wrote it has failed; use another copy"
    );
    // A backup in armour is text, which an editor may have saved in any of its encodings.
    Ok(match hsm_input::text_of(&bytes) {
        Ok(text) if text.trim_start().starts_with("-----") => text.as_bytes().to_vec().into(),
        _ => bytes,
    })
}

fn read_text(file: &Path) -> Result<Zeroizing<String>> {
    hsm_input::text_of(&input::read(file, KEY_FILE_LIMIT)?).with_context(|| format!("{file:?}"))
}

fn passphrase(
    file: Option<PathBuf>,
    ask: impl FnOnce() -> Result<Zeroizing<String>>,
) -> Result<Key> {
    let text = match file {
        Some(file) => read_text(&file)?.trim().to_owned().into(),
        None if !prompt::can_ask() => {
            bail!("standard input is the file and can't also answer; give --passphrase-file")
        }
        None => ask()?,
    };
    ensure!(!text.is_empty() && !text.contains('\n'), "a passphrase is one line, and not empty");
    Ok(Key::passphrase(&text))
}

struct User;

impl Prompt for User {
    fn show(&self, message: &str) {
        note(message);
    }

    fn ask(&self, question: &str) -> Option<String> {
        Some(prompt::line(&format!("{question} ")).ok()??.to_string())
    }

    fn ask_hidden(&self, question: &str) -> Option<Zeroizing<String>> {
        prompt::hidden(&format!("{}: ", question.trim_end_matches([':', ' ']))).ok()
    }
}
