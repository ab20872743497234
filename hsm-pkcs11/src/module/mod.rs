//! The few things that are asked of a PKCS#11 module, so that tests can supply one that lies.

mod clockless;
pub(crate) mod init;
mod library;
pub(crate) mod provision;
pub(crate) mod real;
mod softhsm;

use std::ops::RangeInclusive;

use hsm_core::Pin;
use zeroize::Zeroizing;

use self::softhsm::Folder;
use crate::OpenError;

/// Names an object until the next [`Module::disconnect`].
pub(crate) type Handle = u64;

/// One token of a module, with at most one session.
pub(crate) trait Module: Send {
    /// Starts the module, finds the token and opens a session, without logging in.
    fn connect(&mut self) -> Result<TokenFacts, OpenError>;
    /// Ends the session and the module, and with it whatever the module has cached.
    fn disconnect(&mut self);
    /// Asks the slot and the session: the token's own answers may come from a cache.
    fn check_present(&mut self) -> Result<(), Fault>;
    /// Sends the token a command that no module can answer for it, and that changes nothing.
    fn ping(&mut self) -> Result<(), Fault>;
    /// Whether the login still holds. On a card, another process can end it.
    fn is_logged_in(&mut self) -> Result<bool, Fault>;
    fn pin_tries(&mut self) -> Result<Tries, Fault>;
    fn log_in(&mut self, pin: &Pin) -> Result<(), Fault>;
    fn set_pin(&mut self, old: &Pin, new: &Pin) -> Result<(), Fault>;
    fn find_objects(&mut self) -> Result<Vec<Handle>, Fault>;
    fn describe(&mut self, object: Handle) -> Result<Object, Fault>;
    fn read(&mut self, object: Handle) -> Result<Zeroizing<Vec<u8>>, Fault>;
    fn create(&mut self, label: &str, value: &[u8], private: bool) -> Result<Handle, Fault>;
    fn destroy(&mut self, object: Handle) -> Result<(), Fault>;
    /// Makes a P-256 key pair that can't leave the token. Gives the public and the private key.
    fn generate_key(&mut self, label: &str) -> Result<[Handle; 2], Fault>;
    /// The ECDH secret of a private key and an uncompressed point.
    fn derive(&mut self, key: Handle, point: &[u8]) -> Result<Zeroizing<Vec<u8>>, Fault>;
    /// The token's files, if it is SoftHSM's.
    fn folder(&self) -> Option<&Folder> {
        None
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct TokenFacts {
    pub(crate) label: String,
    pub(crate) manufacturer: String,
    pub(crate) model: String,
    pub(crate) serial: String,
    pub(crate) firmware: String,
    pub(crate) slot: u64,
    /// The module's maker.
    pub(crate) library: String,
    pub(crate) library_version: (u8, u8),
    pub(crate) pin_bytes: Option<RangeInclusive<usize>>,
}

impl TokenFacts {
    pub(crate) fn is_opensc(&self) -> bool {
        self.library.contains("OpenSC")
    }

    pub(crate) fn is_yubihsm(&self) -> bool {
        self.model.to_lowercase().contains("yubihsm")
    }

    pub(crate) fn needs_restart_to_verify(&self) -> bool {
        self.is_opensc() && self.library_version >= (0, 24)
    }
}

/// What the token's flags say of the PIN tries, from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tries {
    #[default]
    All,
    Fewer,
    Final,
    Locked,
}

#[derive(Clone, Debug)]
pub(crate) struct Object {
    pub(crate) class: Class,
    pub(crate) label: Vec<u8>,
    pub(crate) application: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Data,
    PrivateKey,
    Other,
}

/// A failed call.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct Fault {
    pub(crate) kind: FaultKind,
    cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FaultKind {
    /// The token, the session or the login is gone. Nothing can be learnt about any object.
    Disconnected,
    WrongPin,
    Locked,
    OutOfMemory,
    /// The token did not keep a new object, and does not say why. A used-up Pico does that.
    NotKept,
    /// The disk under the token's files, or under its census or annex, has no room.
    DiskFull,
    /// The token does not do such a thing.
    Unsupported,
    Other,
}

impl Fault {
    pub(crate) fn new(kind: FaultKind, cause: impl Into<String>) -> Self {
        Self { kind, cause: cause.into() }
    }

    pub(crate) fn other(cause: impl Into<String>) -> Self {
        Self::new(FaultKind::Other, cause)
    }
}

/// Turns the failure of one object into `None`, and passes on that of the whole token.
pub(crate) fn tolerate<T>(result: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match result {
        Err(fault) if fault.kind == FaultKind::Disconnected => Err(fault),
        result => Ok(result.ok()),
    }
}
