//! Making the keys that are not there yet, or are due.

use std::{collections::BTreeSet, time::SystemTime};

use hsm_core::{SecretPath, SetConfig, Versioned, is_dns_name};
use hsm_resources::rules::GENERATED_AT;
use hsm_store::{Condition, Edit, Error, Patch};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;

use super::{
    Context, fields,
    origin::{self, Origin},
    schedule::{Due, generated_at, whole_seconds},
    spec,
    status::{Finding, SyncStatus},
};
use crate::{
    Generate, HSMSecret,
    access::guarded_store::Writable,
    delivery::{agreement::accepts, recipes::generate},
    runtime::{error::ReconcileError, known::Key},
};

#[derive(Debug, Default)]
pub(super) struct Generated {
    pub(super) keys: Vec<String>,
    pub(super) next_rotation: Option<Timestamp>,
    /// When a previous value has had its time.
    pub(super) next_copy: Option<Timestamp>,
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

/// The write is conditional on the revision that was read, so two replicas can't both generate a password.
pub(super) async fn ensure(
    context: &Context,
    resource: &HSMSecret,
    existing: Option<&Secret>,
    target: &Writable<'_>,
    generate: &Generate,
) -> Result<Generated, Finding> {
    let path = target.path();
    let due_at =
        |now, stored: Option<&_>| Due::at(now, generate, stored).map_err(ReconcileError::from);
    let unproven = |error| {
        let step = format!("nothing is generated while the devices can't prove what {path} holds");
        ReconcileError::failed(step, error)
    };
    for _ in 0..3 {
        let found = target.current().await.map_err(unproven)?;
        let (stored, now) = (found.secret.as_deref(), whole_seconds(SystemTime::now()));
        let Due { keys: wanted, rotates, copies, next_rotation, next_copy } = due_at(now, stored)?;
        if wanted.is_empty() && copies.is_empty() {
            return Ok(Generated { keys: Vec::new(), next_rotation, next_copy });
        }
        let Some(set) = found.set.as_deref() else {
            return Err(ReconcileError::blocked("nothing is generated on devices that hold no set yet, as they may be the wrong ones; restore a backup, or write or migrate any secret first").into());
        };
        // The store would refuse the write too, but only after the keys were made.
        if set.restoring.is_some() {
            return Err(Finding::restoring());
        }
        let intent = Intent { path, set, stored, rotates };
        if let Some(secret) = existing {
            intent.check(resource, secret).map_err(|it| Finding::of(SyncStatus::OutOfSync, &it))?;
        }
        check_other_readers(context, resource, &intent).await?;
        let keys = wanted.iter().map(|it| it.key.clone()).collect();
        let before = stored.map(|it| it.secret.clone());
        let values = context.compute(move || generate::renew(&wanted, before.as_ref())).await?;
        // The store gives each key that changes a time of its own.
        let mut metadata = stored.map(|it| it.secret.metadata().clone()).unwrap_or_default();
        metadata.labels.insert(GENERATED_AT.into(), stored.map_or(now, generated_at).to_string());
        let values = values.into_iter().chain(copies);
        let patch = values.fold(Patch::default(), |patch, (key, value)| patch.set(key, value));
        let condition = stored.map_or(Condition::Absent, |it| Condition::Revision(it.revision));
        match target.write(Edit::Patch(patch.metadata(metadata)), condition).await {
            Ok(written) => {
                let Due { next_rotation, next_copy, .. } = due_at(now, written.secret.as_deref())?;
                return Ok(Generated { keys, next_rotation, next_copy });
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
