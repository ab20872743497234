//! The header of an age file, held to our limits before any work is spent on it.

use std::{
    borrow::Cow,
    io::{self, BufRead, Cursor, Read},
};

use age::{Decryptor, armor::ArmoredReader};

use crate::{Error, LIMIT};

/// The highest scrypt work factor, which takes 2 GiB. The first release let the age crate choose the
/// factor that takes a second, and for 22 a processor would have to run scrypt at 2 GiB a second.
pub(crate) const WORK_FACTOR: u8 = 21;

pub(crate) const RECIPIENTS: usize = 1000;

/// Room for that many post-quantum recipients, which take 1.6 KB each.
pub(crate) const HEADER_BYTES: usize = 2 << 20;

const MAGIC: &[u8] = b"age-encryption.org/";

/// An age file without its armour, whose header is within the limits.
pub(crate) struct AgeFile<'a> {
    bytes: Cursor<Cow<'a, [u8]>>,
    header_bytes: usize,
}

impl<'a> AgeFile<'a> {
    pub(crate) fn parse(file: &'a [u8]) -> Result<Self, Error> {
        if file.len() as u64 > LIMIT {
            return Err(Error::TooLarge);
        }
        let bytes = if file.starts_with(MAGIC) { file.into() } else { Cow::from(unarmour(file)?) };
        Ok(Self { header_bytes: measure_header(&bytes)?, bytes: Cursor::new(bytes) })
    }

    pub(crate) fn into_decryptor(self) -> Result<Decryptor<Self>, Error> {
        Decryptor::new_buffered(self).map_err(|_| Error::Damaged)
    }
}

/// Armour is pasted into mails and YAML files, so blank lines and spaces around lines don't count.
fn unarmour(file: &[u8]) -> Result<Vec<u8>, Error> {
    if !file.trim_ascii_start().starts_with(b"-----BEGIN AGE ENCRYPTED FILE-----") {
        let is_cut = MAGIC.starts_with(file);
        return Err(if is_cut { Error::Damaged } else { Error::NotAge });
    }
    let mut armour = Vec::with_capacity(file.len());
    let lines = file.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii);
    for line in lines.filter(|line| !line.is_empty()) {
        armour.extend_from_slice(line);
        armour.push(b'\n');
    }
    let mut bytes = Vec::new();
    ArmoredReader::new(&armour[..]).read_to_end(&mut bytes).map_err(|_| Error::Damaged)?;
    Ok(bytes)
}

/// The length of the header. Whether it is well-formed is left to the age crate.
fn measure_header(file: &[u8]) -> Result<usize, Error> {
    let (mut length, mut stanzas) = (0, 0);
    for line in file[..file.len().min(HEADER_BYTES)].split_inclusive(|byte| *byte == b'\n') {
        length += line.len();
        if line.starts_with(b"--- ") {
            return Ok(length);
        }
        stanzas += usize::from(line.starts_with(b"-> "));
        // The age crate adds one stanza that is for nobody.
        if stanzas > RECIPIENTS + 1 {
            return Err(Error::TooManyRecipients);
        }
        if let Some(factor) = work_factor(line).filter(|factor| *factor > WORK_FACTOR.into()) {
            return Err(Error::TooMuchWork(factor));
        }
    }
    Err(if file.len() > HEADER_BYTES { Error::HeaderTooLarge } else { Error::Damaged })
}

fn work_factor(line: &[u8]) -> Option<u64> {
    let arguments = str::from_utf8(line.strip_prefix(b"-> scrypt ")?).ok()?;
    arguments.split_whitespace().nth(1)?.parse().ok()
}

impl Read for AgeFile<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.read(buffer)
    }
}

impl BufRead for AgeFile<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.bytes.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.bytes.consume(amount);
    }

    /// Gives all of the header as its first line. The age crate parses the header from its start
    /// after each line that it reads, which takes minutes for a long one.
    fn read_until(&mut self, _: u8, buffer: &mut Vec<u8>) -> io::Result<usize> {
        let unread = std::mem::take(&mut self.header_bytes);
        self.bytes.by_ref().take(unread as u64).read_to_end(buffer)
    }
}
