//! SSH keys as recipients and identities.

#![allow(deprecated, reason = "SSH keys are not post-quantum, but are what many people have")]

use age::ssh::{self, ParseRecipientKeyError, UnsupportedKey};
use zeroize::Zeroizing;

use super::{Identity, Prompt, Recipient};
use crate::Error;

fn unsupported(kind: &str) -> Error {
    Error::SshKey(format!("age takes the types ssh-ed25519 and ssh-rsa, and this is {kind:.64}"))
}

/// The line of a `.pub` file: a type, a key, and any comment.
pub(super) fn recipient(line: &str) -> Result<Recipient, Error> {
    let words: Vec<_> = line.split_whitespace().collect();
    let [kind, key, comment @ ..] = &words[..] else { return Err(Error::Recipient) };
    let recipient =
        format!("{kind} {key} ").parse::<ssh::Recipient>().map_err(|error| match error {
            ParseRecipientKeyError::Unsupported(kind) => unsupported(&kind),
            ParseRecipientKeyError::RsaModulusTooSmall => {
                Error::SshKey("it has fewer than 2048 bits; make a new one".into())
            }
            ParseRecipientKeyError::RsaModulusTooLarge => {
                Error::SshKey("it has more bits than age takes; give an ssh-ed25519 key".into())
            }
            _ => Error::Recipient,
        })?;
    // Joining files that lack a last newline makes one key the comment of another.
    let is_key =
        |word: &&str| word.len() > 60 && (word.starts_with("AAAA") || word.contains("age1"));
    if comment.iter().any(is_key) {
        return Err(Error::SeveralKeys);
    }
    Ok(Box::new(recipient))
}

/// A passphrase is asked for here, once. The age crate would ask again for each recipient.
pub(super) fn identity(text: &str, prompt: &dyn Prompt) -> Result<Identity, Error> {
    let rewrite = || {
        let advice = "its file is in a format that age does not read; rewrite it with `ssh-keygen -p -f FILE`";
        Error::SshKey(advice.into())
    };
    let mut tidy = Zeroizing::new(String::with_capacity(text.len() + 1));
    tidy.extend(super::lines(text).flat_map(|line| [line, "\n"]));
    if tidy.starts_with("-----BEGIN PRIVATE KEY") || tidy.contains("Proc-Type: 4,ENCRYPTED") {
        return Err(rewrite());
    }
    match ssh::Identity::from_buffer(tidy.as_bytes(), None).map_err(|_| Error::Identity)? {
        plain @ ssh::Identity::Unencrypted(_) => Ok(Box::new(plain)),
        ssh::Identity::Encrypted(key) => {
            let passphrase = prompt.ask_hidden("Passphrase of the SSH key").ok_or_else(|| {
                Error::SshKey("it has a passphrase, and nobody can be asked for it".into())
            })?;
            let plain = key.decrypt(passphrase.as_str().into());
            let plain = plain.map_err(|_| Error::SshKey("the passphrase is wrong".into()))?;
            Ok(Box::new(ssh::Identity::from(plain)))
        }
        ssh::Identity::Unsupported(UnsupportedKey::Hardware(kind) | UnsupportedKey::Type(kind)) => {
            Err(unsupported(&kind))
        }
        ssh::Identity::Unsupported(_) => Err(rewrite()),
    }
}
