//! Checking a backup, alone or against the store. No value is ever shown.

use anyhow::{Result, ensure};
use hsm_backup::Backup;
use hsm_core::SecretPath;
use serde::Serialize;
use serde_json::json;

use super::{note_gaps, require_listing_all};
use crate::{
    api::{Api, is_any_refusal, is_refusal},
    cli::Format,
    output::{note, say, structured, table, with_progress},
};

const PARTIAL: &str = "the backup opens, but is not whole; keep your earlier backups too";

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Comparison<'a> {
    whole: bool,
    same: Vec<&'a str>,
    differs: Vec<&'a str>,
    only_in_backup: Vec<&'a str>,
    only_in_store: Vec<&'a str>,
    unreadable_in_store: Vec<&'a str>,
}

pub(super) fn alone(backup: &Backup, format: Option<Format>) -> Result<()> {
    note_gaps(backup);
    let count = backup.secrets.len();
    if !structured(format, &json!({ "whole": backup.is_whole(), "count": count }))? {
        say!("The backup opens, and has {count} secrets.");
    }
    ensure!(backup.is_whole(), PARTIAL);
    Ok(())
}

pub(super) async fn against(api: &mut Api, backup: &Backup, format: Option<Format>) -> Result<()> {
    note_gaps(backup);
    require_listing_all(api).await?;
    let listing = api.list("stale=true").await?;
    let mut found = Comparison { whole: backup.is_whole(), ..Comparison::default() };
    for (path, saved) in with_progress("Comparing", backup.secrets.iter()) {
        let group = match api.read(path.as_str()).await {
            Ok(Some(stored)) if stored.content.secret == saved.secret => &mut found.same,
            Ok(Some(_)) => &mut found.differs,
            Ok(None) => &mut found.only_in_backup,
            Err(error) if is_refusal(&error, "restoring") => &mut found.only_in_backup,
            Err(error) if is_any_refusal(&error, &["unreadable", "no_room"]) => {
                &mut found.unreadable_in_store
            }
            Err(error) => return Err(error.context("the backup opens, but can't be compared")),
        };
        group.push(path.as_str());
    }
    for name in &listing.names {
        if !backup.secrets.contains_key(&SecretPath::from_stored(name)?) {
            found.only_in_store.push(name);
        }
    }
    if !structured(format, &json!(found))? {
        found.show()?;
    }
    listing.omission.iter().for_each(|omission| note(omission));
    ensure!(backup.is_whole(), PARTIAL);
    ensure!(
        found.mismatches().iter().all(|(_, paths)| paths.is_empty()),
        "the backup opens, but does not match the store; make a new one, or restore this one"
    );
    ensure!(
        !listing.stale && listing.omission.is_none(),
        "the backup matches all that can be listed, but the store may hold more; see `kubectl hsm doctor`"
    );
    Ok(())
}

impl Comparison<'_> {
    fn mismatches(&self) -> [(&'static str, &[&str]); 4] {
        [
            ("differs", &self.differs),
            ("only in the backup", &self.only_in_backup),
            ("only in the store", &self.only_in_store),
            ("unreadable in the store", &self.unreadable_in_store),
        ]
    }

    fn show(&self) -> Result<()> {
        let mut rows = Vec::new();
        let mut counts = format!("{} the same", self.same.len());
        for (state, paths) in self.mismatches().into_iter().filter(|(_, it)| !it.is_empty()) {
            rows.extend(paths.iter().map(|path| vec![path.to_string(), state.into()]));
            counts += &format!(", {} {state}", paths.len());
        }
        if !rows.is_empty() {
            rows.sort();
            table(&["NAME", "STATE"], rows)?;
        }
        say!("{counts}.");
        Ok(())
    }
}
