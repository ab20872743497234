//! Reading a PIN or a token from a file, as people really save one.

use std::{fs::File, io::Read, path::Path};

use encoding_rs::{Encoding, UTF_8};
use hsm_core::Pin;
use zeroize::Zeroizing;

use crate::FileError;

const LIMIT: usize = 4096;

/// The one line of a file, without a byte order mark, line ends or blanks around it.
pub fn read_word(path: &Path) -> Result<Zeroizing<String>, FileError> {
    read(path, |bytes| Ok(Zeroizing::new(line_of(bytes)?.trim().into())))
}

/// The PIN in a file. A wrong guess would cost a try, so anything doubtful is refused.
pub fn read_pin(path: &Path) -> Result<Pin, FileError> {
    read(path, parse_pin)
}

fn read<T>(path: &Path, parse: fn(&[u8]) -> Result<T, &'static str>) -> Result<T, FileError> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(2 * LIMIT));
    let read =
        File::open(path).and_then(|file| file.take(LIMIT as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| FileError::Read(path.into(), error))?;
    parse(&bytes).map_err(|problem| FileError::Content(path.into(), problem))
}

/// The PIN in what such a file holds, or what is wrong with that.
pub fn parse_pin(bytes: &[u8]) -> Result<Pin, &'static str> {
    let line = line_of(bytes)?;
    if line.trim() != *line {
        return Err("has a blank before or after the PIN, which might be part of it; remove it");
    }
    Ok(line.as_str().into())
}

fn line_of(bytes: &[u8]) -> Result<Zeroizing<String>, &'static str> {
    if bytes.len() > LIMIT {
        return Err("is past the limit of 4096 bytes; it should hold one short line");
    }
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
    let text = Zeroizing::new(text.ok_or("is not text; save it as UTF-8")?.into_owned());
    let line = text.trim_matches(['\r', '\n']);
    if line.is_empty() {
        return Err("is empty; put the value in it");
    }
    if line.contains(char::is_control) {
        return Err("holds more than one line, or a control character; save one line as UTF-8");
    }
    Ok(Zeroizing::new(line.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let utf16: Vec<u8> =
            "\u{feff}739 é\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in ["739 é", "739 é\n", "739 é\r\n\r\n", "\u{feff}739 é\n"]
            .map(str::as_bytes)
            .into_iter()
            .chain([&*utf16])
        {
            assert_eq!(parse_pin(saved), Ok("739 é".into()));
        }
    }

    #[test]
    fn a_doubtful_file_is_refused_with_its_cause() {
        for (saved, cause) in [
            (&b"\n"[..], "empty"),
            (b"739104\nagain", "more than one line"),
            (b"7\x003\x009\x00", "control"),
            (b"739104 \n", "blank"),
            (b"739\xe9", "UTF-8"),
            (&[b'7'; 4097], "limit"),
        ] {
            assert!(parse_pin(saved).unwrap_err().contains(cause), "{cause}");
        }
    }
}
