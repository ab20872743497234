//! The labels of our objects. They can be read without the PIN, so they say nothing.

use std::fmt;

use hsm_core::Tag;

/// What the labels of every format begin with.
pub(crate) const FAMILY: &str = "HSMS";

/// The label of the key from which the record key comes.
pub(super) const KEY: &str = "HSMS1.KEY";

/// No keyed hash is expected to be all zeros.
pub(super) const HEADER: Tag = [0; 10];

/// The part number of a marker, which voids its own generation and all before it.
pub(super) const MARKER: u16 = 0xFFF;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Label {
    pub(super) tag: Tag,
    pub(super) generation: u32,
    pub(super) part: u16,
}

impl Label {
    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok()?;
        let mut fields = text.strip_prefix("HSMS1.")?.split('.');
        let label = Self {
            tag: hex::decode(fields.next()?).ok()?.try_into().ok()?,
            generation: u32::from_str_radix(fields.next()?, 16).ok()?,
            part: u16::from_str_radix(fields.next()?, 16).ok().filter(|part| *part <= MARKER)?,
        };
        (label.to_string() == text).then_some(label)
    }

    pub(super) fn is_marker(self) -> bool {
        self.part == MARKER
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tag, generation, part } = self;
        write!(f, "HSMS1.{}.{generation:08X}.{part:03X}", hex::encode_upper(tag))
    }
}

pub(super) fn is_of_a_later_format(label: &[u8]) -> bool {
    let format = || -> Option<u32> {
        str::from_utf8(label).ok()?.strip_prefix(FAMILY)?.split_once('.')?.0.parse().ok()
    };
    format().is_some_and(|format| format > 1)
}

/// Whether a label that does not parse may once have been one of ours.
pub(super) fn looks_garbled(label: &[u8]) -> bool {
    let has_our_shape = label.len() == 39 && [26, 35].iter().all(|at| label[*at] == b'.');
    has_our_shape || label.starts_with(b"HSMS1.") || str::from_utf8(label).is_err()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_fits_forty_bytes_and_has_one_spelling() {
        let label = Label { tag: [0xAB; 10], generation: u32::MAX, part: MARKER };
        let text = label.to_string();
        assert_eq!(text, "HSMS1.ABABABABABABABABABAB.FFFFFFFF.FFF");
        assert_eq!(Label::parse(text.as_bytes()), Some(label));
        for other in [text.replace("AB", "ab"), format!("{text}.0"), format!("{text}F"), KEY.into()]
        {
            assert_eq!(Label::parse(other.as_bytes()), None, "{other}");
        }
    }

    #[test]
    fn only_a_higher_number_is_a_later_format() {
        assert!(is_of_a_later_format(b"HSMS2.X"));
        assert!(!is_of_a_later_format(b"HSMS1.X") && !is_of_a_later_format(b"HSMSECRET.X"));
    }
}
