//! Loading a module. It is started once for a process, however many of its tokens are in use.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use cryptoki::{
    context::{CInitializeArgs, CInitializeFlags, Pkcs11},
    error::{Error, RvError},
    slot::{Slot, TokenInfo},
};

use super::{Fault, FaultKind, clockless, softhsm};
use crate::{OpenError, Selector};

/// Modules stay loaded: several don't survive being unloaded.
static MODULES: Mutex<BTreeMap<PathBuf, Arc<Mutex<Loaded>>>> = Mutex::new(BTreeMap::new());

struct Loaded {
    context: Pkcs11,
    users: usize,
    /// False if the embedding program started the module, and so must also end it.
    started_here: bool,
    claimed: BTreeSet<u64>,
}

/// A started module. The last one to be dropped ends it.
pub(super) struct Library {
    pub(super) context: Pkcs11,
    path: PathBuf,
    loaded: Arc<Mutex<Loaded>>,
    claim: Option<u64>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Library {
    pub(super) fn start(path: &Path) -> Result<Self, OpenError> {
        let failed = |cause: String| OpenError::Module { path: path.into(), cause };
        let path = path.canonicalize().unwrap_or_else(|_| path.into());
        let loaded = load(&path).map_err(|error| failed(chain(&error)))?;
        let mut module = lock(&loaded);
        if module.users == 0 {
            let arguments = CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK);
            module.started_here = match module.context.initialize(arguments) {
                Ok(()) => true,
                Err(Error::Pkcs11(RvError::CryptokiAlreadyInitialized, _)) => false,
                Err(error) => {
                    return Err(failed(Fault::from(error).to_string()));
                }
            };
        }
        module.users += 1;
        let context = module.context.clone();
        drop(module);
        Ok(Self { context, path, loaded, claim: None })
    }

    /// Whether dropping this ends the module.
    pub(super) fn is_sole_user(&self) -> bool {
        let module = lock(&self.loaded);
        module.users == 1 && module.started_here
    }

    pub(super) fn is_softhsm(&self) -> bool {
        let about = self.context.get_library_info();
        about.is_ok_and(|about| about.manufacturer_id() == softhsm::MAKER)
    }

    /// Each token that can be asked about itself. If none can, the last one's fault.
    pub(super) fn tokens(&self) -> Result<Vec<(Slot, TokenInfo)>, Fault> {
        let (mut tokens, mut fault) = (Vec::new(), None);
        for slot in self.context.get_slots_with_token()? {
            match self.token_info(slot) {
                Ok(token) => tokens.push((slot, token)),
                Err(failed) => fault = Some(failed),
            }
        }
        fault.filter(|_| tokens.is_empty()).map_or(Ok(tokens), Err)
    }

    pub(super) fn token_info(&self, slot: Slot) -> Result<TokenInfo, Fault> {
        self.context.get_token_info(slot).or_else(|error| match error {
            Error::ParseInt(_) | Error::Utf8(_) => {
                clockless::token_info(&self.path, slot).ok_or(error.into())
            }
            error => Err(error.into()),
        })
    }

    /// A login covers every session of a process, so two clients of one token would not be apart.
    pub(super) fn claim(&mut self, slot: Slot) -> Result<(), OpenError> {
        if !lock(&self.loaded).claimed.insert(slot.id()) {
            return Err(OpenError::InUse);
        }
        self.claim = Some(slot.id());
        Ok(())
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        let mut module = lock(&self.loaded);
        module.claimed.retain(|slot| Some(*slot) != self.claim);
        module.users -= 1;
        if module.users == 0
            && module.started_here
            && let Err(error) = self.context.clone().finalize()
        {
            tracing::debug!(error = %Fault::from(error), "the module did not end cleanly");
        }
    }
}

fn load(path: &Path) -> Result<Arc<Mutex<Loaded>>, Error> {
    let mut modules = lock(&MODULES);
    if let Some(loaded) = modules.get(path) {
        return Ok(loaded.clone());
    }
    let context = Pkcs11::new(path)?;
    let loaded = Loaded { context, users: 0, started_here: false, claimed: BTreeSet::new() };
    Ok(modules.entry(path.into()).or_insert(Arc::new(Mutex::new(loaded))).clone())
}

/// The loader's own words are at the end of the chain.
fn chain(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), chain)
}

/// The selector that matches this token alone.
pub(super) fn identify(slot: Slot, token: &TokenInfo) -> Selector {
    let (label, serial) = (token.label().into(), token.serial_number().into());
    Selector { label: Some(label), serial: Some(serial), slot: Some(slot.id()) }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        use RvError::*;
        let Error::Pkcs11(code, function) = error else { return Self::other(error.to_string()) };
        let kind = match code {
            DeviceRemoved
            | TokenNotPresent
            | TokenNotRecognized
            | SlotIdInvalid
            | SessionClosed
            | SessionHandleInvalid
            | UserNotLoggedIn
            | CryptokiNotInitialized => FaultKind::Disconnected,
            PinIncorrect | PinInvalid | PinLenRange => FaultKind::WrongPin,
            PinLocked => FaultKind::Locked,
            DeviceMemory => FaultKind::OutOfMemory,
            FunctionNotSupported
            | RandomNoRng
            | MechanismInvalid
            | MechanismParamInvalid
            | CurveNotSupported
            | DomainParamsInvalid
            | KeyFunctionNotPermitted
            | KeyTypeInconsistent
            | AttributeSensitive
            | AttributeTypeInvalid
            | AttributeValueInvalid
            | TemplateInconsistent
            | TemplateIncomplete => FaultKind::Unsupported,
            _ => FaultKind::Other,
        };
        Self::new(kind, format!("C_{function:?} gave {code:?}"))
    }
}
