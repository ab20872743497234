//! The labels of our objects. They can be read without the PIN, so they say nothing.

use std::fmt;

use hsm_core::Tag;

/// What the labels of every format begin with.
pub(crate) const FAMILY: &str = "HSMS";

/// The label of the key from which the record key comes.
pub(super) const KEY: &str = "HSMS1.KEY";

/// The header of format 1. No keyed hash is expected to be all zeros.
pub(super) const HEADER: Unit = Unit::Loose([0; 10]);

/// The header of format 2.
pub(super) const PAGED_HEADER: Unit = Unit::Page(0);

/// The part number of a marker, which voids its own generation and all before it.
pub(super) const MARKER: u16 = 0xFFF;

/// What is written as a whole, in generations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unit {
    /// In format 1, a record.
    Loose(Tag),
    /// In format 2, a row of records.
    Page(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Label {
    pub(super) unit: Unit,
    pub(super) generation: u64,
    pub(super) part: u16,
}

impl Unit {
    pub(super) fn format(self) -> u8 {
        match self {
            Self::Loose(_) => 1,
            Self::Page(_) => 2,
        }
    }

    pub(super) fn is_header(self) -> bool {
        self == HEADER || self == PAGED_HEADER
    }

    pub(super) fn is_loose(self) -> bool {
        matches!(self, Self::Loose(_))
    }

    /// The highest generation that its labels have digits for.
    pub(super) fn last_generation(self) -> u64 {
        if self.is_loose() { u32::MAX.into() } else { (1 << 48) - 1 }
    }
}

impl Label {
    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok()?;
        let mut fields = text.split('.');
        let unit = match (fields.next()?, fields.next()?) {
            ("HSMS1", tag) => Unit::Loose(hex::decode(tag).ok()?.try_into().ok()?),
            ("HSMS2", page) => Unit::Page(u32::from_str_radix(page, 16).ok()?),
            _ => return None,
        };
        let generation = u64::from_str_radix(fields.next()?, 16).ok()?;
        let label = Self { unit, generation, part: u16::from_str_radix(fields.next()?, 16).ok()? };
        let last_part = if unit.is_loose() { MARKER } else { MARKER - 1 };
        let is_in_range = generation <= unit.last_generation() && label.part <= last_part;
        (is_in_range && label.to_string() == text).then_some(label)
    }

    pub(super) fn is_marker(self) -> bool {
        self.part == MARKER
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { unit, generation, part } = self;
        match unit {
            Unit::Loose(tag) => {
                write!(f, "HSMS1.{}.{generation:08X}.{part:03X}", hex::encode_upper(tag))
            }
            Unit::Page(page) => write!(f, "HSMS2.{page:08X}.{generation:012X}.{part:03X}"),
        }
    }
}

pub(super) fn is_of_a_later_format(label: &[u8]) -> bool {
    let format = || -> Option<u32> {
        str::from_utf8(label).ok()?.strip_prefix(FAMILY)?.split_once('.')?.0.parse().ok()
    };
    format().is_some_and(|format| format > 2)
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
        for (unit, part, text) in [
            (Unit::Loose([0xAB; 10]), MARKER, "HSMS1.ABABABABABABABABABAB.FFFFFFFF.FFF"),
            (Unit::Page(0xAB), 1, "HSMS2.000000AB.FFFFFFFFFFFF.001"),
        ] {
            let label = Label { unit, generation: unit.last_generation(), part };
            assert_eq!((&*label.to_string(), Label::parse(text.as_bytes())), (text, Some(label)));
            let longer = [format!("{text}.0"), format!("{text}F"), text.replace("B.F", "B.FF")];
            for other in longer.into_iter().chain([text.replace("AB", "ab"), KEY.into()]) {
                assert_eq!(Label::parse(other.as_bytes()), None, "{other}");
            }
        }
    }

    #[test]
    fn only_a_higher_number_is_a_later_format() {
        assert!(is_of_a_later_format(b"HSMS3.X"));
        assert!(!is_of_a_later_format(b"HSMS2.X") && !is_of_a_later_format(b"HSMSECRET.X"));
    }
}
