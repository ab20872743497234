//! Showing secrets.

use anyhow::{Context, Result};
use hsm_core::Secret;
use hsm_input::{Syntax, render, value_as_text};
use serde_json::{Map, Value, json};

use crate::{
    api::{Api, escaped, route},
    cli::Format,
    input::advised,
    output::{emit, items, note, say, structured, table, word},
};

pub(super) struct Columns {
    pub(super) show_devices: bool,
    pub(super) all_namespaces: bool,
}

pub(super) fn is_text(format: Option<Format>) -> bool {
    matches!(format, None | Some(Format::Text))
}

pub(super) fn values_as_text(secret: &Secret) -> Result<Map<String, Value>> {
    let text = |(key, value): (&str, _)| {
        Ok((key.into(), value_as_text(key, value).map_err(advised)?.into()))
    };
    secret.iter().map(text).collect()
}

pub(super) async fn get(api: &mut Api, name: &str, format: Option<Format>) -> Result<()> {
    let stored = api.fetch(name, "").await?;
    let (secret, copies) = (&stored.content.secret, stored.copies);
    if !is_text(format) {
        let data = values_as_text(secret)?;
        return structured(format, &json!({ "path": name, "data": data, "checksum": secret.checksum(), "deviceCount": copies })).map(drop);
    }
    let keys: Vec<_> = secret.iter().map(|(key, _)| key).collect();
    say!("Name:         {name}");
    say!("Namespace:    {}", api.namespace);
    say!("Checksum:     {}", secret.checksum());
    say!("Device Count: {copies}");
    say!("Replication:  {}", if copies > 1 { "mirrored" } else { "a single copy" });
    say!("Keys:         {} ({} keys)", keys.join(", "), keys.len());
    Ok(())
}

pub(super) async fn value(
    api: &mut Api,
    name: &str,
    key: &str,
    raw: bool,
    format: Option<Format>,
) -> Result<()> {
    show_value(&api.fetch(name, "").await?.content.secret, name, key, raw, format)
}

pub(super) fn show_value(
    secret: &Secret,
    name: &str,
    key: &str,
    raw: bool,
    format: Option<Format>,
) -> Result<()> {
    let value =
        secret.get(key).with_context(|| format!("the secret '{name}' has no key {key:?}"))?;
    if !is_text(format) {
        return structured(format, &json!({ key: value_as_text(key, value).map_err(advised)? }))
            .map(drop);
    }
    emit(value.expose())?;
    emit(if raw { b"" } else { b"\n" })
}

pub(super) async fn export(api: &mut Api, name: &str, format: Option<Format>) -> Result<()> {
    let syntax = match format {
        Some(Format::Json) => Syntax::Json,
        Some(Format::Yaml) => Syntax::Yaml,
        _ => Syntax::Env,
    };
    let stored = api.fetch(name, "").await?;
    emit(render(syntax, stored.content.secret.iter()).map_err(advised)?.as_bytes())
}

pub(super) async fn list(
    api: &mut Api,
    prefix: &str,
    columns: Columns,
    format: Option<Format>,
) -> Result<()> {
    let names = api.names(&format!("prefix={}", escaped(prefix))).await?;
    if !is_text(format) {
        let status = api.get("/hsm/status").await?;
        return structured(
            format,
            &json!({ "count": names.len(), "secrets": names, "deviceStatus": status }),
        )
        .map(drop);
    }
    if names.is_empty() {
        say!("No secrets found");
        return Ok(());
    }
    let members = match columns.show_devices {
        true => api.get("/hsm/devices").await.map(|it| {
            items(if it["set"].is_null() { &it["devices"] } else { &it["set"]["members"] }).len()
        })?,
        false => 0,
    };
    let mut rows = Vec::new();
    for name in &names {
        let mut row = Vec::from_iter(columns.all_namespaces.then(|| api.namespace.clone()));
        row.push(name.clone());
        if columns.show_devices {
            row.extend(match api.fetch(name, "").await.map(|stored| stored.copies as usize) {
                Ok(copies) => [
                    format!("{copies}/{members}"),
                    if copies >= members { "synced" } else { "behind" }.into(),
                ],
                Err(_) => ["-".into(), "unknown".into()],
            });
        }
        rows.push(row);
    }
    let head = ["NAMESPACE", "NAME", "DEVICES", "STATUS"];
    table(
        &head[usize::from(!columns.all_namespaces)..if columns.show_devices { 4 } else { 2 }],
        rows,
    )?;
    say!("");
    say!("Total: {} secrets", names.len());
    Ok(())
}

pub(super) async fn history(api: &mut Api, name: &str, format: Option<Format>) -> Result<()> {
    let answer = api.get(&(route(name)? + "/history")).await?;
    if structured(format, &json!({ "path": name, "history": answer["history"] }))? {
        return Ok(());
    }
    let row = |it: &Value| {
        let keys: Vec<_> = items(&it["keys"]).iter().map(word).collect();
        vec![word(&it["version"]), word(&it["writtenAt"]), word(&it["revision"]), keys.join(", ")]
    };
    if items(&answer["history"]).len() == 1 {
        note(
            r#"no earlier revision is kept; an admin turns that on with PATCH /api/v1/hsm/set {"history":5}"#,
        );
    }
    table(&["VERSION", "WRITTEN", "REVISION", "KEYS"], items(&answer["history"]).iter().map(row))
}
