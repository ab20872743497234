//! Many secrets in one file: Kubernetes Secrets, or the export of another tool.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, engine::general_purpose::STANDARD};
use hsm_core::{Metadata, Secret, SecretPath, SecretValue};
use serde::{Deserialize, de::IgnoredAny};

use crate::{Problem, Remedy, entries::Entries, problem::at, text_of};

/// The secrets of a file.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Bulk {
    /// Each one, checked against the limits.
    pub secrets: BTreeMap<SecretPath, Secret>,
    /// What was left out.
    pub notes: Vec<String>,
}

/// Kubernetes and Helm make these for themselves.
const NOT_USERS: [&str; 2] = ["kubernetes.io/service-account-token", "helm.sh/release.v1"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Document {
    kind: String,
    items: Vec<Document>,
    metadata: Name,
    #[serde(rename = "type")]
    secret_type: String,
    data: Option<Entries<String>>,
    string_data: Option<Entries<String>>,
    secrets: Vec<Exported>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Name {
    name: String,
}

/// Bitwarden's has a key, a value and a note. The Go project's import script took a label and data.
#[derive(Deserialize)]
struct Exported {
    key: Option<String>,
    value: Option<String>,
    note: Option<String>,
    label: Option<String>,
    data: Option<Entries<String>>,
}

/// Reads Kubernetes Secrets, or an export of Bitwarden's Secrets Manager. Each secret's path is its
/// name with `prefix` before it.
pub fn parse_bulk(bytes: &[u8], prefix: &str) -> Result<Bulk, Problem> {
    if bytes.starts_with(b"age-encryption.org/") {
        return Err(Problem::new("this is a backup").with(Remedy::Restore));
    }
    let (documents, mut bulk) = (documents(&text_of(bytes)?)?, Bulk::default());
    for document in documents.iter().flat_map(|it| std::iter::once(it).chain(&it.items)) {
        let Document { metadata: Name { name }, secret_type, .. } = document;
        match document.kind.as_str() {
            "Secret" if NOT_USERS.contains(&&**secret_type) => {
                bulk.notes.push(format!("{name} is left out, as its type is {secret_type}"));
            }
            "Secret" => bulk.add(prefix, name, of_kubernetes(document))?,
            "List" | "SecretList" | "" if document.data.is_none() => {}
            _ => {
                let cause = "the file holds something that is not a Secret";
                return Err(Problem::new(cause).with(Remedy::ReadAsKeys));
            }
        }
        for exported in &document.secrets {
            let name = exported.key.as_ref().or(exported.label.as_ref());
            let name =
                name.ok_or_else(|| Problem::new("an entry of secrets has no key or label"))?;
            bulk.add(prefix, name, of_export(exported))?;
        }
    }
    if bulk.secrets.is_empty() {
        let cause = "the file is empty, or holds neither Kubernetes Secrets nor an export of Bitwarden's Secrets Manager";
        return Err(Problem::new(cause).with(Remedy::ReadAsKeys));
    }
    Ok(bulk)
}

fn documents(text: &str) -> Result<Vec<Document>, Problem> {
    // The parsers' own words may quote the file.
    let malformed = |line| {
        at(
            line,
            "malformed; look there for a syntax error, a repeated field, or a value that needs quotes",
        )
    };
    match text.trim_start().starts_with('{') {
        true => serde_json::Deserializer::from_str(text)
            .into_iter()
            .collect::<Result<_, _>>()
            .map_err(|error| malformed(error.line())),
        false => serde_saphyr::from_multiple(text).map_err(|error| {
            malformed(error.location().and_then(|it| it.line().try_into().ok()).unwrap_or(1))
        }),
    }
}

impl Bulk {
    fn add(
        &mut self,
        prefix: &str,
        name: &str,
        secret: Result<Secret, Problem>,
    ) -> Result<(), Problem> {
        let path = format!("{prefix}{name}").parse();
        let path = path
            .map_err(|cause| Problem::new(format!("{name:?} can't be a secret's name: {cause}")))?;
        let secret = secret.map_err(|cause| Problem::new(format!("the secret {name}: {cause}")))?;
        if self.secrets.insert(path, secret.clone()).is_some_and(|other| other != secret) {
            let cause = format!("duplicate name {name}, with different contents");
            return Err(Problem::new(cause).with(Remedy::ImportApart));
        }
        Ok(())
    }
}

fn secret_of<'a>(
    pairs: impl IntoIterator<Item = (&'a str, SecretValue)>,
    source: &str,
    mut metadata: Metadata,
) -> Result<Secret, Problem> {
    metadata.source = source.into();
    Secret::new(pairs).and_then(|secret| secret.with_metadata(metadata)).map_err(Problem::new)
}

fn texts(entries: &Option<Entries<String>>) -> impl Iterator<Item = (&str, &str)> {
    entries.iter().flat_map(|it| &it.0).map(|(key, value)| (key.as_str(), value.as_str()))
}

fn of_kubernetes(document: &Document) -> Result<Secret, Problem> {
    if let Some(field) =
        document.others.keys().find(|it| !["apiVersion", "immutable"].contains(&it.as_str()))
    {
        return Err(Problem::new(format!(
            "a Secret has no field {field:?}; put its keys under data or stringData"
        )));
    }
    let mut pairs =
        Vec::from_iter(texts(&document.string_data).map(|(key, text)| (key, text.into())));
    let plain = BTreeSet::from_iter(texts(&document.string_data).map(|(key, _)| key));
    // As in Kubernetes, stringData wins.
    for (key, value) in texts(&document.data).filter(|(key, _)| !plain.contains(key)) {
        let bytes = STANDARD.decode(value.replace('\n', ""));
        let bytes =
            bytes.map_err(|_| Problem::new(format!("the value of {key:?} is not base64")))?;
        pairs.push((key, SecretValue::from(bytes)));
    }
    secret_of(pairs, "kubernetes", Metadata::default())
}

fn of_export(exported: &Exported) -> Result<Secret, Problem> {
    let mut metadata = Metadata::default();
    if exported.data.is_some() {
        return secret_of(
            texts(&exported.data).map(|(key, text)| (key, text.into())),
            "",
            metadata,
        );
    }
    metadata.description = exported.note.clone().unwrap_or_default();
    (metadata.format, metadata.data_type) = ("text".into(), "plaintext".into());
    let value = exported.value.as_deref().ok_or_else(|| Problem::new("it has no value"))?;
    secret_of([("value", value.into())], "bitwarden", metadata)
}
