//! Listing, reading and comparing the revisions of a secret.

use anyhow::{Context, Result, ensure};
use clap::Args;
use hsm_client::{
    Code, Staleness, Stored,
    wire::{History, HistoryEntry},
};
use serde_json::json;

use super::difference;
use crate::{
    api::{Api, path_of},
    cli::Format,
    output::{note, say, structured, table},
};

/// So many characters of a list of keys fit a table.
const KEYS_WIDTH: usize = 120;

#[derive(Args)]
pub(crate) struct Diff {
    name: String,
    /// A version or a revision from `history` [default: the one before the last]
    from: Option<String>,
    /// The same [default: the last]
    to: Option<String>,
    /// Also print the values that differ
    #[arg(long)]
    show_values: bool,
}

/// All that is kept of a path, which is at least one revision.
pub(super) async fn kept(api: &Api, name: &str, staleness: Staleness) -> Result<History> {
    let path = path_of(name)?;
    let kept = match api.revisions(&path, staleness).await {
        // The first release has no trash.
        Err(error) if error.is(Code::RouteNotFound) => api.history(&path, staleness).await?,
        kept => kept?,
    };
    ensure!(
        !kept.history.is_empty(),
        "there is no secret at {name}, and none in the trash; `kubectl hsm trash` lists that, and `kubectl hsm restore` reads a backup"
    );
    if kept.stale {
        note(&format!("too few devices answer to prove that {name} is current"));
    }
    Ok(kept)
}

/// The one among these that has this version or revision.
pub(super) fn find<'a>(among: &'a [HistoryEntry], version: &str) -> Result<&'a HistoryEntry> {
    let is_meant =
        |it: &&HistoryEntry| it.version.to_string() == version || it.revision.as_str() == version;
    among.iter().find(is_meant).with_context(|| {
        let versions = Vec::from_iter(among.iter().map(|it| it.version.to_string())).join(", ");
        format!("no such revision is kept; there are the versions {versions}, which `kubectl hsm history` describes")
    })
}

pub(super) fn key_list(keys: &[String]) -> String {
    let all = keys.join(", ");
    match all.char_indices().nth(KEYS_WIDTH) {
        Some((end, _)) => format!("{}... ({} keys)", &all[..end], keys.len()),
        None => all,
    }
}

pub(super) async fn read(api: &Api, name: &str, version: &str) -> Result<Stored> {
    let kept = kept(api, name, Staleness::BySet).await?.history;
    Ok(api.read_revision(&path_of(name)?, &find(&kept, version)?.revision).await?)
}

pub(super) async fn history(api: &Api, name: &str, format: Option<Format>) -> Result<()> {
    let History { history, deleted, .. } = kept(api, name, Staleness::BySet).await?;
    if structured(format, &json!({ "path": name, "history": history, "deleted": deleted }))? {
        return Ok(());
    }
    let row = |it: &HistoryEntry| {
        vec![
            it.version.to_string(),
            it.written_at.clone(),
            it.revision.to_string(),
            key_list(&it.keys),
        ]
    };
    table(&["VERSION", "WRITTEN", "REVISION", "KEYS"], history.iter().map(row))?;
    for entry in &history {
        if let Some((deleted_at, expires_at)) =
            entry.deleted_at.as_ref().zip(entry.expires_at.as_ref())
        {
            let version = entry.version;
            note(&format!(
                "version {version} was deleted at {deleted_at}; until {expires_at}, `kubectl hsm undelete {name} {version}` brings it back"
            ));
        }
    }
    if let [only] = &history[..]
        && !deleted
        && let Some(set) = api.report().await.ok().and_then(|it| it.set)
    {
        match set.history {
            0 => note(
                "the set keeps no earlier revisions; an admin turns that on with `kubectl hsm retention --history 10`",
            ),
            _ if only.version > 1 => note(
                "no earlier revision is kept: it was destroyed, too large to keep, on a disk that is lost, or from before a restore or the setting",
            ),
            _ => {}
        }
    }
    Ok(())
}

pub(super) async fn diff(api: &Api, Diff { name, from, to, show_values }: Diff) -> Result<()> {
    let (path, kept) = (path_of(&name)?, kept(api, &name, Staleness::BySet).await?.history);
    let to = to.map_or(Ok(&kept[0]), |version| find(&kept, &version))?;
    let from = match from {
        Some(version) => find(&kept, &version)?,
        None => kept.get(1).context("only one revision is kept, so there is nothing to compare")?,
    };
    let before = api.read_revision(&path, &from.revision).await?.secret;
    let after = api.read_revision(&path, &to.revision).await?.secret;
    say!(
        "From version {} of {} to version {} of {}:",
        from.version,
        from.written_at,
        to.version,
        to.written_at
    );
    match difference::of_a_replacement(Some(&before), &after) {
        lines if lines.is_empty() => say!("They are the same."),
        _ if show_values => difference::show_with_values(&before, &after)?,
        lines => difference::show(&lines)?,
    }
    Ok(())
}
