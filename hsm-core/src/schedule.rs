//! When each key of a generated secret got its value. The times are labels, so that the schedule
//! of rotations moves with the devices and in backups.

use std::collections::BTreeMap;

use crate::{Metadata, Secret, SecretValue, is_secret_key};

impl Metadata {
    /// The label of a secret with generated keys. It has their time, as in RFC 3339, unless
    /// [`Metadata::CHANGED_AT`] has a later one.
    pub const GENERATED_AT: &str = "hsm.j5t.io/generated-at";

    /// The label with the Unix time of each key that has changed since: `KEY=SECONDS`, with commas.
    pub const CHANGED_AT: &str = "hsm.j5t.io/changed-at";

    /// What [`Metadata::CHANGED_AT`] says.
    pub fn change_times(&self) -> BTreeMap<&str, u64> {
        let entries = self.labels.get(Self::CHANGED_AT).into_iter().flat_map(|it| it.split(','));
        let pairs = entries.filter_map(|entry| entry.split_once('='));
        pairs.filter_map(|(key, time)| Some((key, time.parse().ok()?))).collect()
    }
}

impl Secret {
    /// The other half of a generated key pair, if this key is one half.
    pub fn other_half(&self, key: &str) -> Option<(String, &SecretValue)> {
        self.metadata.labels.get(Metadata::GENERATED_AT)?;
        let other = key.strip_suffix(".pub").map_or_else(|| format!("{key}.pub"), Into::into);
        self.get(&other).map(|value| (other, value))
    }

    /// If the secret has generated keys, starts the time anew for each value that `before` lacks.
    pub fn noting_changes(self, before: Option<&Self>, now_seconds: u64) -> Self {
        if !self.metadata.labels.contains_key(Metadata::GENERATED_AT) {
            return self;
        }
        let known = before.map(|it| it.metadata.change_times()).unwrap_or_default();
        let keys = self.iter().filter(|(key, _)| is_secret_key(key));
        let entries = keys.filter_map(|(key, value)| {
            let is_kept = before.and_then(|it| it.get(key)) == Some(value);
            Some(format!("{key}={}", if is_kept { *known.get(key)? } else { now_seconds }))
        });
        let (label, mut metadata) = (Vec::from_iter(entries).join(","), self.metadata.clone());
        match label.is_empty() {
            true => metadata.labels.remove(Metadata::CHANGED_AT),
            false => metadata.labels.insert(Metadata::CHANGED_AT.into(), label),
        };
        // A write must not fail for a label that the user has not asked for.
        self.clone().with_metadata(metadata).unwrap_or(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn generated(daily: &str, monthly: &str) -> Secret {
        let mut metadata = Metadata::default();
        metadata.labels.insert(Metadata::GENERATED_AT.into(), "2026-01-01T00:00:00Z".into());
        let secret = Secret::new([("daily", daily), ("monthly", monthly)]).unwrap();
        secret.with_metadata(metadata).unwrap()
    }

    #[test]
    fn only_a_new_value_gets_a_new_time_and_only_in_a_generated_secret() {
        let first = generated("1", "a");
        assert_eq!(first.clone().noting_changes(Some(&first), 5), first);
        let second = generated("2", "a").noting_changes(Some(&first), 10);
        assert_eq!(second.metadata().change_times(), [("daily", 10)].into());
        let third = generated("2", "b").noting_changes(Some(&second), 20);
        assert_eq!(third.metadata().change_times(), [("daily", 10), ("monthly", 20)].into());
        let rolled_back = second.noting_changes(Some(&third), 30);
        assert_eq!(rolled_back.metadata().change_times(), [("daily", 10), ("monthly", 30)].into());

        let plain = Secret::new([("k", "v")]).unwrap();
        assert_eq!(plain.clone().noting_changes(None, 40), plain);
    }
}
