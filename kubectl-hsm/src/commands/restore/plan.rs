//! What a restore does with each secret of a backup.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use hsm_backup::Backup;
use hsm_client::{Code, Condition, Revision, Staleness};
use hsm_core::{SecretPath, Versioned};
use hsm_resources::rules::GENERATED_AT;

use super::{
    failures::Failures,
    mark::{self, Marking, Sizes},
};
use crate::{
    api::{Api, is_refusal},
    commands::room::encoded_length,
    output::{say, with_progress},
};

/// Which of two secrets that differ is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Winner {
    Newer,
    Backup,
}

pub(super) struct Plan<'a>(BTreeMap<&'a SecretPath, Entry<'a>>);

pub(super) struct Entry<'a> {
    pub(super) path: &'a SecretPath,
    saved: &'a Versioned,
    is_stale: bool,
    step: Step,
}

/// What the store holds at a path.
enum Held {
    Nothing,
    Secret(Versioned, Revision),
    /// Too many copies are corrupt. One that is not may still be there.
    Unreadable(Option<Versioned>),
}

#[derive(Debug, PartialEq, Eq)]
enum Step {
    Same,
    Create,
    Replace {
        revision: Revision,
    },
    /// A write with no condition is the way out for an unreadable path.
    Repair,
    Keep(Reason),
}

/// Why the stored secret stays although it differs.
#[derive(Debug, PartialEq, Eq)]
enum Reason {
    Newer,
    NewerButUnreadable,
    /// A generator has written it since the backup.
    Generated,
    /// A generator found the path empty, and began again where the backup's secret belongs.
    Regenerated,
    BackupIsStale,
}

impl<'a> Plan<'a> {
    pub(super) async fn make(
        api: &Api,
        backup: &'a Backup,
        winner: Winner,
        failures: &mut Failures,
    ) -> Result<Self> {
        let mut entries = BTreeMap::new();
        let mut store = Reader { api, is_blank: false };
        for (path, saved) in with_progress("Comparing", backup.secrets.iter()) {
            let Some(held) = failures.sift(path, store.read(path).await)? else { continue };
            if matches!(held, Held::Unreadable(_))
                && winner == Winner::Newer
                && store.is_a_member_away().await?
            {
                failures.add(path, "it is unreadable, and a member that is away may hold a newer copy; bring that back or give it up, or use --overwrite");
                continue;
            }
            let is_stale = backup.stale.contains(path);
            let step = decide(saved, is_stale, held, winner);
            entries.insert(path, Entry { path, saved, is_stale, step });
        }
        // Without the mark these would count as absent, and a generator would fill them anew.
        for path in &backup.missing {
            if let Some(Held::Nothing) = failures.sift(path, store.read(path).await)? {
                failures
                    .add(path, "the backup lacks it; restore it from an earlier one, with --path");
            }
        }
        Ok(Self(entries))
    }

    pub(super) fn writes(&self) -> impl Iterator<Item = &Entry<'a>> {
        self.0.values().filter(|entry| !matches!(entry.step, Step::Same | Step::Keep(_)))
    }

    pub(super) fn sizes(&self) -> Sizes {
        self.writes()
            .map(|entry| (entry.path.clone(), encoded_length(entry.path, entry.saved.clone())))
            .collect()
    }

    pub(super) fn preview(&self) -> Result<()> {
        self.0.values().try_for_each(Entry::show)?;
        let writes = self.writes().count();
        let count = |step| self.0.values().filter(|entry| entry.step == step).count();
        let (same, stale) = (count(Step::Same), count(Step::Keep(Reason::BackupIsStale)));
        let newer = self.0.len() - writes - same - stale;
        let stale =
            if stale > 0 { format!(", {stale} stale in the backup") } else { String::new() };
        say!(
            "{writes} to write, {newer} newer, {same} the same{stale}. Secrets that are not in the backup stay."
        );
        Ok(())
    }

    /// Tells what has changed since the preview, and drops each write that would replace something
    /// other than what the user saw there.
    pub(super) fn held_to(mut self, preview: &Self, failures: &mut Failures) -> Result<Self> {
        let mut unseen = Vec::new();
        for (path, entry) in &self.0 {
            match &entry.step {
                step if preview.0.get(path).is_some_and(|seen| seen.step == *step) => {}
                Step::Replace { .. } | Step::Repair => unseen.push(*path),
                _ => entry.show()?,
            }
        }
        for path in unseen {
            failures.add(path, "it has changed since the preview");
            self.0.remove(path);
        }
        Ok(self)
    }

    /// The backup has a password that may still be in use, so leaving it out is no success.
    pub(super) fn check_none_regenerated(&self) -> Result<()> {
        let is_regenerated = |entry: &&Entry| entry.step == Step::Keep(Reason::Regenerated);
        let paths = self.0.values().filter(is_regenerated);
        let flags: String = paths.map(|entry| format!(" --path {}", entry.path)).collect();
        ensure!(
            flags.is_empty(),
            "a generator has made new values in place of some of the backup's, which are not restored; to bring those back, run this with --overwrite{flags}"
        );
        Ok(())
    }
}

fn decide(saved: &Versioned, is_stale: bool, held: Held, winner: Winner) -> Step {
    let keeps = |stored: &Versioned| {
        // The API tells times in whole seconds.
        let age = |it: &Versioned| (it.written_at_ms / 1000, it.version);
        if winner == Winner::Backup || stored.secret == saved.secret {
            None
        } else if age(stored) >= age(saved) {
            Some(why_newer(stored, saved))
        } else {
            is_stale.then_some(Reason::BackupIsStale)
        }
    };
    match held {
        Held::Nothing => Step::Create,
        Held::Secret(content, _) if content.secret == saved.secret => Step::Same,
        Held::Secret(content, revision) => {
            keeps(&content).map_or(Step::Replace { revision }, Step::Keep)
        }
        Held::Unreadable(copy) => match copy.and_then(|copy| keeps(&copy)) {
            None => Step::Repair,
            Some(Reason::BackupIsStale) => Step::Keep(Reason::BackupIsStale),
            Some(_) => Step::Keep(Reason::NewerButUnreadable),
        },
    }
}

fn why_newer(stored: &Versioned, saved: &Versioned) -> Reason {
    let generated_at = |it: &Versioned| it.secret.metadata().labels.get(GENERATED_AT).cloned();
    let is_generated =
        generated_at(stored).is_some() && generated_at(stored) != generated_at(saved);
    match (is_generated, stored.version > saved.version) {
        (false, _) => Reason::Newer,
        (true, true) => Reason::Generated,
        // What follows from the backup's secret has a higher version, so this does not.
        (true, false) => Reason::Regenerated,
    }
}

impl Entry<'_> {
    fn show(&self) -> Result<()> {
        let path = self.path;
        let stale = if self.is_stale { " (from a stale copy)" } else { "" };
        match &self.step {
            Step::Same => {}
            Step::Create => say!("+ {path}{stale}"),
            Step::Replace { .. } => say!("~ {path}{stale}"),
            Step::Repair => say!("~ {path}{stale}, which is unreadable in the store"),
            Step::Keep(Reason::Newer) => {
                say!("= {path} stays, as it is newer than the backup's (--overwrite replaces it)")
            }
            Step::Keep(Reason::NewerButUnreadable) => say!(
                "= {path} stays unreadable, as one copy of it is newer than the backup's (--overwrite --path {path} replaces it)"
            ),
            Step::Keep(Reason::Generated | Reason::Regenerated) => say!(
                "= {path} stays, as a generator has written it since the backup (--overwrite --path {path} brings back the old values)"
            ),
            Step::Keep(Reason::BackupIsStale) => say!(
                "= {path} stays, as the backup's copy is stale (--overwrite --path {path} replaces it)"
            ),
        }
        Ok(())
    }

    /// Writes the secret with its version and time, if the path is still as it was compared.
    pub(super) async fn import(&self, api: &Api) -> Result<()> {
        let condition = match &self.step {
            Step::Replace { revision } => Condition::Revision(revision.clone()),
            Step::Repair => Condition::Always,
            _ => Condition::Absent,
        };
        api.import(self.path, self.saved, condition).await?;
        Ok(())
    }
}

/// Reads the store as a restore sees it.
struct Reader<'a> {
    api: &'a Api,
    /// The installation's set is gone, and the restore will form another on blank devices.
    is_blank: bool,
}

impl Reader<'_> {
    async fn is_a_member_away(&mut self) -> Result<bool> {
        Ok(!self.api.report().await?.missing.is_empty())
    }

    async fn read(&mut self, path: &SecretPath) -> Result<Held> {
        if self.is_blank {
            return Ok(Held::Nothing);
        }
        match self.api.get(path).await {
            Ok(None) => Ok(Held::Nothing),
            Ok(Some(stored)) => Ok(Held::Secret(stored.content(), stored.revision)),
            // A marked set says this in place of "absent".
            Err(error) if error.is(Code::Restoring) => Ok(Held::Nothing),
            Err(error) if error.is(Code::Unreadable) => {
                match self.api.read(path, Staleness::Accept).await {
                    Err(error) if error.is(Code::Unreadable) => Ok(Held::Unreadable(None)),
                    copy => Ok(Held::Unreadable(Some(copy?.content()))),
                }
            }
            Err(error) if error.is(Code::NoSet) => {
                match mark::rehearse(self.api, "rehearsal", Sizes::new(), &[]).await {
                    Ok(Marking::Marked { new_set: true, .. }) => {
                        self.is_blank = true;
                        Ok(Held::Nothing)
                    }
                    Err(cause) if !is_refusal(&cause, &[Code::NoSet]) => {
                        Err(error).context(format!("no new set can be formed ({cause:#})"))
                    }
                    _ => Err(error.into()),
                }
            }
            Err(error) => Err(error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use hsm_core::{Metadata, Secret};

    use super::*;

    fn content(value: &str, version: u64, second: u64, generated_at: Option<&str>) -> Versioned {
        let mut metadata = Metadata::default();
        metadata.labels.extend(generated_at.map(|time| (GENERATED_AT.into(), time.into())));
        let secret = Secret::new([("k", value)]).unwrap().with_metadata(metadata).unwrap();
        Versioned::imported(secret, version, second * 1000)
    }

    fn stored(content: Versioned) -> Held {
        Held::Secret(content, "r".into())
    }

    #[test]
    fn a_generator_is_told_from_a_person() {
        let saved = content("old", 2, 10, Some("then"));
        for (newer, reason) in [
            (content("new", 3, 20, None), Reason::Newer),
            (content("new", 3, 20, Some("then")), Reason::Newer),
            (content("new", 3, 20, Some("now")), Reason::Generated),
            (content("new", 1, 20, Some("now")), Reason::Regenerated),
        ] {
            let step = |winner| decide(&saved, false, stored(newer.clone()), winner);
            assert_eq!(step(Winner::Newer), Step::Keep(reason));
            assert_eq!(step(Winner::Backup), Step::Replace { revision: "r".into() });
        }
    }

    #[test]
    fn a_stale_entry_replaces_a_stored_one_only_on_request() {
        let saved = content("saved", 2, 10, None);
        let older = || content("older", 1, 5, None);
        let stays = Step::Keep(Reason::BackupIsStale);
        assert_eq!(decide(&saved, true, stored(older()), Winner::Newer), stays);
        assert_eq!(decide(&saved, true, Held::Unreadable(Some(older())), Winner::Newer), stays);
        assert_eq!(decide(&saved, true, Held::Nothing, Winner::Newer), Step::Create);
        assert_eq!(
            decide(&saved, true, stored(older()), Winner::Backup),
            Step::Replace { revision: "r".into() }
        );
    }

    #[test]
    fn an_unreadable_path_is_written_unless_a_copy_is_newer() {
        let saved = content("saved", 2, 10, None);
        for (copy, step) in [
            (None, Step::Repair),
            (Some(saved.clone()), Step::Repair),
            (Some(content("older", 1, 5, None)), Step::Repair),
            (Some(content("newer", 3, 20, None)), Step::Keep(Reason::NewerButUnreadable)),
        ] {
            let held = Held::Unreadable(copy);
            assert_eq!(decide(&saved, false, held, Winner::Newer), step);
        }
    }
}
