//! Writing keys and values so that reading them gives the same bytes.

use anyhow::{Context, Result, ensure};
use hsm_core::SecretValue;
use serde_json::{Map, Value};
use zeroize::Zeroizing;

use super::{Syntax, dotenv, is_key};

pub(crate) fn text<'a>(key: &str, value: &'a SecretValue) -> Result<&'a str> {
    let text = str::from_utf8(value.expose()).ok();
    text.with_context(|| {
        format!("the value of {key:?} is not text; read it with `kubectl hsm get --key KEY --raw`")
    })
}

pub(crate) fn render<'a>(
    syntax: Syntax,
    pairs: impl IntoIterator<Item = (&'a str, &'a SecretValue)>,
) -> Result<Zeroizing<String>> {
    let (mut lines, mut object) = (Zeroizing::new(String::new()), Map::new());
    for (key, value) in pairs {
        ensure!(
            is_key(key),
            "the key {key:?} can't be read back from a file; rename it with `kubectl hsm rename-key`"
        );
        let value = text(key, value)?;
        match syntax {
            Syntax::Json => drop(object.insert(key.into(), value.into())),
            Syntax::Yaml => {
                lines.push_str(&format!("{}: {}\n", yaml_quoted(key), yaml_quoted(value)))
            }
            Syntax::Env => {
                let quoted = dotenv::quoted(value).with_context(|| {
                    format!("the value of {key:?} holds a NUL, which .env can't; use -o json")
                })?;
                lines.push_str(&format!("{key}={quoted}\n"));
            }
        }
    }
    Ok(if syntax == Syntax::Json { format!("{:#}\n", Value::from(object)).into() } else { lines })
}

/// Always in quotes, so that no reader takes it for a number or folds it.
fn yaml_quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".into(),
        _ if c.is_control()
            || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}') =>
        {
            format!("\\u{:04x}", u32::from(c))
        }
        _ => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
