#![doc = include_str!("../README.md")]

mod document;

use std::{
    collections::BTreeMap,
    io::{Read, Write},
};

use age::{
    Decryptor, Encryptor, IdentityFile, armor::ArmoredReader, scrypt, secrecy::SecretString,
};
use hsm_core::{SecretPath, Versioned};
use zeroize::Zeroizing;

/// The most bytes in a backup's file.
pub const LIMIT: u64 = 1 << 30;

/// Secrets with their metadata, versions and times, but without their history.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backup {
    /// Each secret.
    pub secrets: BTreeMap<SecretPath, Versioned>,
}

/// What a backup is encrypted to, or opened with.
pub struct Key(Kind);

enum Kind {
    Passphrase(SecretString),
    Recipients(Vec<Box<dyn age::Recipient + Send + Sync>>),
    Identities(Vec<Box<dyn age::Identity + Send + Sync>>),
}

/// Why a backup can't be made or opened. It never holds a value or a key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A recipient is not an age public key.
    #[error(
        "a recipient is not an age public key; give one that starts with age1, from `age-keygen -y`"
    )]
    Recipient,
    /// A file of identities is malformed.
    #[error("it is not a file of age identities; give the one that `age-keygen` wrote")]
    Identity,
    /// The key is of the wrong kind for this step.
    #[error(
        "a backup is made with recipients or a passphrase, and opened with an identity or a passphrase"
    )]
    KindOfKey,
    /// The key does not open the backup.
    #[error("the key or passphrase does not open this backup; give the one that it was made for")]
    WrongKey,
    /// The file is not whole.
    #[error("the file is cut short, damaged, or not in the age format; use another copy")]
    Damaged,
    /// What is inside is not a backup that this release can read, for the reason given.
    #[error("the file opens, but is no backup that this release can read: {0}")]
    Content(String),
}

#[allow(deprecated, reason = "X25519 is not post-quantum, but is what most `age-keygen`s make")]
fn recipient(text: &str) -> Option<Box<dyn age::Recipient + Send + Sync>> {
    match text.parse::<age::pq::Recipient>() {
        Ok(recipient) => Some(Box::new(recipient)),
        Err(_) => Some(Box::new(text.parse::<age::x25519::Recipient>().ok()?)),
    }
}

impl Key {
    /// A passphrase, to make a backup or to open one.
    pub fn passphrase(text: &str) -> Self {
        Self(Kind::Passphrase(text.into()))
    }

    /// Public keys, each of whose identities will open the backup.
    pub fn recipients<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<Self, Error> {
        let parsed = texts.into_iter().map(|text| recipient(text.trim()).ok_or(Error::Recipient));
        Ok(Self(Kind::Recipients(parsed.collect::<Result<_, _>>()?)))
    }

    /// The identities in the text of a file that `age-keygen` wrote.
    pub fn identities(text: &str) -> Result<Self, Error> {
        let tidy =
            Zeroizing::new(text.lines().flat_map(|line| [line.trim(), "\n"]).collect::<String>());
        let file = IdentityFile::from_buffer(tidy.as_bytes()).map_err(|_| Error::Identity)?;
        let identities = file.into_identities().ok().filter(|found| !found.is_empty());
        Ok(Self(Kind::Identities(identities.ok_or(Error::Identity)?)))
    }
}

impl Backup {
    /// The bytes of the file.
    pub fn encrypt(&self, key: &Key) -> Result<Vec<u8>, Error> {
        let encryptor = match &key.0 {
            Kind::Passphrase(passphrase) => Encryptor::with_user_passphrase(passphrase.clone()),
            Kind::Recipients(recipients) => {
                Encryptor::with_recipients(recipients.iter().map(|it| &**it as _))
                    .map_err(|_| Error::Recipient)?
            }
            Kind::Identities(_) => return Err(Error::KindOfKey),
        };
        let write = || {
            let mut output = encryptor.wrap_output(Vec::new())?;
            output.write_all(&document::encode(self)?)?;
            output.finish()
        };
        write().map_err(|error| Error::Content(error.kind().to_string()))
    }

    /// Opens a file, binary or armoured. It gives the whole backup, or nothing.
    pub fn decrypt(file: &[u8], key: &Key) -> Result<Self, Error> {
        let decryptor = Decryptor::new(ArmoredReader::new(file)).map_err(|_| Error::Damaged)?;
        let reader = match &key.0 {
            Kind::Passphrase(passphrase) => {
                // The default depends on this machine's speed, and a slow one must open a fast one's.
                let mut identity = scrypt::Identity::new(passphrase.clone());
                identity.set_max_work_factor(22);
                decryptor.decrypt([&identity as &dyn age::Identity].into_iter())
            }
            Kind::Identities(identities) => {
                decryptor.decrypt(identities.iter().map(|it| &**it as _))
            }
            Kind::Recipients(_) => return Err(Error::KindOfKey),
        };
        let mut reader = reader.map_err(|error| match error {
            age::DecryptError::NoMatchingKeys | age::DecryptError::DecryptionFailed => {
                Error::WrongKey
            }
            _ => Error::Damaged,
        })?;
        let mut plain = Zeroizing::new(Vec::with_capacity(file.len()));
        reader.read_to_end(&mut plain).map_err(|_| Error::Damaged)?;
        document::decode(&plain)
    }
}
