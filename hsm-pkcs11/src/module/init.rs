//! Preparing a token that has never been used.

use std::path::Path;

use cryptoki::{
    session::UserType,
    slot::{Slot, TokenInfo},
};
use hsm_core::Pin;

use super::{
    Fault, TokenFacts,
    library::{Library, identify},
    real::auth,
    softhsm::Folder,
};
use crate::{OpenError, Profile};

/// Gives the module's one unused token a label and its PINs. It blocks until that is done.
///
/// A token that has a user PIN is never touched. Cards with a procedure of their own, such as the
/// SmartCard-HSM, are better initialised with their makers' tools. A Pico HSM is refused.
pub fn initialize_token(
    module: &Path,
    label: &str,
    so_pin: &Pin,
    pin: &Pin,
) -> Result<(), OpenError> {
    let library = Library::start(module)?;
    let mut unused = library.tokens()?;
    if unused.iter().any(|(_, token)| token.user_pin_initialized() && token.label() == label) {
        return Err(OpenError::LabelTaken(label.into()));
    }
    unused.retain(|(_, token)| !token.user_pin_initialized());
    let (slot, token) = only_blank(unused)?;
    check_length(&token, pin)?;
    library.context.init_token(slot, &auth(so_pin), label).map_err(Fault::from)?;
    Ok(set_user_pin(&library, slot, so_pin, pin)?)
}

pub(super) fn only_blank(
    mut blank: Vec<(Slot, TokenInfo)>,
) -> Result<(Slot, TokenInfo), OpenError> {
    if blank.len() > 1 {
        let names = blank.iter().map(|(slot, token)| identify(*slot, token));
        return Err(OpenError::SeveralTokens(names.collect()));
    }
    let (slot, token) = blank.pop().ok_or(OpenError::NothingToInitialize)?;
    refuse_a_pico(token.manufacturer_id(), token.model(), token.serial_number())?;
    Ok((slot, token))
}

/// `C_InitToken` always sends a label, which crashes that firmware.
fn refuse_a_pico(manufacturer: &str, model: &str, serial: &str) -> Result<(), OpenError> {
    let is_blank_pico = manufacturer.is_empty() && model.starts_with("PKCS#15");
    let (manufacturer, model, serial) = (manufacturer.into(), model.into(), serial.into());
    let facts = TokenFacts { manufacturer, model, serial, ..TokenFacts::default() };
    if is_blank_pico || Profile::of(&facts) == Profile::PicoHsm {
        return Err(OpenError::Provision(
            "a Pico HSM crashes when it is initialised through PKCS#11; run \
             `sc-hsm-tool --initialize`, with no --label"
                .into(),
        ));
    }
    Ok(())
}

pub(super) fn check_length(token: &TokenInfo, pin: &Pin) -> Result<(), OpenError> {
    let (min, max) = (token.min_pin_length(), token.max_pin_length());
    (min..=max).contains(&pin.expose().len()).then_some(()).ok_or(OpenError::PinLength { min, max })
}

pub(super) fn set_user_pin(
    library: &Library,
    slot: Slot,
    so_pin: &Pin,
    pin: &Pin,
) -> Result<(), Fault> {
    let session = library.context.open_rw_session(slot)?;
    session.login(UserType::So, Some(&auth(so_pin)))?;
    let init_pin = || Ok(session.init_pin(&auth(pin))?);
    if library.is_softhsm()
        && let Some(folder) = Folder::find(library.token_info(slot)?.serial_number(), false)
    {
        let (outcome, kept) = folder.rewrite_token(init_pin);
        return kept.and(outcome).and_then(|()| folder.sync_new());
    }
    init_pin()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pico_is_never_initialised_and_the_refusal_has_the_command() {
        for (maker, model) in [("", "PKCS#15"), ("", "PKCS#15 emulated"), ("Pol Henarejos", "")] {
            let refusal = refuse_a_pico(maker, model, "").unwrap_err().to_string();
            assert!(refusal.contains("`sc-hsm-tool --initialize`"), "{refusal}");
        }
        for (maker, model) in [("www.CardContact.de", "PKCS#15 emulated"), ("", "SW   TPM")] {
            assert_eq!(refuse_a_pico(maker, model, ""), Ok(()));
        }
    }
}
