//! A token of a real PKCS#11 module.

use std::{collections::BTreeMap, path::PathBuf};

use cryptoki::{
    error::{Error, RvError},
    mechanism::{
        Mechanism, MechanismType,
        elliptic_curve::{EcKdf, Ecdh1DeriveParams},
    },
    object::{Attribute, AttributeType, KeyType, ObjectClass, ObjectHandle},
    session::{Session, SessionState, UserType},
    slot::{Slot, TokenInfo},
    types::AuthPin,
};
use hsm_core::{Pin, random_bytes};
use zeroize::{Zeroize, Zeroizing};

use super::{
    Class, Fault, FaultKind, Handle, Module, Object, TokenFacts, Tries,
    library::{Library, identify},
    provision::Provisioner,
    softhsm::{self, Folder},
};
use crate::{OpenError, Pkcs11Config, Selector};

/// The object identifier of P-256, in DER.
const P256: [u8; 10] = [0x06, 0x08, 0x2a, 0x86, 0x48, 0xce, 0x3d, 0x03, 0x01, 0x07];

pub(crate) struct RealModule {
    path: PathBuf,
    selector: Selector,
    provisioner: Option<Provisioner>,
    read_only: bool,
    open: Option<Open>,
}

/// Fields are dropped in order: the session before its module.
struct Open {
    session: Session,
    slot: Slot,
    handles: BTreeMap<Handle, ObjectHandle>,
    folder: Option<Folder>,
    library: Library,
}

pub(super) fn auth(pin: &Pin) -> AuthPin {
    pin.expose().into()
}

/// OpenSC adds the PIN's name to a card's label, and cuts the label to make room for it.
pub(super) fn has_label(token: &TokenInfo, label: &str) -> bool {
    let stem = token.label().strip_suffix(" (UserPIN)");
    let was_cut = token.label().len() == 32;
    token.label() == label || stem.is_some_and(|it| it == label || was_cut && label.starts_with(it))
}

impl RealModule {
    pub(crate) fn new(config: &Pkcs11Config) -> Self {
        let wanted = config.provision.clone().filter(|_| !config.read_only);
        Self {
            path: config.module.clone(),
            selector: config.selector.clone(),
            provisioner: wanted.map(|wanted| Provisioner { wanted, pins: config.pins.clone() }),
            read_only: config.read_only,
            open: None,
        }
    }

    fn open(&mut self) -> Result<&mut Open, Fault> {
        self.open.as_mut().ok_or_else(|| Fault::new(FaultKind::Disconnected, "there is no session"))
    }
}

impl Selector {
    pub(super) fn matches(&self, slot: Slot, token: &TokenInfo) -> bool {
        self.label.as_ref().is_none_or(|label| has_label(token, label))
            && self.serial.as_ref().is_none_or(|serial| serial == token.serial_number())
            && self.slot.is_none_or(|id| id == slot.id())
    }

    fn pick(&self, mut tokens: Vec<(Slot, TokenInfo)>) -> Result<(Slot, TokenInfo), OpenError> {
        let names = |tokens: &[(Slot, TokenInfo)]| {
            tokens.iter().map(|(slot, it)| identify(*slot, it)).collect()
        };
        tokens.retain(|(_, token)| token.token_initialized());
        let present = names(&tokens);
        tokens.retain(|(slot, token)| self.matches(*slot, token));
        if tokens.is_empty() {
            return Err(OpenError::NoToken { selector: self.clone(), present });
        }
        // A blank Pico HSM says that it is initialised, so the PIN's flag decides.
        tokens.retain(|(_, token)| token.user_pin_initialized());
        if tokens.len() > 1 {
            return Err(OpenError::SeveralTokens(names(&tokens)));
        }
        tokens.pop().ok_or(OpenError::NotInitialized)
    }
}

impl Open {
    fn keep(&mut self, object: ObjectHandle) -> Handle {
        let handle = Handle::from(object.handle());
        self.handles.insert(handle, object);
        handle
    }

    fn object(&self, handle: Handle) -> Result<ObjectHandle, Fault> {
        self.handles.get(&handle).copied().ok_or_else(|| Fault::other("the object is gone"))
    }

    /// Runs a call that makes token objects, with values of about this many bytes.
    fn create<T>(
        &self,
        bytes: usize,
        call: impl FnOnce(&Session) -> Result<T, Error>,
    ) -> Result<T, Fault> {
        let call = || Ok(call(&self.session)?);
        match &self.folder {
            Some(folder) => folder.create(bytes as u64, call),
            None => call(),
        }
    }

    /// Runs a call that changes the state of the PIN, and says too whether that is on disk.
    fn with_pin<T>(&self, call: impl FnOnce(&Session) -> T) -> (T, Result<(), Fault>) {
        match &self.folder {
            Some(folder) => folder.rewrite_token(|| call(&self.session)),
            None => (call(&self.session), Ok(())),
        }
    }

    fn value(&self, object: ObjectHandle) -> Result<Zeroizing<Vec<u8>>, Fault> {
        match self.session.get_attributes(object, &[AttributeType::Value])?.pop() {
            Some(Attribute::Value(value)) => Ok(Zeroizing::new(value)),
            _ => Err(Fault::new(FaultKind::Unsupported, "the object shows no value")),
        }
    }
}

impl Module for RealModule {
    fn connect(&mut self) -> Result<TokenFacts, OpenError> {
        let mut library = Library::start(&self.path)?;
        // SoftHSM hides a token whose own file is cut, and a new one would be made in its place.
        if library.is_softhsm()
            && !self.read_only
            && softhsm::mend_tokens().map_err(OpenError::Token)?
        {
            drop(library);
            library = Library::start(&self.path)?;
        }
        if let Some(provisioner) = &self.provisioner
            && provisioner.run(&library, &self.selector)?
        {
            drop(library);
            library = Library::start(&self.path)?;
        }
        let (slot, token) = self.selector.pick(library.tokens()?)?;
        // A token that looks blank after it has had a PIN is faulty, and must not be erased.
        self.provisioner = None;
        library.claim(slot)?;
        let about = library.context.get_library_info().map_err(Fault::from)?;
        let session = library.context.open_rw_session(slot).map_err(Fault::from)?;
        let facts = TokenFacts {
            label: token.label().into(),
            manufacturer: token.manufacturer_id().into(),
            model: token.model().into(),
            serial: token.serial_number().into(),
            firmware: token.firmware_version().to_string(),
            slot: slot.id(),
            library: about.manufacturer_id().into(),
            library_version: (about.library_version().major(), about.library_version().minor()),
            pin_bytes: Some(token.min_pin_length()..=token.max_pin_length())
                .filter(|stated| !stated.is_empty() && *stated.end() > 0),
        };
        if facts.needs_restart_to_verify() && !library.is_sole_user() {
            let cause = "this OpenSC must be restarted to verify a write, so give each token a process of its own";
            return Err(OpenError::Token(cause.into()));
        }
        let folder = library.is_softhsm().then(|| Folder::find(&facts.serial, self.read_only));
        if let Some(None) = folder {
            tracing::warn!(
                "SoftHSM's files for this token were not found, so they are neither checked nor \
                 synced; set SOFTHSM2_CONF, and use its file backend"
            );
        }
        let folder = folder.flatten();
        self.open = Some(Open { session, slot, handles: BTreeMap::new(), folder, library });
        Ok(facts)
    }

    fn disconnect(&mut self) {
        self.open = None;
    }

    fn check_present(&mut self) -> Result<(), Fault> {
        let open = self.open()?;
        if !open.library.context.get_slot_info(open.slot)?.token_present() {
            return Err(Fault::new(FaultKind::Disconnected, "the token was removed"));
        }
        open.session.get_session_info()?;
        Ok(())
    }

    fn ping(&mut self) -> Result<(), Fault> {
        Ok(self.open()?.session.generate_random_slice(&mut [0; 8])?)
    }

    fn is_logged_in(&mut self) -> Result<bool, Fault> {
        Ok(self.open()?.session.get_session_info()?.session_state() == SessionState::RwUser)
    }

    fn pin_tries(&mut self) -> Result<Tries, Fault> {
        let open = self.open()?;
        Ok(match open.library.token_info(open.slot)? {
            token if token.user_pin_locked() => Tries::Locked,
            token if token.user_pin_final_try() => Tries::Final,
            token if token.user_pin_count_low() => Tries::Fewer,
            _ => Tries::All,
        })
    }

    fn log_in(&mut self, pin: &Pin) -> Result<(), Fault> {
        let open = self.open()?;
        let (outcome, kept) = open.with_pin(|it| it.login(UserType::User, Some(&auth(pin))));
        // The token can be read all the same.
        if let Err(fault) = kept.and_then(|()| open.folder.iter().try_for_each(Folder::sync_newest))
        {
            tracing::warn!(%fault, "the token's files may not be on disk");
        }
        match outcome {
            Err(Error::Pkcs11(RvError::UserAlreadyLoggedIn, _)) => Ok(()),
            result => Ok(result?),
        }
    }

    fn set_pin(&mut self, old: &Pin, new: &Pin) -> Result<(), Fault> {
        let (outcome, kept) = self.open()?.with_pin(|it| it.set_pin(&auth(old), &auth(new)));
        kept.and(outcome.map_err(Fault::from))
    }

    fn find_objects(&mut self) -> Result<Vec<Handle>, Fault> {
        let open = self.open()?;
        let objects = open.session.find_objects(&[])?;
        Ok(objects.into_iter().map(|object| open.keep(object)).collect())
    }

    fn describe(&mut self, object: Handle) -> Result<Object, Fault> {
        let open = self.open()?;
        let object = open.object(object)?;
        let (mut class, mut label, mut application) = (None, Vec::new(), Vec::new());
        for attribute in
            open.session.get_attributes(object, &[AttributeType::Class, AttributeType::Label])?
        {
            match attribute {
                Attribute::Class(ObjectClass::DATA) => class = Some(Class::Data),
                Attribute::Class(ObjectClass::PRIVATE_KEY) => class = Some(Class::PrivateKey),
                Attribute::Class(_) => class = Some(Class::Other),
                Attribute::Label(text) => label = text,
                _ => {}
            }
        }
        if class == Some(Class::Data)
            && !label.starts_with(crate::volume::FAMILY.as_bytes())
            && let Ok(mut found) =
                open.session.get_attributes(object, &[AttributeType::Application])
            && let Some(Attribute::Application(name)) = found.pop()
        {
            application = name;
        }
        let class = class.ok_or_else(|| Fault::other("the object has no class"))?;
        Ok(Object { class, label, application })
    }

    fn read(&mut self, object: Handle) -> Result<Zeroizing<Vec<u8>>, Fault> {
        let open = self.open()?;
        open.value(open.object(object)?)
    }

    fn create(&mut self, label: &str, value: &[u8], private: bool) -> Result<Handle, Fault> {
        let open = self.open()?;
        let mut template = vec![
            Attribute::Class(ObjectClass::DATA),
            Attribute::Token(true),
            Attribute::Label(label.into()),
        ];
        template.extend(private.then_some(Attribute::Private(true)));
        template.push(Attribute::Value(value.into()));
        let created = open.create(value.len(), |session| session.create_object(&template));
        if let Some(Attribute::Value(value)) = template.last_mut() {
            value.zeroize();
        }
        Ok(open.keep(created?))
    }

    fn destroy(&mut self, object: Handle) -> Result<(), Fault> {
        let open = self.open()?;
        open.session.destroy_object(open.object(object)?)?;
        open.handles.remove(&object);
        open.folder.iter().try_for_each(Folder::sync)
    }

    fn generate_key(&mut self, label: &str) -> Result<[Handle; 2], Fault> {
        let open = self.open()?;
        let offered = open.library.context.get_mechanism_list(open.slot)?;
        if ![MechanismType::ECC_KEY_PAIR_GEN, MechanismType::ECDH1_DERIVE]
            .iter()
            .all(|it| offered.contains(it))
        {
            return Err(Fault::new(FaultKind::Unsupported, "the token offers no ECDH"));
        }
        // Some tokens take an id of two bytes only.
        let both = [
            Attribute::Token(true),
            Attribute::Label(label.into()),
            Attribute::Id(random_bytes::<2>().into()),
        ];
        let public = [Attribute::EcParams(P256.into())];
        let private = [
            Attribute::Private(true),
            Attribute::Sensitive(true),
            Attribute::Extractable(false),
            Attribute::Derive(true),
        ];
        let (public, private) = ([&both[..], &public].concat(), [&both[..], &private].concat());
        let (public, private) = open.create(0, |session| {
            session.generate_key_pair(&Mechanism::EccKeyPairGen, &public, &private)
        })?;
        Ok([open.keep(public), open.keep(private)])
    }

    fn derive(&mut self, key: Handle, point: &[u8]) -> Result<Zeroizing<Vec<u8>>, Fault> {
        let open = self.open()?;
        let mechanism = Mechanism::Ecdh1Derive(Ecdh1DeriveParams::new(EcKdf::null(), point));
        let template = [
            Attribute::Class(ObjectClass::SECRET_KEY),
            Attribute::KeyType(KeyType::GENERIC_SECRET),
            Attribute::Token(false),
            Attribute::Sensitive(false),
            Attribute::Extractable(true),
            Attribute::ValueLen(32.into()),
        ];
        let secret = open.session.derive_key(&mechanism, open.object(key)?, &template)?;
        let value = open.value(secret);
        // If this fails, the object ends with the session.
        drop(open.session.destroy_object(secret));
        value
    }

    fn folder(&self) -> Option<&Folder> {
        self.open.as_ref()?.folder.as_ref()
    }
}
