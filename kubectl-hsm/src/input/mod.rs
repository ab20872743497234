//! Keys and values from files. A problem names the line, the key and the cause, and never a value.

pub(crate) mod bulk;
pub(crate) mod dotenv;
mod entries;
mod json;
pub(crate) mod mapping;
mod yaml;

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, fs::File, io::Read, path::Path};

use anyhow::{Context, Result, ensure};
use encoding_rs::{Encoding, UTF_8};
use hsm_core::{SecretValue, limits::NAME_BYTES};
use zeroize::Zeroizing;

/// Several times the largest secret, to allow for UTF-16 and escapes.
pub(crate) const FILE_LIMIT: u64 = 16 << 20;

pub(crate) type Pairs = BTreeMap<String, SecretValue>;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{cause}", .line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub(crate) struct Problem {
    line: Option<usize>,
    cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syntax {
    Env,
    Json,
    Yaml,
}

/// The entries of a file so far.
#[derive(Debug, Default)]
pub(crate) struct Parsed {
    pub(crate) pairs: Pairs,
    pub(crate) notes: Vec<String>,
    lines: BTreeMap<String, usize>,
}

fn at(line: usize, cause: impl Into<String>) -> Problem {
    Problem { line: Some(line), cause: cause.into() }
}

pub(crate) fn is_key(key: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    (1..=NAME_BYTES).contains(&key.len())
        && key.chars().all(allowed)
        && key != "."
        && !key.starts_with("..")
}

impl Parsed {
    /// A key that is refused is not named: it may be a line of somebody's secret.
    fn add(&mut self, line: usize, key: &str, value: &str) -> Result<(), Problem> {
        if !is_key(key) {
            return Err(at(
                line,
                "not a valid key; use 1 to 253 of A-Z a-z 0-9 - _ . and don't start with two dots",
            ));
        }
        if !value.is_empty() && value.bytes().all(|byte| byte == b'=') {
            self.notes.push(format!("line {line} looks like the end of base64, and its start became a key; put a value of several lines in quotes"));
        }
        if value.starts_with(['“', '‘']) {
            self.notes.push(format!(
                "line {line} has curly quotes, which are stored; use straight ones to quote"
            ));
        }
        let first = *self.lines.entry(key.into()).or_insert(line);
        match self.pairs.insert(key.into(), value.into()) {
            Some(other) if other.expose() != value.as_bytes() => Err(at(
                line,
                format!("duplicate key {key}, which line {first} gives another value; keep one"),
            )),
            _ => Ok(()),
        }
    }
}

impl Syntax {
    pub(crate) fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        match name.rsplit_once('.')?.1 {
            "json" => Some(Self::Json),
            "yaml" | "yml" => Some(Self::Yaml),
            "env" => Some(Self::Env),
            _ => name.starts_with(".env.").then_some(Self::Env),
        }
    }

    pub(crate) fn parse(self, bytes: &[u8]) -> Result<Parsed, Problem> {
        let text = text_of(bytes)?;
        let parsed = match self {
            _ if text.trim().is_empty() => Parsed::default(),
            Self::Env => dotenv::parse(&text)?,
            Self::Json => json::parse(&text)?,
            Self::Yaml => yaml::parse(&text)?,
        };
        if parsed.pairs.is_empty() {
            return Err(Problem {
                line: None,
                cause: "the file is empty of entries; give at least one".into(),
            });
        }
        Ok(parsed)
    }
}

/// A file's bytes; `-` is standard input.
pub(crate) fn read(path: &Path, limit: u64) -> Result<Zeroizing<Vec<u8>>> {
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ => Box::new(File::open(path).with_context(|| format!("{path:?} can't be read"))?),
    };
    let mut bytes = Zeroizing::new(Vec::with_capacity(
        path.metadata().map_or(0, |it| it.len().min(limit)) as usize + 1,
    ));
    source
        .take(limit + 1)
        .read_to_end(&mut bytes)
        .with_context(|| format!("{path:?} can't be read"))?;
    ensure!(bytes.len() as u64 <= limit, "{path:?} is past the limit of {} MiB", limit >> 20);
    Ok(bytes)
}

/// The text of a file in UTF-8, or in UTF-16 with a byte order mark, with each CRLF as LF.
pub(crate) fn text_of(bytes: &[u8]) -> Result<Zeroizing<String>, Problem> {
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let (text, is_malformed) = encoding.decode_without_bom_handling(&bytes[mark..]);
    let text = Zeroizing::new(text.into_owned());
    if let Some(offset) =
        text.find(|c| c == '\0' || is_malformed && c == char::REPLACEMENT_CHARACTER)
    {
        return Err(at(line_at(&text, offset), "not valid text; save the file as UTF-8"));
    }
    Ok(Zeroizing::new(text.replace("\r\n", "\n")))
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text.as_bytes()[..offset].iter().filter(|byte| **byte == b'\n').count()
}

fn nested(line: usize, key: &str) -> Problem {
    let key = if is_key(key) { key } else { "a key" };
    at(
        line,
        format!(
            "{key} has a nested value; to store the whole file as one value, give --from-file KEY=FILE; for Kubernetes Secrets, use `import`"
        ),
    )
}

fn null(line: usize, key: &str) -> Problem {
    let key = if is_key(key) { key } else { "a key" };
    at(line, format!("{key} is null; for an empty value write \"\""))
}

fn not_a_mapping(line: usize) -> Problem {
    at(
        line,
        "the document is not a mapping of keys to values; to store it as one value, give --from-file KEY=FILE",
    )
}

fn second_document(line: usize) -> Problem {
    at(line, "more than one document; keep one in each file")
}
