//! The secret on the token from which its record key comes.

use hsm_core::{KeyProtection, random_bytes};
use zeroize::Zeroizing;

use super::{
    Volume,
    label::KEY,
    seal::{FORMAT, POINT, Sealer},
    shelf::Shelf,
};
use crate::{
    connection::Connection,
    module::{Class, Fault, FaultKind, Handle, tolerate},
};

fn sealer(token: &mut Connection, class: Class, key: Handle) -> Result<Sealer, Fault> {
    if class == Class::PrivateKey {
        let secret = token.call().derive(key, &POINT)?;
        return match secret.len() {
            32 => Ok(Sealer::new(&secret, KeyProtection::Derived)),
            _ => Err(Fault::new(FaultKind::Unsupported, "the token's ECDH gives no P-256 secret")),
        };
    }
    match token.call().read(key)?.split_first() {
        Some((&FORMAT, secret)) if secret.len() == 32 => {
            Ok(Sealer::new(secret, KeyProtection::Stored))
        }
        _ => Err(Fault::other("the token's stored key is malformed")),
    }
}

/// The keys that work. There is more than one only if making one was cut short.
pub(super) fn sealers(token: &mut Connection, shelf: &Shelf) -> Result<Vec<Sealer>, Fault> {
    let found = shelf.keys.iter().map(|(class, key)| tolerate(sealer(token, *class, *key)));
    found.filter_map(Result::transpose).collect()
}

impl Volume {
    /// Gives a blank token its key. It is read back as any later session will read it.
    pub(super) fn make_key(&mut self, token: &mut Connection) -> Result<(), Fault> {
        match generate(token) {
            Err(fault) if fault.kind == FaultKind::Unsupported => {
                tracing::warn!(%fault, "the token derives no key, so one is kept in a private object");
                let value = Zeroizing::new(
                    [&[FORMAT][..], &*Zeroizing::new(random_bytes::<32>())].concat(),
                );
                token.call().create(KEY, &value, self.limits.private)?;
            }
            result => result?,
        }
        if self.limits.verify_after_restart {
            self.restart(token)?;
        } else {
            self.shelf = Shelf::list(token)?;
        }
        self.sealer = sealers(token, &self.shelf)?.pop();
        self.sealer().map(drop)
    }
}

fn generate(token: &mut Connection) -> Result<(), Fault> {
    let pair @ [_, private] = token.call().generate_key(KEY)?;
    if let Err(fault) = sealer(token, Class::PrivateKey, private) {
        for key in pair {
            tolerate(token.call().destroy(key))?;
        }
        return Err(fault);
    }
    Ok(())
}
