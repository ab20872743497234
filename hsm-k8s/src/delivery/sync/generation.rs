//! Making the keys that are not there yet, or are due.

use std::{
    collections::BTreeSet,
    time::{Duration, SystemTime},
};

use hsm_core::{SecretPath, SetConfig, Versioned, is_dns_name};
use hsm_resources::rules::GENERATED_AT;
use hsm_store::{Condition, Edit, Error, Patch};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;

use super::{
    Context, fields,
    origin::{self, Origin},
    spec::{self, rotation},
    status::{Finding, SyncStatus},
};
use crate::{
    Generate, GeneratedKey, HSMSecret,
    access::guarded_store::Writable,
    delivery::{agreement::accepts, recipes::generate},
    runtime::{error::ReconcileError, known::Key},
};

#[derive(Debug, Default)]
pub(super) struct Generated {
    pub(super) keys: Vec<String>,
    pub(super) next_rotation: Option<Timestamp>,
}

/// Keys are about to be made.
pub(super) struct Intent<'a> {
    pub(super) path: &'a SecretPath,
    pub(super) set: &'a SetConfig,
    pub(super) stored: Option<&'a Versioned>,
    pub(super) rotates: bool,
}

impl Intent<'_> {
    /// Refuses if the Secret of a resource that reads the path may be the last copy of what it held.
    pub(super) fn check(&self, reader: &HSMSecret, secret: &Secret) -> Result<(), ReconcileError> {
        let Self { path, set, stored, rotates } = *self;
        let held = fields::our_data(secret, reader);
        let is_stored = |(key, value): (&&str, &&[u8])| {
            stored.and_then(|it| it.secret.get(key)).is_some_and(|it| it.expose() == *value)
        };
        let only_adds = !rotates && !held.is_empty() && held.iter().all(is_stored);
        if only_adds || !origin::has_keys_in(reader, secret) {
            return Ok(());
        }
        let consequence = match rotates {
            true => format!("the rotation that is due at {path} waits"),
            false => format!("nothing is generated at {path}"),
        };
        let origin = Origin::of(reader, secret, Some(set), &[stored.map(|it| it.revision)]);
        origin.guard(reader, Some(set), &consequence)
    }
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

/// The write is conditional on the revision that was read, so two replicas can't both generate a password.
pub(super) async fn ensure(
    context: &Context,
    resource: &HSMSecret,
    existing: Option<&Secret>,
    target: &Writable<'_>,
    generate: &Generate,
) -> Result<Generated, Finding> {
    let (path, every) = (target.path(), rotation(generate).map_err(ReconcileError::from)?);
    let unproven = |error| {
        let step = format!("nothing is generated while the devices can't prove what {path} holds");
        ReconcileError::failed(step, error)
    };
    for _ in 0..3 {
        let found = target.current().await.map_err(unproven)?;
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
        let Some(set) = found.set.as_deref() else {
            return Err(ReconcileError::blocked("nothing is generated on devices that hold no set yet, as they may be the wrong ones; restore a backup, or write or migrate any secret first").into());
        };
        // The store would refuse the write too, but only after the keys were made.
        if set.restoring.is_some() {
            return Err(Finding::restoring());
        }
        let intent = Intent { path, set, stored, rotates: is_due };
        if let Some(secret) = existing {
            intent.check(resource, secret).map_err(|it| Finding::of(SyncStatus::OutOfSync, &it))?;
        }
        check_other_readers(context, resource, &intent).await?;
        // Adding one key does not put off the rotation of the others.
        let began = stored.filter(|_| wanted.len() < generate.keys.len()).map_or(now, since);
        let keys = wanted.iter().map(|it| it.key.clone()).collect();
        let values = context
            .compute(move || wanted.iter().map(generate::make).collect::<Result<Vec<_>, _>>())
            .await?;
        let mut metadata = stored.map(|it| it.secret.metadata().clone()).unwrap_or_default();
        metadata.labels.insert(GENERATED_AT.into(), began.to_string());
        let patch = values
            .into_iter()
            .flatten()
            .fold(Patch::default(), |patch, (key, value)| patch.set(key, value));
        let condition = stored.map_or(Condition::Absent, |it| Condition::Revision(it.revision));
        match target.write(Edit::Patch(patch.metadata(metadata)), condition).await {
            Ok(_) => {
                return Ok(Generated {
                    keys,
                    next_rotation: every.map(|every| after(began, every)),
                });
            }
            Err(Error::ConditionFailed { .. } | Error::OutcomeUnknown | Error::Fenced) => {}
            Err(error) => {
                return Err(
                    ReconcileError::failed("the generated keys can't be stored", error).into()
                );
            }
        }
    }
    Err(ReconcileError::blocked(format!(
        "others keep writing {path}, so nothing was generated yet"
    ))
    .into())
}

/// New values would reach the Secret of every resource that reads the path.
async fn check_other_readers(
    context: &Context,
    resource: &HSMSecret,
    intent: &Intent<'_>,
) -> Result<(), Finding> {
    let ours = Key::of(resource);
    let readers = context.resources.cache.state_filter(|it| spec::reads(it, intent.path));
    // In order, so that the status names the same one each time.
    for key in BTreeSet::from_iter(readers.iter().map(|it| Key::of(&**it))) {
        // A resource that would not be served must not be able to stop the others.
        let reader = context.resources.get(&key).filter(|it| {
            key != ours
                && !accepts(&**it, intent.set.lineage())
                && context.options.selects(it.spec.parent_ref.as_ref())
                && context.store.to_sync(&key.namespace, intent.path).is_ok()
                && is_dns_name(&spec::target(it).name)
        });
        let Some(reader) = reader else { continue };
        let secret = match reader.spec.target.merge {
            true => context.read_target(&reader).await?,
            false => context.secrets.get(&spec::target(&reader)),
        };
        if let Some(secret) = secret {
            intent.check(&reader, &secret).map_err(|it| Finding::of(SyncStatus::Pending, &it))?;
        }
    }
    Ok(())
}
