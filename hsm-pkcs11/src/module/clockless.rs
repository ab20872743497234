//! Asking about a token whose clock is malformed.
//!
//! `cryptoki` refuses all of a token's information if its time is not 14 digits. openCryptoki 3.8,
//! which Debian 12 ships, gives `14:55:31`. Without the PIN flags no login is safe, so the call is
//! made directly.

use std::{path::Path, ptr};

use cryptoki::slot::{Slot, TokenInfo};
use cryptoki_sys::{CK_TOKEN_INFO, CKF_CLOCK_ON_TOKEN, CKR_OK, Pkcs11};

/// The token's information, as if it had no clock. The module must be loaded and started.
#[allow(unsafe_code)]
pub(super) fn token_info(module: &Path, slot: Slot) -> Option<TokenInfo> {
    let (mut functions, mut info) = (ptr::null_mut(), CK_TOKEN_INFO::default());
    // SAFETY: `cryptoki` has this module loaded and keeps it so, which makes loading it again run
    // no code, and keeps its table of functions valid. Both calls are given pointers to live values
    // of the types that PKCS#11 prescribes, and the table is read only if it is not null.
    let answered = unsafe {
        let library = Pkcs11::new(module).ok()?;
        library.C_GetFunctionList.as_ref().ok()?(&mut functions) == CKR_OK
            && functions.as_ref()?.C_GetTokenInfo?(slot.into(), &mut info) == CKR_OK
    };
    info.flags &= !CKF_CLOCK_ON_TOKEN;
    info.try_into().ok().filter(|_| answered)
}
