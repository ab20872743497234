//! JSON in which numbers keep their text.

use std::{collections::BTreeMap, rc::Rc};

use serde::Deserialize;
use serde_json::value::RawValue;
use zeroize::Zeroizing;

use super::{
    Fault,
    value::{Budget, Buffer, MAX_DEPTH, TOO_DEEP, Value},
};

fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, Fault> {
    // The parser's own message may quote the text.
    serde_json::from_str(text).map_err(|_| "fromjson was given text that is not JSON".into())
}

pub(super) fn read(text: &str, budget: &mut Budget, depth: usize) -> Result<Value, Fault> {
    if depth > MAX_DEPTH {
        return Err(TOO_DEEP.into());
    }
    budget.spend(text.len())?;
    let text = parse::<&RawValue>(text)?.get();
    let mut inner = |raw: &RawValue| read(raw.get(), budget, depth + 1);
    Ok(match text.bytes().next() {
        Some(b'{') => {
            let pairs = parse::<BTreeMap<String, &RawValue>>(text)?.into_iter();
            Value::Map(Rc::new(
                pairs.map(|(key, raw)| Ok((key, inner(raw)?))).collect::<Result<_, Fault>>()?,
            ))
        }
        Some(b'[') => Value::List(
            parse::<Vec<&RawValue>>(text)?.into_iter().map(inner).collect::<Result<_, _>>()?,
        ),
        Some(b'"') => Value::text(parse::<String>(text)?),
        Some(b't' | b'f') => Value::Bool(parse(text)?),
        Some(b'n') => Value::Null,
        _ => Value::Number(text.into()),
    })
}

pub(super) fn write(value: &Value) -> Result<Value, Fault> {
    let mut out = Buffer::default();
    append(value, &mut out)?;
    Ok(Value::Text(out.finish()))
}

fn quote(text: &str, out: &mut Buffer) -> Result<(), Fault> {
    out.push(Zeroizing::new(serde_json::to_vec(text).map_err(|_| "text can't be quoted")?))
}

fn append(value: &Value, out: &mut Buffer) -> Result<(), Fault> {
    match value {
        Value::Null => out.push("null"),
        Value::Bool(_) | Value::Number(_) => out.push(value.bytes()?),
        Value::Text(_) => quote(value.str()?, out),
        Value::List(items) => {
            out.push("[")?;
            for (index, item) in items.iter().enumerate() {
                out.push(if index == 0 { "" } else { "," })?;
                append(item, out)?;
            }
            out.push("]")
        }
        Value::Map(pairs) => {
            out.push("{")?;
            for (index, (key, item)) in pairs.iter().enumerate() {
                out.push(if index == 0 { "" } else { "," })?;
                quote(key, out)?;
                out.push(":")?;
                append(item, out)?;
            }
            out.push("}")
        }
    }
}
