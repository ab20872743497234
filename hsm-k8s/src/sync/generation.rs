//! Making the keys that are not there yet, or are due.

use std::time::{Duration, SystemTime};

use hsm_core::{SecretPath, Versioned};
use hsm_store::{Condition, Edit, Error, Patch, Staleness};
use jiff::Timestamp;

use super::{Context, spec::rotation};
use crate::{Generate, GeneratedKey, names::GENERATED_AT};

#[derive(Debug, Default)]
pub(super) struct Generated {
    pub(super) keys: Vec<String>,
    pub(super) next_rotation: Option<Timestamp>,
}

fn since(stored: &Versioned) -> Timestamp {
    let noted =
        stored.secret.metadata().labels.get(GENERATED_AT).and_then(|text| text.parse().ok());
    noted.unwrap_or_else(|| whole_seconds(stored.written_at()))
}

fn whole_seconds(time: SystemTime) -> Timestamp {
    Timestamp::try_from(time)
        .and_then(|it| Timestamp::from_second(it.as_second()))
        .unwrap_or_default()
}

fn after(time: Timestamp, every: Duration) -> Timestamp {
    time.checked_add(every).unwrap_or(Timestamp::MAX)
}

/// The write names what was read, so of rivals one wins, and the others find its value.
pub(super) async fn ensure(
    context: &Context,
    path: &SecretPath,
    generate: &Generate,
) -> Result<Generated, String> {
    let every = rotation(generate)?;
    let unproven = |error| {
        format!("nothing is generated while the devices can't prove what {path} holds: {error}")
    };
    for _ in 0..3 {
        let found = context.store.get_with(path, Staleness::Refuse).await.map_err(unproven)?;
        let (stored, now) = (found.secret.as_deref(), whole_seconds(SystemTime::now()));
        let next_rotation = every.zip(stored).map(|(every, stored)| after(since(stored), every));
        let is_due = next_rotation.is_some_and(|due| due <= now);
        let is_wanted = |it: &&GeneratedKey| {
            is_due || stored.is_none_or(|stored| stored.secret.get(&it.key).is_none())
        };
        let wanted: Vec<_> = generate.keys.iter().filter(is_wanted).cloned().collect();
        if wanted.is_empty() {
            return Ok(Generated { keys: Vec::new(), next_rotation });
        }
        if found.set.is_none() {
            return Err("nothing is generated on devices that hold no set yet, as they may be the wrong ones; write or migrate any secret first".into());
        }
        // Adding one key does not put off the rotation of the others.
        let began = stored.filter(|_| wanted.len() < generate.keys.len()).map_or(now, since);
        let keys = wanted.iter().map(|it| it.key.clone()).collect();
        let values = context
            .compute(move || wanted.iter().map(GeneratedKey::make).collect::<Result<Vec<_>, _>>())
            .await?;
        let mut metadata = stored.map(|it| it.secret.metadata().clone()).unwrap_or_default();
        metadata.labels.insert(GENERATED_AT.into(), began.to_string());
        let patch = values
            .into_iter()
            .flatten()
            .fold(Patch::default(), |patch, (key, value)| patch.set(key, value));
        let condition = stored.map_or(Condition::Absent, |it| Condition::Revision(it.revision));
        match context.store.write(path, Edit::Patch(patch.metadata(metadata)), condition).await {
            Ok(_) => {
                return Ok(Generated {
                    keys,
                    next_rotation: every.map(|every| after(began, every)),
                });
            }
            Err(Error::ConditionFailed { .. } | Error::OutcomeUnknown | Error::Fenced) => {}
            Err(error) => return Err(format!("the generated keys can't be stored: {error}")),
        }
    }
    Err(format!("others keep writing {path}, so nothing was generated yet"))
}
