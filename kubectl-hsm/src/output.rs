//! What is printed. Text that came from elsewhere can't steer the terminal.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, anyhow, bail};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;

use crate::cli::Format;

/// Like `println!`, but a closed pipe is an error to return, and control characters are escaped.
macro_rules! say {
    ($($words:tt)*) => { $crate::output::emit(($crate::output::inert(&format!($($words)*)) + "\n").as_bytes())? };
}
pub(crate) use say;

pub(crate) fn emit(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    Ok(stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(Unwritten)?)
}

#[derive(Debug, thiserror::Error)]
#[error("the output can't be written")]
struct Unwritten(#[source] io::Error);

pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Unwritten>().is_some_and(|it| it.0.kind() == io::ErrorKind::BrokenPipe)
}

/// A closed pipe usually counts as success. It must not where the command had more to do than print.
pub(crate) fn failing_on_closed_pipe(error: anyhow::Error) -> anyhow::Error {
    match is_closed_pipe(&error) {
        true => anyhow!("standard output was closed, so the command stopped before its end"),
        false => error,
    }
}

pub(crate) fn inert(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() })
        .collect()
}

pub(crate) fn note(text: &str) {
    eprintln!("Note: {}", inert(text));
}

/// Prints the value if JSON or YAML was asked for, and says whether it was.
pub(crate) fn structured(format: Option<Format>, value: &Value) -> Result<bool> {
    match format {
        None | Some(Format::Text) => return Ok(false),
        Some(Format::Json) => emit(format!("{value:#}\n").as_bytes())?,
        Some(Format::Yaml) => emit(serde_saphyr::to_string(value)?.as_bytes())?,
        Some(Format::Env) => bail!("-o env is for export only; choose text, json or yaml"),
    }
    Ok(true)
}

/// A JSON value as a word in a table or a sentence.
pub(crate) fn word(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// The items of a JSON array, or none.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn table(head: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let head = head.iter().map(|title| title.to_string()).collect();
    let rows: Vec<Vec<String>> = [head]
        .into_iter()
        .chain(rows)
        .map(|row| row.iter().map(|cell| inert(cell)).collect())
        .collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
    for row in &rows {
        let line: String =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}   ")).collect();
        say!("{}", line.trim_end());
    }
    Ok(())
}

/// It shows only on a terminal.
pub(crate) fn progress(what: &'static str, total: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(total as u64).with_style(style).with_message(what)
}

/// The items, with a bar on a terminal, and elsewhere with a plain line after each quarter of many.
pub(crate) fn with_progress<T>(
    what: &'static str,
    items: impl ExactSizeIterator<Item = T>,
) -> impl Iterator<Item = T> {
    const MANY: usize = 20;
    let total = items.len();
    let in_lines = total >= MANY && !io::stderr().is_terminal();
    progress(what, total).wrap_iter(items).enumerate().map(move |(done, item)| {
        if in_lines && done % total.div_ceil(4) == 0 {
            eprintln!("{what}: {done} of {total}");
        }
        item
    })
}
