//! Reading a PIN or a token from a file, as people really save one.

use std::{fs::File, io::Read, path::Path};

use encoding_rs::{Encoding, UTF_8};
use zeroize::Zeroizing;

use crate::FileError;

const LIMIT: usize = 4096;

/// The one line of a file, without a byte order mark or the final line end.
///
/// A wrong guess would cost a PIN try, so anything doubtful is refused.
pub fn read_credential(path: &Path) -> Result<Zeroizing<String>, FileError> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(2 * LIMIT));
    let read =
        File::open(path).and_then(|file| file.take(LIMIT as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| FileError::Read(path.into(), error))?;
    parse(&bytes).map_err(|problem| FileError::Content(path.into(), problem))
}

fn parse(bytes: &[u8]) -> Result<Zeroizing<String>, &'static str> {
    if bytes.len() > LIMIT {
        return Err("is past the limit of 4096 bytes; it should hold one short line");
    }
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
    let text = Zeroizing::new(text.ok_or("is not text; save it as UTF-8")?.into_owned());
    let line = text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(&text);
    if line.is_empty() {
        return Err("is empty; put the value in it");
    }
    if line.contains(char::is_control) {
        return Err("holds more than one line, or a control character; save one line as UTF-8");
    }
    if line.trim() != line {
        return Err("has a blank before or after its value; remove it");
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
        for saved in ["739 é", "739 é\n", "739 é\r\n", "\u{feff}739 é\n"]
            .map(str::as_bytes)
            .into_iter()
            .chain([&*utf16])
        {
            assert_eq!(parse(saved).as_deref().map(String::as_str), Ok("739 é"));
        }
    }

    #[test]
    fn a_doubtful_file_is_refused_with_its_cause() {
        for (saved, cause) in [
            (&b"\n"[..], "empty"),
            (b"739104\n\n", "more than one line"),
            (b"7\x003\x009\x00", "control"),
            (b"739104 \n", "blank"),
            (b"739\xe9", "UTF-8"),
            (&[b'7'; 4097], "limit"),
        ] {
            assert!(parse(saved).unwrap_err().contains(cause), "{cause}");
        }
    }
}
