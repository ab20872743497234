//! Assertions that a plain `contains` or `is_err` would pass too easily.

use std::fmt::Debug;

use anyhow::{Result, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};

/// Fails if the text shows one of the secrets, in any form that a program might print it in.
pub fn ensure_hidden<S: AsRef<[u8]>>(text: &str, secrets: &[S]) -> Result<()> {
    // `{:#?}` puts each byte on a line of its own, and base64 is often wrapped.
    let squeezed = |text: &str| String::from_iter(text.split_whitespace());
    let text = squeezed(text);
    for form in secrets.iter().flat_map(|secret| forms(secret.as_ref())) {
        if let Some(at) = text.find(&squeezed(&form)) {
            let before = &text[text.floor_char_boundary(at.saturating_sub(200))..at];
            bail!("a secret shows as {form:?}, after: {before}");
        }
    }
    Ok(())
}

fn forms(secret: &[u8]) -> Vec<String> {
    let mut forms = vec![
        String::from_utf8_lossy(secret).into(),
        secret.escape_ascii().to_string(),
        hex::encode(secret),
        hex::encode_upper(secret),
    ];
    let lists = [format!("{secret:?}"), format!("{secret:02x?}")];
    forms.extend(lists.map(|list| list.trim_matches(['[', ']']).into()));
    // Inside a longer value it may begin at any of three offsets. Letters that it shares are left out.
    forms.extend((0..3).map(|offset| {
        let encoded = STANDARD_NO_PAD.encode([&[0; 2][..offset], secret].concat());
        encoded[(offset * 8).div_ceil(6)..(offset + secret.len()) * 8 / 6].into()
    }));
    forms
}

/// Fails unless this is an error that has these words, in itself or in a cause.
pub fn ensure_refused<T, E: Debug>(outcome: Result<T, E>, words: &str) -> Result<()> {
    let Err(error) = outcome else { bail!("it succeeded, and should have said {words:?}") };
    ensure!(format!("{error:?}").contains(words), "it should have said {words:?}: {error:?}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_however_it_is_printed() {
        let secret = b"hunter2\xff";
        for prefix in ["", "a", "ab", "abc"] {
            let value = [prefix.as_bytes(), secret, b"more"].concat();
            for printed in [
                format!("{value:?}"),
                format!("{value:#?}"),
                format!("{value:02x?}"),
                serde_json::json!(value).to_string(),
                value.escape_ascii().to_string(),
                String::from_utf8_lossy(&value).into(),
                hex::encode(&value),
                STANDARD_NO_PAD.encode(&value),
            ] {
                ensure_refused(ensure_hidden(&printed, &[secret]), "a secret shows").unwrap();
                ensure_hidden(&printed, &["another"]).unwrap();
            }
        }
    }
}
