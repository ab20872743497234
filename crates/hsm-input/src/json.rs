//! One flat JSON object. Numbers and booleans are stored as they were written.

use serde::Deserialize;
use serde_json::value::RawValue;
use zeroize::Zeroizing;

use crate::{
    Parsed, Problem,
    entries::Entries,
    line_at,
    problem::{at, nested, not_a_mapping, null, second_document},
};

pub(super) fn parse(text: &str) -> Result<Parsed, Problem> {
    if !text.trim_start().starts_with('{') {
        return Err(not_a_mapping(line_at(text, text.len() - text.trim_start().len())));
    }
    // With every value taken raw, only errors of syntax are left, and those quote nothing.
    let mut parser = serde_json::Deserializer::from_str(text);
    let Entries(entries) = Entries::<&RawValue>::deserialize(&mut parser)
        .map_err(|error| at(error.line(), format!("not valid JSON: {error}")))?;
    parser.end().map_err(|error| second_document(error.line()))?;

    let (mut parsed, mut line, mut counted) = (Parsed::default(), 1, 0);
    for (key, raw) in entries {
        let (raw, offset) = (raw.get(), raw.get().as_ptr().addr() - text.as_ptr().addr());
        line += text[counted..offset].matches('\n').count();
        counted = offset;
        match raw.as_bytes()[0] {
            b'{' | b'[' => return Err(nested(line, &key)),
            b'n' => return Err(null(line, &key)),
            b'"' => {
                let value = serde_json::from_str::<String>(raw).map(Zeroizing::new);
                parsed.add(
                    line,
                    &key,
                    &value.map_err(|_| at(line, "a \\u escape is no UTF-8 character; mend it"))?,
                )?;
            }
            _ => parsed.add(line, &key, raw)?,
        }
    }
    Ok(parsed)
}
