//! The TPM's encoding: big-endian numbers, and buffers that follow their length.

use crate::Error;

pub(crate) const RSA: u16 = 0x01;
pub(crate) const SHA256: u16 = 0x0b;
pub(crate) const NULL: u16 = 0x10;
pub(crate) const RSASSA: u16 = 0x14;
pub(crate) const ECDSA: u16 = 0x18;
pub(crate) const ECC: u16 = 0x23;
pub(crate) const P256: u16 = 0x03;
pub(crate) const AES_128_CFB: [u16; 3] = [0x06, 128, 0x43];

/// No command, response or structure of a TPM is longer.
pub(crate) const LONGEST: usize = 4096;

pub(crate) struct Reader<'a> {
    what: &'static str,
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    pub(crate) fn new(what: &'static str, rest: &'a [u8]) -> Result<Self, Error> {
        let reader = Self { what, rest };
        if rest.len() > LONGEST { Err(reader.malformed("it is too large")) } else { Ok(reader) }
    }

    pub(crate) fn malformed(&self, why: &'static str) -> Error {
        Error::Malformed { what: self.what, why }
    }

    pub(crate) fn take(&mut self, count: usize) -> Result<&'a [u8], Error> {
        self.rest.split_off(..count).ok_or_else(|| self.malformed("it is cut short"))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let mut array = [0; N];
        array.copy_from_slice(self.take(N)?);
        Ok(array)
    }

    pub(crate) fn u8(&mut self) -> Result<u8, Error> {
        self.array().map(u8::from_be_bytes)
    }

    pub(crate) fn u16(&mut self) -> Result<u16, Error> {
        self.array().map(u16::from_be_bytes)
    }

    pub(crate) fn u32(&mut self) -> Result<u32, Error> {
        self.array().map(u32::from_be_bytes)
    }

    /// A TPM2B, without its length.
    pub(crate) fn sized(&mut self) -> Result<&'a [u8], Error> {
        let length = self.u16()?;
        self.take(length.into())
    }

    /// A number of P-256. A TPM may leave out its leading zeros.
    pub(crate) fn scalar(&mut self) -> Result<[u8; 32], Error> {
        let (bytes, mut padded) = (self.sized()?, [0; 32]);
        let zeros = padded.len().checked_sub(bytes.len());
        let zeros = zeros.ok_or_else(|| self.malformed("a number is too large for P-256"))?;
        padded[zeros..].copy_from_slice(bytes);
        Ok(padded)
    }

    /// A TPML_PCR_SELECTION as a bit mask, if it names the SHA-256 bank and no other.
    pub(crate) fn selection(&mut self) -> Result<Option<u32>, Error> {
        if self.u32()? != 1 || self.u16()? != SHA256 {
            return Ok(None);
        }
        let size = self.u8()?;
        let bitmap = self.take(size.into())?.iter().rev();
        Ok((size <= 4).then(|| bitmap.fold(0, |mask, byte| mask << 8 | u32::from(*byte))))
    }

    pub(crate) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub(crate) fn end(&self) -> Result<(), Error> {
        if self.rest.is_empty() { Ok(()) } else { Err(self.malformed("bytes are left over")) }
    }
}

/// The contents of a TPM2B that stands alone.
pub(crate) fn unwrap_sized<'a>(what: &'static str, bytes: &'a [u8]) -> Result<&'a [u8], Error> {
    let mut reader = Reader::new(what, bytes)?;
    let contents = reader.sized()?;
    reader.end().map(|()| contents)
}

/// A TPM2B. Callers keep to [`LONGEST`].
pub(crate) fn sized(bytes: &[u8]) -> Vec<u8> {
    [&u16::try_from(bytes.len()).unwrap_or(u16::MAX).to_be_bytes(), bytes].concat()
}

pub(crate) fn words(words: &[u16]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

/// The bit mask of some PCRs, if all are among the 24 of a PC.
pub(crate) fn mask(pcrs: impl IntoIterator<Item = u8>) -> Option<u32> {
    pcrs.into_iter().try_fold(0, |mask, pcr| (pcr < 24).then(|| mask | 1 << pcr))
}

/// A TPML_PCR_SELECTION of the SHA-256 bank.
pub(crate) fn selection(mask: u32) -> Vec<u8> {
    [&1_u32.to_be_bytes()[..], &SHA256.to_be_bytes(), &[3], &mask.to_le_bytes()[..3]].concat()
}
