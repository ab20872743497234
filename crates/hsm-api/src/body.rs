//! Reading a JSON body without ever quoting it, as serde's own errors would.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use axum::{
    extract::{FromRequest, Request},
    http::{
        HeaderMap, StatusCode,
        header::{CONTENT_LENGTH, EXPECT},
        request::Parts,
    },
};
use encoding_rs::{Encoding, UTF_8};
use futures::StreamExt;
use hsm_core::{
    Metadata,
    access::{Caller, Verb},
    limits::RECORD_BYTES,
};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use tokio::time::timeout;
use zeroize::Zeroizing;

use crate::envelope::Failure;

const LIMIT: usize = 2 << 20;

/// Any record fits, since JSON takes at most six bytes for one of a key's name or of metadata.
const IMPORT_LIMIT: usize = 6 * RECORD_BYTES;

const PATIENCE: Duration = Duration::from_secs(30);

/// A client that is still sending when the connection closes may never see the refusal.
const LINGER: Duration = Duration::from_secs(1);

/// The text of a request's body, whatever its `Content-Type`.
pub(crate) struct Body(Zeroizing<String>);

/// The body of a put, which may be past the usual limit if the request announces an import.
pub(crate) struct PutBody {
    body: Body,
    length: usize,
}

/// A JSON object, with its entries in order and their values unparsed.
pub(crate) struct Object<'a> {
    name: &'a str,
    entries: Vec<(String, &'a RawValue)>,
}

pub(crate) fn malformed(cause: impl ToString) -> Failure {
    Failure::bad_request("parse_error", cause)
}

fn too_large(limit: usize) -> Failure {
    let message = format!(
        "the request is past the limit of {} MiB ({limit} bytes); split the secret",
        limit >> 20
    );
    Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
}

/// The most that any route reads of this request. An import is announced in the query, so that
/// every other request is still refused before its body is read.
pub(crate) fn limit_for(parts: &Parts) -> usize {
    let announced = parts.uri.query().is_some_and(|it| it.split('&').any(|it| it == "import=true"));
    let caller = parts.extensions.get::<Arc<Caller>>();
    let may_import = caller.is_some_and(|caller| caller.may_ever(Verb::Administer));
    if announced && may_import { IMPORT_LIMIT } else { LIMIT }
}

pub(crate) async fn read_limited(
    headers: &HeaderMap,
    body: axum::body::Body,
) -> Result<Zeroizing<Vec<u8>>, Failure> {
    read_up_to(LIMIT, headers, body).await
}

pub(crate) async fn read_up_to(
    limit: usize,
    headers: &HeaderMap,
    body: axum::body::Body,
) -> Result<Zeroizing<Vec<u8>>, Failure> {
    let length = headers.get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
    let mut fits = length.is_none_or(|length: usize| length <= limit);
    let unsent = !fits && headers.contains_key(EXPECT);
    let mut chunks = body.into_data_stream();
    let mut bytes = Zeroizing::new(Vec::with_capacity(length.filter(|_| fits).unwrap_or(0)));
    let read = async {
        while fits && let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|_| malformed("the body was cut short; send it again"))?;
            fits = bytes.len() + chunk.len() <= limit;
            bytes.extend_from_slice(&chunk);
        }
        Ok::<(), Failure>(())
    };
    timeout(PATIENCE, read).await.map_err(|_| {
        Failure::new(
            StatusCode::REQUEST_TIMEOUT,
            "too_slow",
            "the body took over 30 seconds to arrive",
        )
    })??;
    if !fits {
        if !unsent {
            drop(timeout(LINGER, async { while let Some(Ok(_)) = chunks.next().await {} }).await);
        }
        return Err(too_large(limit));
    }
    Ok(bytes)
}

impl<S: Sync> FromRequest<S> for Body {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self, Failure> {
        let (parts, body) = request.into_parts();
        Self::decode(&read_limited(&parts.headers, body).await?)
    }
}

impl<S: Sync> FromRequest<S> for PutBody {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self, Failure> {
        let (parts, body) = request.into_parts();
        let bytes = read_up_to(limit_for(&parts), &parts.headers, body).await?;
        Ok(Self { body: Body::decode(&bytes)?, length: bytes.len() })
    }
}

impl PutBody {
    pub(crate) fn object(&self) -> Result<Object<'_>, Failure> {
        let object = self.body.object()?;
        if self.length > LIMIT && !object.flag("import")? {
            return Err(too_large(LIMIT));
        }
        Ok(object)
    }
}

impl Body {
    fn decode(bytes: &[u8]) -> Result<Self, Failure> {
        let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
        let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
        let text = text.filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| malformed("the body is not valid text; save it as UTF-8"))?;
        Ok(Self(Zeroizing::new(text.into_owned())))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.trim().is_empty()
    }

    pub(crate) fn texts(&self) -> Option<Vec<String>> {
        serde_json::from_str(&self.0).ok()
    }

    pub(crate) fn object(&self) -> Result<Object<'_>, Failure> {
        Object::parse("the body", &self.0)
    }
}

struct Entries;

impl<'a> Visitor<'a> for Entries {
    type Value = Vec<(String, &'a RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

/// A string, or `None` for null.
pub(crate) fn text_of(name: &str, value: &RawValue) -> Result<Option<String>, Failure> {
    let name: String = name.chars().take(253).collect();
    serde_json::from_str(value.get()).map_err(|_| match value.get().starts_with('"') {
        true => malformed(format!("the value of {name:?} has a \\u escape that is no character")),
        false => {
            malformed(format!("the value of {name:?} is not a string; put it in double quotes"))
        }
    })
}

impl<'a> Object<'a> {
    fn parse(name: &'a str, text: &'a str) -> Result<Self, Failure> {
        if !text.trim_start().starts_with('{') {
            return Err(malformed(format!("{name} must be a JSON object, in curly braces")));
        }
        // With every value taken raw, only errors of syntax are left, and those quote nothing.
        let mut parser = serde_json::Deserializer::from_str(text);
        let entries =
            parser.deserialize_map(Entries).and_then(|entries| parser.end().map(|()| entries));
        let entries =
            entries.map_err(|error| malformed(format!("{name} is not valid JSON: {error}")))?;
        Ok(Self { name, entries })
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = (&str, &'a RawValue)> {
        self.entries.iter().map(|(key, value)| (key.as_str(), *value))
    }

    /// A field, in any letter case, unless it is missing or null.
    pub(crate) fn field(&self, name: &str) -> Result<Option<&'a RawValue>, Failure> {
        let mut values = self.entries().filter(|(key, _)| key.eq_ignore_ascii_case(name));
        let Some((_, first)) = values.next() else { return Ok(None) };
        if values.any(|(_, other)| other.get() != first.get()) {
            return Err(malformed(format!("{} has {name:?} twice; keep one", self.name)));
        }
        Ok(Some(first).filter(|value| value.get() != "null"))
    }

    pub(crate) fn text(&self, name: &str) -> Result<Option<String>, Failure> {
        self.field(name)?.map_or(Ok(None), |value| text_of(name, value))
    }

    pub(crate) fn flag(&self, name: &str) -> Result<bool, Failure> {
        let value = self.field(name)?.map_or(Ok(false), |value| value.get().parse());
        value.map_err(|_| malformed(format!("{name:?} must be true or false")))
    }

    pub(crate) fn object(&self, name: &'static str) -> Result<Option<Self>, Failure> {
        self.field(name)?.map(|value| Self::parse(name, value.get())).transpose()
    }

    /// The field `metadata`.
    pub(crate) fn metadata(&self) -> Result<Option<Metadata>, Failure> {
        let Some(fields) = self.object("metadata")? else { return Ok(None) };
        let text = |name| fields.text(name).map(Option::unwrap_or_default);
        let mut metadata = Metadata::default();
        metadata.description = text("description")?;
        metadata.format = text("format")?;
        metadata.data_type = text("dataType")?;
        metadata.created_at = text("createdAt")?;
        metadata.source = text("source")?;
        let mut labels = BTreeMap::new();
        for (name, value) in fields.object("labels")?.iter().flat_map(Object::entries) {
            let value = text_of(name, value)?.unwrap_or_default();
            if labels.insert(name.to_owned(), value.clone()).is_some_and(|other| other != value) {
                return Err(malformed(format!("the label {name:?} is given twice; keep one")));
            }
        }
        metadata.labels = labels;
        Ok(Some(metadata))
    }
}
