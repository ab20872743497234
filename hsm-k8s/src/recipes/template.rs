//! Templates.

use std::collections::BTreeMap;

use hsm_core::SecretValue;

/// Whether the template can be parsed.
pub(crate) fn check(_key: &str, _text: &str) -> Result<(), String> {
    todo!()
}

/// Each template's output, under its key.
pub(crate) fn render(
    _templates: &BTreeMap<String, String>,
    _values: &BTreeMap<String, SecretValue>,
    _salt: &[u8; 32],
) -> Result<BTreeMap<String, SecretValue>, String> {
    todo!()
}
