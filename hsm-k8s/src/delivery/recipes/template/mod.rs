//! Templates.
//!
//! minijinja parses them, and `eval` walks the tree. Tenants write templates that run in the shared
//! operator, so every byte is charged to a budget, and no error is built from a value.

mod eval;
mod functions;
mod json;
mod syntax;
#[cfg(test)]
mod tests;
mod value;

use std::collections::BTreeMap;

use hsm_core::SecretValue;
use hsm_resources::rules::Invalid;

/// What keeps a salted hash the same from one rendering to the next.
pub(crate) struct Salting {
    pub(crate) seed: [u8; 32],
    /// Earlier output. A hash in it stays while it fits the password, whatever its seed was.
    pub(crate) earlier: Vec<SecretValue>,
}

/// Why a template failed. It may quote the template, never a value.
struct Fault {
    cause: String,
    line: Option<usize>,
    /// Whether `default` and `is defined` may catch it.
    is_missing: bool,
}

impl Fault {
    fn missing(cause: String) -> Self {
        Self { is_missing: true, ..cause.into() }
    }

    /// The innermost place wins.
    fn at(self, span: minijinja::machinery::Span) -> Self {
        Self { line: self.line.or(Some(span.start_line as usize)), ..self }
    }

    fn describe(self, key: &str) -> Invalid {
        let line = self.line.map(|line| format!(", line {line}")).unwrap_or_default();
        let cause: String = self.cause.chars().take(400).collect();
        format!("template {key:?}{line}: {cause}").into()
    }
}

impl From<String> for Fault {
    fn from(cause: String) -> Self {
        Self { cause, line: None, is_missing: false }
    }
}

impl From<&str> for Fault {
    fn from(cause: &str) -> Self {
        cause.to_owned().into()
    }
}

/// Whether the template can be parsed.
pub(crate) fn check(key: &str, text: &str) -> Result<(), Invalid> {
    syntax::parse(text).map(drop).map_err(|fault| fault.describe(key))
}

/// Each template's output, under its key.
pub(crate) fn render(
    templates: &BTreeMap<String, String>,
    values: &BTreeMap<String, SecretValue>,
    salting: Salting,
) -> Result<BTreeMap<String, SecretValue>, Invalid> {
    let mut renderer = eval::Renderer::new(values, salting);
    let outputs = templates.iter().map(|(key, text)| {
        Ok((key.clone(), renderer.render(text).map_err(|fault| fault.describe(key))?))
    });
    outputs.collect()
}
