//! Which token to open, and how.

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use hsm_core::Pin;

use crate::ProfileOverrides;

/// Which token to open, and how.
#[derive(Clone)]
#[non_exhaustive]
pub struct Pkcs11Config {
    /// The PKCS#11 module.
    pub module: PathBuf,
    /// Picks one of its tokens.
    pub selector: Selector,
    /// Gives the PIN.
    pub pins: Arc<dyn PinSource>,
    /// Where attempts to log in are recorded, so that a restart does not try a wrong PIN again.
    /// Without it, they are remembered only as long as the client lives.
    pub attempts_file: Option<PathBuf>,
    /// A directory on lasting storage for the token's census and its annex.
    ///
    /// The census lists its records, with no path or value, and tells which one is missing after
    /// damage. Without it, that is known only as long as the client lives. The annex holds, sealed,
    /// the history of a stick's secrets, the values that were allowed there, and a copy of
    /// everything during a renewal. Without it, a stick holds all that itself and is never renewed.
    pub census_dir: Option<PathBuf>,
    /// Limits that replace those of the token's profile.
    pub overrides: ProfileOverrides,
    /// A file that the agents of one machine share, so that their USB cards are written one after
    /// another and a power cut can damage only one.
    pub write_lock: Option<PathBuf>,
    /// How often the token is read again, to find what has decayed, less up to a tenth. A day by default.
    pub scrub_interval: Duration,
    /// After how long in one call the module counts as hung. 20 seconds by default. A call that
    /// may read a whole card gets six times as long.
    pub hang_after: Duration,
    /// Whether to leave the token exactly as it is: no change, no clearing up, and no new PIN.
    pub read_only: bool,
    /// Initialises a blank token if none that matches has a user PIN. Not with `read_only`.
    pub provision: Option<Provision>,
}

/// How to initialise a blank token. It gets the configured PIN, and an SO PIN that is thrown away.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Provision {
    /// The label to give it, of at most 32 bytes.
    pub label: String,
    /// A file on lasting storage. It holds the SO PIN until the token has its user PIN, so that a
    /// crash in between loses no token.
    pub journal: PathBuf,
}

impl Provision {
    /// With this label and this journal.
    pub fn new(label: impl Into<String>, journal: impl Into<PathBuf>) -> Self {
        Self { label: label.into(), journal: journal.into() }
    }
}

/// Picks a token. What is left out matches any, and exactly one token must match.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Selector {
    /// The token's label, with or without the ` (UserPIN)` that OpenSC adds.
    pub label: Option<String>,
    /// The token's serial number.
    pub serial: Option<String>,
    /// The slot's id, which may shift when devices come and go.
    pub slot: Option<u64>,
}

/// The PIN, and the one before it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pins {
    /// What the token's PIN should be.
    pub pin: Pin,
    /// A token that still has this PIN is changed to `pin`.
    pub previous: Option<Pin>,
}

/// Gives the PINs. It is asked about once a second, so a change takes effect without a restart.
pub trait PinSource: Send + Sync {
    /// The PINs as they are now. An error must not hold one.
    fn pins(&self) -> Result<Pins, Box<dyn std::error::Error + Send + Sync>>;
}

impl Pkcs11Config {
    /// The only token of this module.
    pub fn new(module: impl Into<PathBuf>, pins: impl PinSource + 'static) -> Self {
        Self {
            module: module.into(),
            selector: Selector::default(),
            pins: Arc::new(pins),
            attempts_file: None,
            census_dir: None,
            overrides: ProfileOverrides::default(),
            write_lock: None,
            scrub_interval: Duration::from_secs(24 * 60 * 60),
            hang_after: Duration::from_secs(20),
            read_only: false,
            provision: None,
        }
    }
}

impl fmt::Debug for Pkcs11Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Pkcs11Config");
        fields
            .field("module", &self.module)
            .field("selector", &self.selector)
            .finish_non_exhaustive()
    }
}

impl Pins {
    /// This PIN, with none before it.
    pub fn new(pin: Pin) -> Self {
        Self { pin, previous: None }
    }

    /// The same PIN, with this one before it.
    pub fn with_previous(self, previous: Option<Pin>) -> Self {
        Self { previous, ..self }
    }
}

impl PinSource for Pins {
    fn pins(&self) -> Result<Pins, Box<dyn std::error::Error + Send + Sync>> {
        Ok(self.clone())
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.label.as_ref().map(|label| format!("label {label:?}")),
            self.serial.as_ref().map(|serial| format!("serial {serial:?}")),
            self.slot.map(|slot| format!("slot {slot}")),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        f.write_str(&if parts.is_empty() { "any label".into() } else { parts.join(", ") })
    }
}
