//! Initialising a blank token on the way to opening it.
//!
//! It takes two calls, and the second needs the SO PIN that the first has set. Between them a TPM
//! claims to have a user PIN, and a SmartCard-HSM has one that OpenSC has cut from the SO PIN. So
//! the SO PIN is kept in a file until both are done. No secret is stored on the token before that.

use std::{fs, io, path::PathBuf, sync::Arc};

use cryptoki::slot::{Slot, TokenInfo};
use hsm_core::{Pin, random_bytes};
use zeroize::Zeroizing;

use super::{
    Fault, FaultKind,
    init::{check_length, only_blank, set_user_pin},
    library::Library,
    real::{auth, has_label},
};
use crate::{OpenError, PinSource, Provision, Selector, files};

pub(crate) struct Provisioner {
    pub(crate) wanted: Provision,
    pub(crate) pins: Arc<dyn PinSource>,
}

impl Provisioner {
    /// Says whether a token was changed, after which the module must be started anew.
    pub(super) fn run(&self, library: &Library, selector: &Selector) -> Result<bool, OpenError> {
        let (label, tokens) = (&self.wanted.label, library.tokens()?);
        let labelled = tokens.iter().find(|(_, it)| it.token_initialized() && has_label(it, label));
        if let Some((slot, token)) = labelled
            && let Some(so_pin) = self.noted_so_pin()?
        {
            // Only the token that was given this SO PIN accepts it, so no other can be changed.
            let pin = self.pin_for(token)?;
            return self.conclude(set_user_pin(library, *slot, &so_pin, &pin));
        }
        if tokens.iter().any(|(slot, it)| it.user_pin_initialized() && selector.matches(*slot, it))
        {
            return Ok(false);
        }
        let Some((slot, token)) = self.choose(library, selector, tokens)? else { return Ok(false) };
        let (pin, so_pin) = (self.pin_for(&token)?, self.so_pin()?);
        let initialized = library.context.init_token(slot, &auth(&so_pin), label);
        let initialized = initialized.map_err(Fault::from);
        self.conclude(initialized.and_then(|()| set_user_pin(library, slot, &so_pin, &pin)))
    }

    fn choose(
        &self,
        library: &Library,
        selector: &Selector,
        mut tokens: Vec<(Slot, TokenInfo)>,
    ) -> Result<Option<(Slot, TokenInfo)>, OpenError> {
        let label = &self.wanted.label;
        // SoftHSM and a TPM always have a spare slot, so a token that is made and then not picked
        // would be made again and again.
        let is_made =
            tokens.iter().any(|(_, it)| it.user_pin_initialized() && has_label(it, label));
        let slots = library.context.get_slots_with_token().map_err(Fault::from)?.len();
        let answered = tokens.len();
        let place = Selector { label: None, ..selector.clone() };
        tokens.retain(|(slot, it)| !it.user_pin_initialized() && place.matches(*slot, it));
        let obstacle = match &selector.label {
            _ if is_made || tokens.is_empty() => return Ok(None),
            Some(picked) if picked != label => {
                format!(
                    "it would get the label {label:?}, but {picked:?} is picked; give one label"
                )
            }
            _ if answered < slots => {
                "another token does not answer; mend or remove that one".into()
            }
            _ if self.refusal().exists() => self.after_refusal(),
            _ => return only_blank(tokens).map(Some),
        };
        Err(OpenError::Provision(obstacle))
    }

    fn pin_for(&self, token: &TokenInfo) -> Result<Pin, OpenError> {
        let pins = self.pins.pins().map_err(|error| OpenError::PinSource(error.to_string()))?;
        check_length(token, &pins.pin).map(|()| pins.pin)
    }

    fn noted_so_pin(&self) -> Result<Option<Pin>, OpenError> {
        match fs::read_to_string(&self.wanted.journal).map(Zeroizing::new) {
            Ok(text) => Ok(Some(text.as_str().into())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.unkept(&error)),
        }
    }

    fn so_pin(&self) -> Result<Pin, OpenError> {
        if let Some(noted) = self.noted_so_pin()? {
            return Ok(noted);
        }
        // A SmartCard-HSM takes exactly 16 hex digits.
        let digits = Zeroizing::new(hex::encode(Zeroizing::new(random_bytes::<8>())));
        files::replace(&self.wanted.journal, digits.as_bytes()).map_err(|it| self.unkept(&it))?;
        Ok(digits.as_str().into())
    }

    /// Throws the SO PIN away, unless it may still be needed.
    fn conclude(&self, outcome: Result<(), Fault>) -> Result<bool, OpenError> {
        let discard = || files::remove(&self.wanted.journal).map_err(|error| self.unkept(&error));
        match outcome {
            Ok(()) => {
                discard()?;
                tracing::info!(label = self.wanted.label, "the token is initialised");
                Ok(true)
            }
            // An SO PIN has few tries too, and nothing unblocks it.
            Err(fault) if matches!(fault.kind, FaultKind::WrongPin | FaultKind::Locked) => {
                files::replace(&self.refusal(), b"").map_err(|error| self.unkept(&error))?;
                discard().and(Err(OpenError::Provision(self.after_refusal())))
            }
            Err(fault) => Err(OpenError::Provision(fault.to_string())),
        }
    }

    fn refusal(&self) -> PathBuf {
        self.wanted.journal.with_added_extension("refused")
    }

    fn after_refusal(&self) -> String {
        let file = self.refusal();
        format!("it has an SO PIN already; initialise it by hand, or remove {file:?} to try again")
    }

    fn unkept(&self, error: &io::Error) -> OpenError {
        let (file, cause) = (&self.wanted.journal, error.kind());
        OpenError::Provision(format!("{file:?} can't be kept ({cause}); mend its directory"))
    }
}
