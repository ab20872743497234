//! Which generated keys are due, each by its own time. It does no I/O.

use std::time::{Duration, SystemTime};

use hsm_core::{Metadata, SecretValue, Versioned};
use hsm_resources::rules::Invalid;
use jiff::Timestamp;

use super::spec;
use crate::{Generate, GeneratedKey};

/// What a resource has to do at its path.
#[derive(Debug, Default)]
pub(super) struct Due {
    /// Those that are missing or too old.
    pub(super) keys: Vec<GeneratedKey>,
    /// Whether one of them has a value now.
    pub(super) rotates: bool,
    /// The previous keys that are to get the current value.
    pub(super) copies: Vec<(String, SecretValue)>,
    pub(super) next_rotation: Option<Timestamp>,
    pub(super) next_copy: Option<Timestamp>,
}

pub(super) fn whole_seconds(time: SystemTime) -> Timestamp {
    Timestamp::try_from(time)
        .and_then(|it| Timestamp::from_second(it.as_second()))
        .unwrap_or_default()
}

/// The time of each key that has none of its own.
pub(super) fn generated_at(stored: &Versioned) -> Timestamp {
    let noted = stored.secret.metadata().labels.get(Metadata::GENERATED_AT);
    noted.and_then(|text| text.parse().ok()).unwrap_or_else(|| whole_seconds(stored.written_at()))
}

impl Due {
    pub(super) fn at(
        now: Timestamp,
        generate: &Generate,
        stored: Option<&Versioned>,
    ) -> Result<Self, Invalid> {
        let (every, overlap) = (spec::rotation(generate)?, spec::overlap(generate)?);
        let Some(stored) = stored else {
            return Ok(Self { keys: generate.keys.clone(), ..Self::default() });
        };
        let (mut due, times) = (Self::default(), stored.secret.metadata().change_times());
        for key in &generate.keys {
            let own = times.get(&*key.key).and_then(|it| i64::try_from(*it).ok());
            let own = own.and_then(|it| Timestamp::from_second(it).ok());
            let since = generated_at(stored).max(own.unwrap_or(Timestamp::MIN));
            let after = |time: Duration| since.checked_add(time).unwrap_or(Timestamp::MAX);
            let (rotation, is_there) = (every.map(after), stored.secret.get(&key.key).is_some());
            if !is_there || rotation.is_some_and(|time| time <= now) {
                due.keys.push(key.clone());
                due.rotates |= is_there;
                continue;
            }
            due.next_rotation = due.next_rotation.into_iter().chain(rotation).min();
            for (name, previous) in key.names().iter().zip(key.previous_names()) {
                let Some(value) = stored.secret.get(name) else { continue };
                match (stored.secret.get(&previous), overlap.map(after)) {
                    (Some(old), _) if old == value => {}
                    (Some(_), None) => {}
                    (Some(_), Some(end)) if end > now => {
                        due.next_copy = due.next_copy.into_iter().chain([end]).min();
                    }
                    _ => due.copies.push((previous, value.clone())),
                }
            }
        }
        Ok(due)
    }
}

#[cfg(test)]
mod tests {
    use hsm_core::Secret;
    use serde_json::{Value, json};

    use super::*;

    const HOUR: i64 = 3600;

    /// What is due at this hour, for a secret of the hour 0 whose key `daily` is of the hour 700.
    fn due(hour: i64, generate: Value) -> Due {
        let mut metadata = Metadata::default();
        metadata.labels.insert(Metadata::GENERATED_AT.into(), Timestamp::UNIX_EPOCH.to_string());
        metadata.labels.insert(Metadata::CHANGED_AT.into(), format!("daily={}", 700 * HOUR));
        let secret = Secret::new([("daily", "new"), ("old", "old"), ("monthly", "m")]).unwrap();
        let stored = Versioned::imported(secret.with_metadata(metadata).unwrap(), 30, 1 << 40);
        let (now, generate) =
            (Timestamp::from_second(hour * HOUR), serde_json::from_value(generate));
        Due::at(now.unwrap(), &generate.unwrap(), Some(&stored)).unwrap()
    }

    #[test]
    fn a_daily_rotation_does_not_put_off_a_monthly_one() {
        let daily = due(720, json!({ "keys": [{ "key": "daily" }], "rotateEvery": "24h" }));
        assert!(daily.keys.is_empty());
        assert_eq!(daily.next_rotation.map(Timestamp::as_second), Some(724 * HOUR));
        let monthly = json!({ "keys": [{ "key": "monthly" }], "rotateEvery": "720h" });
        assert!(!due(719, monthly.clone()).rotates && due(720, monthly).rotates);
    }

    #[test]
    fn a_previous_key_is_always_there_and_gives_up_the_old_value_in_time() {
        let keeping = |previous: &str, time: &str| json!({ "keys": [{ "key": "daily", "previousKey": previous }], "keepPreviousFor": time });
        let early = due(701, keeping("old", "2h"));
        assert_eq!(
            (early.copies, early.next_copy.map(Timestamp::as_second)),
            (vec![], Some(702 * HOUR))
        );
        assert_eq!(due(702, keeping("old", "2h")).copies, [("old".into(), "new".into())]);
        assert_eq!(due(9999, keeping("old", "")).copies, []);
        assert_eq!(due(701, keeping("added", "")).copies, [("added".into(), "new".into())]);
    }
}
