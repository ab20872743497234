//! Many secrets in one file: Kubernetes Secrets, or the export of another tool.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use hsm_core::{Metadata, Secret, SecretPath, SecretValue};
use serde::{Deserialize, de::IgnoredAny};

use super::{entries::Entries, text_of};
use crate::output::note;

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

/// Every secret in the file, checked, under its name with `prefix` before it.
pub(crate) fn parse(bytes: &[u8], prefix: &str) -> Result<BTreeMap<SecretPath, Secret>> {
    ensure!(!bytes.starts_with(b"age-encryption.org/"), "this is a backup; use `restore`");
    let text = text_of(bytes)?;
    // The parsers' own words may quote the file.
    let malformed = |line| {
        anyhow!(
            "line {line}: malformed; look there for a syntax error, a repeated field, or a value that needs quotes"
        )
    };
    let documents: Vec<Document> = match text.trim_start().starts_with('{') {
        true => serde_json::Deserializer::from_str(&text)
            .into_iter()
            .collect::<Result<_, _>>()
            .map_err(|error| malformed(error.line() as u64))?,
        false => serde_saphyr::from_multiple(&text)
            .map_err(|error| malformed(error.location().map_or(1, |it| it.line())))?,
    };
    let mut secrets = BTreeMap::new();
    let mut add = |name: &str, secret: Result<Secret>| {
        let path: SecretPath = format!("{prefix}{name}")
            .parse()
            .with_context(|| format!("{name:?} can't be a secret's name"))?;
        let secret = secret.with_context(|| format!("the secret {name}"))?;
        let clash = secrets.insert(path, secret.clone()).is_some_and(|other| other != secret);
        ensure!(
            !clash,
            "duplicate name {name}, with different contents; import them apart, each with a --prefix"
        );
        Ok(())
    };
    for document in documents.iter().flat_map(|it| std::iter::once(it).chain(&it.items)) {
        match document.kind.as_str() {
            "Secret" if NOT_USERS.contains(&&*document.secret_type) => {
                note(&format!(
                    "{} is left out, as its type is {}",
                    document.metadata.name, document.secret_type
                ));
            }
            "Secret" => add(&document.metadata.name, of_kubernetes(document))?,
            "List" | "SecretList" | "" if document.data.is_none() => {}
            _ => bail!(
                "the file holds something that is not a Secret; for one flat mapping, use `create --from-file`"
            ),
        }
        for exported in &document.secrets {
            let name = exported
                .key
                .as_ref()
                .or(exported.label.as_ref())
                .context("an entry of secrets has no key or label")?;
            add(name, of_export(exported))?;
        }
    }
    ensure!(
        !secrets.is_empty(),
        "the file is empty of Kubernetes Secrets, and no export of Bitwarden's Secrets Manager; for one flat mapping, use `create --from-file`"
    );
    Ok(secrets)
}

fn with_source(secret: Secret, source: &str, mut metadata: Metadata) -> Result<Secret> {
    metadata.source = source.into();
    Ok(secret.with_metadata(metadata)?)
}

fn of_kubernetes(document: &Document) -> Result<Secret> {
    if let Some(field) =
        document.others.keys().find(|it| !["apiVersion", "immutable"].contains(&it.as_str()))
    {
        bail!("a Secret has no field {field:?}; put its keys under data or stringData");
    }
    let plain = document.string_data.as_ref().map_or(&[][..], |texts| &texts.0);
    let mut pairs: Vec<(&str, SecretValue)> =
        plain.iter().map(|(key, value)| (&**key, value.as_str().into())).collect();
    // As in Kubernetes, stringData wins.
    for (key, value) in document
        .data
        .iter()
        .flat_map(|texts| &texts.0)
        .filter(|(key, _)| plain.iter().all(|it| it.0 != *key))
    {
        let bytes = STANDARD
            .decode(value.replace('\n', ""))
            .ok()
            .with_context(|| format!("the value of {key:?} is not base64"))?;
        pairs.push((key, bytes.into()));
    }
    with_source(Secret::new(pairs)?, "kubernetes", Metadata::default())
}

fn of_export(exported: &Exported) -> Result<Secret> {
    if let Some(Entries(pairs)) = &exported.data {
        return Ok(Secret::new(pairs.iter().map(|(key, value)| (key, value.as_str())))?);
    }
    let mut metadata = Metadata::default();
    metadata.description = exported.note.clone().unwrap_or_default();
    (metadata.format, metadata.data_type) = ("text".into(), "plaintext".into());
    with_source(
        Secret::new([("value", exported.value.as_deref().context("it has no value")?)])?,
        "bitwarden",
        metadata,
    )
}
