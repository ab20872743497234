//! Preparing a token that has never been used.

use std::path::Path;

use cryptoki::session::UserType;
use hsm_core::Pin;

use super::{
    Fault,
    library::{Library, identify},
    real::auth,
};
use crate::OpenError;

/// Gives the module's one unused token a label and its PINs. It blocks until that is done.
///
/// A token that has a user PIN is never touched. Cards with a procedure of their own, such as the
/// SmartCard-HSM and the Pico HSM, are better initialised with their makers' tools.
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
    let (slot, token) = match unused.as_slice() {
        [] => return Err(OpenError::NothingToInitialize),
        [only] => only,
        several => {
            let names = several.iter().map(|(slot, token)| identify(*slot, token));
            return Err(OpenError::SeveralTokens(names.collect()));
        }
    };
    let (min, max) = (token.min_pin_length(), token.max_pin_length());
    if !(min..=max).contains(&pin.expose().len()) {
        return Err(OpenError::PinLength { min, max });
    }
    let initialize = || -> Result<(), Fault> {
        library.context.init_token(*slot, &auth(so_pin), label)?;
        let session = library.context.open_rw_session(*slot)?;
        session.login(UserType::So, Some(&auth(so_pin)))?;
        Ok(session.init_pin(&auth(pin))?)
    };
    Ok(initialize()?)
}
