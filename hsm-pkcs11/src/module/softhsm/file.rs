//! The files of SoftHSM's `file` backend, read as SoftHSM reads them.
//!
//! A file is a generation number, and then each attribute's type, kind and value, by rising type.
//! Numbers have eight bytes, big-endian.

use std::collections::BTreeMap;

use cryptoki_sys::{CK_ATTRIBUTE_TYPE, CKA_LABEL, CKA_MODIFIABLE, CKA_TOKEN, CKA_VENDOR_DEFINED};

/// SoftHSM's own attributes, in `token.object`.
const SERIAL: CK_ATTRIBUTE_TYPE = CKA_VENDOR_DEFINED + 0x534A;
const SO_PIN: CK_ATTRIBUTE_TYPE = CKA_VENDOR_DEFINED + 0x534C;

#[derive(PartialEq, Eq)]
pub(super) struct Attributes<'a>(BTreeMap<CK_ATTRIBUTE_TYPE, &'a [u8]>);

fn take_number(rest: &mut &[u8]) -> Option<u64> {
    Some(u64::from_be_bytes(rest.split_off(..8)?.try_into().ok()?))
}

impl<'a> Attributes<'a> {
    /// `None` for a file that SoftHSM passes over without a word.
    pub(super) fn parse(mut rest: &'a [u8]) -> Option<Self> {
        let mut attributes = BTreeMap::new();
        take_number(&mut rest)?;
        while let Some(attribute) = take_number(&mut rest) {
            let length = match take_number(&mut rest)? {
                // A boolean, a number, bytes or a template, and a list of mechanisms.
                1 => 1,
                2 => 8,
                3 | 4 => take_number(&mut rest)?,
                5 => take_number(&mut rest)?.checked_mul(8)?,
                _ => return None,
            };
            let value = rest.split_off(..usize::try_from(length).ok()?)?;
            attributes.insert(CK_ATTRIBUTE_TYPE::try_from(attribute).ok()?, value);
        }
        Some(Self(attributes))
    }

    /// SoftHSM first stores an object with defaults, among them that it is no token object.
    fn is_committed(&self) -> bool {
        self.0.get(&CKA_TOKEN).is_some_and(|value| *value != [0])
    }

    /// Every object has `CKA_MODIFIABLE`, which comes after its value.
    pub(super) fn is_whole_object(&self) -> bool {
        self.is_committed() && self.0.contains_key(&CKA_MODIFIABLE)
    }

    /// Whether it was cut, or left unfinished, before it had a label.
    pub(super) fn is_debris(&self) -> bool {
        !self.is_committed() && self.0.get(&CKA_LABEL).is_none_or(|label| label.is_empty())
    }

    pub(super) fn is_whole_token(&self) -> bool {
        self.0.contains_key(&SO_PIN)
    }

    pub(super) fn has_serial(&self, serial: &str) -> bool {
        self.0.get(&SERIAL) == Some(&serial.as_bytes())
    }
}
