//! The memory of refused PINs, which keeps a restart from trying one again.
//!
//! A PIN is short, so any full hash of it can be reversed. Of a PIN that is being tried, nothing is
//! recorded but that it is. Of a refused one, two bytes of a slow, salted hash.

use std::{fs, io, num::NonZeroU32, path::PathBuf};

use hsm_core::{Pin, random_bytes};
use ring::pbkdf2;

use crate::{OpenError, files, module::Tries};

const ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).expect("not zero");
const LEVELS: [Tries; 4] = [Tries::All, Tries::Fewer, Tries::Final, Tries::Locked];

/// Which of the configured PINs is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Current,
    Previous,
}

pub(crate) struct Attempts {
    file: Option<PathBuf>,
    record: AttemptRecord,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct AttemptRecord {
    /// What the token's flags said when this was written.
    tries: Tries,
    /// A login that began, and is not known to have ended.
    unfinished: Option<Role>,
    /// Each a salt, and the short hash of a PIN.
    refused: Vec<[u8; 18]>,
}

fn fingerprint(salt: &[u8], pin: &Pin) -> [u8; 2] {
    let mut hash = [0; 2];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, salt, pin.expose().as_bytes(), &mut hash);
    hash
}

impl Attempts {
    pub(crate) fn new(file: Option<PathBuf>) -> Self {
        Self { file, record: AttemptRecord::default() }
    }

    /// Reads the record, and squares it with the token's flags. `pin_in` gives the PIN of a role.
    pub(crate) fn review<'a>(
        &mut self,
        tries: Tries,
        pin_in: impl Fn(Role) -> Option<&'a Pin>,
    ) -> Result<(), OpenError> {
        if let Some(file) = &self.file {
            self.record = match fs::read_to_string(file) {
                Ok(text) => {
                    AttemptRecord::parse(&text).ok_or_else(|| self.failure("it is malformed"))?
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => AttemptRecord::default(),
                Err(error) => return Err(self.failure(error)),
            };
        }
        let unfinished = self.record.unfinished.and_then(pin_in);
        match unfinished {
            // Tries come back only with a good login, or with another token.
            _ if tries < self.record.tries => self.forget(),
            Some(pin) if tries > self.record.tries => self.refused(pin, tries),
            _ => Ok(()),
        }
    }

    pub(crate) fn was_refused(&self, pin: &Pin) -> bool {
        self.record.refused.iter().any(|entry| fingerprint(&entry[..16], pin) == entry[16..])
    }

    pub(crate) fn begin(&mut self, role: Role, tries: Tries) -> Result<(), OpenError> {
        (self.record.unfinished, self.record.tries) = (Some(role), tries);
        self.save()
    }

    pub(crate) fn refused(&mut self, pin: &Pin, tries: Tries) -> Result<(), OpenError> {
        let mut entry = random_bytes::<18>();
        let hash = fingerprint(&entry[..16], pin);
        entry[16..].copy_from_slice(&hash);
        self.record.refused.push(entry);
        (self.record.unfinished, self.record.tries) = (None, tries);
        self.save()
    }

    pub(crate) fn forget(&mut self) -> Result<(), OpenError> {
        self.record = AttemptRecord::default();
        self.save()
    }

    fn save(&self) -> Result<(), OpenError> {
        let Some(file) = &self.file else { return Ok(()) };
        files::replace_or_overwrite(file, self.record.to_text().as_bytes())
            .map_err(|error| self.failure(error.kind()))
    }

    fn failure(&self, cause: impl ToString) -> OpenError {
        OpenError::Attempts {
            path: self.file.clone().unwrap_or_default(),
            cause: cause.to_string(),
        }
    }
}

impl AttemptRecord {
    fn to_text(&self) -> String {
        let mut text = format!("tries {:?}\n", self.tries);
        text.extend(self.unfinished.map(|role| format!("trying {role:?}\n")));
        text.extend(self.refused.iter().map(|entry| format!("refused {}\n", hex::encode(entry))));
        text
    }

    fn parse(text: &str) -> Option<Self> {
        let mut record = Self::default();
        for line in text.lines() {
            match line.split_once(' ')? {
                ("tries", name) => {
                    record.tries = LEVELS.into_iter().find(|it| format!("{it:?}") == name)?
                }
                ("trying", "Current") => record.unfinished = Some(Role::Current),
                ("trying", "Previous") => record.unfinished = Some(Role::Previous),
                ("refused", entry) => {
                    record.refused.push(hex::decode(entry).ok()?.try_into().ok()?)
                }
                _ => return None,
            }
        }
        Some(record)
    }
}
