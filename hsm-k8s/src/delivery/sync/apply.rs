//! Observing one resource, and carrying out its plan.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::future::try_join_all;
use hsm_core::SecretValue;
use hsm_store::Staleness;
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{ObjectReference, Secret},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{Api, ResourceExt, api::Patch};
use serde_json::json;

use super::{
    Context,
    content::{self, Content, Lack},
    desired::REVISION,
    fields,
    generation::{self, Generated},
    plan::{Plan, is_target_of, plan},
    spec::{self, Input, check_spec},
    status::{self, Finding, SyncStatus},
    writes::send,
};
use crate::{
    Generate, HSMSecret,
    access::guarded_store::{Readable, Writable},
    runtime::{
        error::{ReconcileError, Refusal},
        events::Notice,
        known::Key,
        status::{is_overtaken, merging, unless_overtaken, write_status},
    },
};

/// The Go operator's finalizer, which nobody else would remove.
const GO_FINALIZER: &str = "hsmsecret.hsm.j5t.io/finalizer";

const LONGEST_RETRY_SECONDS: u64 = 30;

/// A timer may miss a machine's sleep, or a clock that is set.
const LONGEST_WAIT: Duration = Duration::from_hours(1);

/// What a look has come to.
struct Outcome {
    finding: Finding,
    secret: Option<ObjectReference>,
    /// Whether the Secret was written, and not for a new revision.
    has_repaired: bool,
}

impl Outcome {
    fn new(finding: Finding, resource: &HSMSecret, secret: Option<&Secret>) -> Self {
        let secret = secret.filter(|it| is_target_of(it, resource)).map(status::reference);
        Self { finding, secret, has_repaired: false }
    }
}

fn retry(resource: &HSMSecret) -> Duration {
    let seconds = u64::try_from(resource.spec.sync_interval).ok().filter(|seconds| *seconds > 0);
    Duration::from_secs(seconds.unwrap_or(u64::MAX).min(LONGEST_RETRY_SECONDS))
}

/// Says when to look again, if nothing happens.
pub(super) async fn look(context: &Context, key: &Key) -> Option<Duration> {
    let resource = context.resources.get(key);
    let ours = resource.clone().filter(|it| context.options.selects(it.spec.parent_ref.as_ref()));
    // Before the store is read, so that no change is missed.
    context.needs().set(key, ours.as_deref().map(spec::needs).unwrap_or_default());
    let merging = ours.as_ref().filter(|it| it.spec.target.merge && check_spec(it).is_ok());
    context.others_secrets.follow(key, merging.map(|it| spec::target(it).to_ref()));
    let Some(resource) = ours else {
        if resource.is_some() {
            tracing::info!(key.name, key.namespace, "an HSMSecret names another operator");
        }
        return None;
    };
    reconcile(context, &resource).await.unwrap_or_else(|error| {
        tracing::warn!(key.name, key.namespace, %error, "an HSMSecret can't be updated");
        Some(retry(&resource))
    })
}

async fn reconcile(
    context: &Context,
    resource: &Arc<HSMSecret>,
) -> Result<Option<Duration>, Refusal> {
    let resources =
        Api::<HSMSecret>::namespaced(context.client.clone(), &Key::of(&**resource).namespace);
    if resource.finalizers().iter().any(|name| name == GO_FINALIZER) {
        let others: Vec<_> =
            resource.finalizers().iter().filter(|name| *name != GO_FINALIZER).collect();
        let patch = json!({ "metadata": { "resourceVersion": resource.resource_version(), "finalizers": others } });
        unless_overtaken(
            resources.patch(&resource.name_any(), &merging(), &Patch::Merge(patch)).await,
        )?;
        return Ok(Some(retry(resource)));
    }
    if resource.metadata.deletion_timestamp.is_some() {
        return Ok(None);
    }
    let (mut notices, mut generated) = (Vec::new(), None);
    let outcome = match admit(context, resource).await {
        Err(cause) => refused(context, resource, cause.into()),
        Ok(admitted) => match gather(context, resource, &admitted, &mut generated).await {
            Ok((content, existing)) => deliver(context, resource, content.as_ref(), existing).await,
            Err(Finding { status: SyncStatus::Error, .. })
                if resource.status.is_some() && context.is_starting() =>
            {
                return Ok(Some(retry(resource)));
            }
            Err(finding) => refused(context, resource, finding),
        },
    };

    let Outcome { finding, secret, has_repaired } = outcome;
    let is_adopted = finding.delivered.as_ref().is_some_and(|it| it.is_adopted);
    let mut pause = (finding.status != SyncStatus::InSync).then(|| retry(resource));
    let checksum_before = resource.status.as_ref().and_then(|it| it.secret_checksum.clone());
    let now = Timestamp::now();
    let mut status = finding.into_status(resource, secret, now);
    if let Some(Generated { keys, next_rotation, next_copy }) = generated {
        status.next_rotation_time = next_rotation.map(Time);
        let until = |due: Timestamp| {
            due.duration_since(now).try_into().unwrap_or(Duration::ZERO).min(LONGEST_WAIT)
        };
        pause =
            pause.into_iter().chain(next_rotation.into_iter().chain(next_copy).map(until)).min();
        notices.extend((!keys.is_empty()).then(|| {
            Notice::normal("Generated", format!("new values are stored for {}", keys.join(", ")))
        }));
    }
    notices.extend(status::repair_notice(resource, &status).filter(|_| has_repaired));
    if resource.status.as_ref() != Some(&status)
        && let Some(written) = write_status(&resources, &**resource, &status).await?
    {
        context.resources.wrote(written.into());
        // The Secret's own annotations have waited for this status.
        if is_adopted && checksum_before != status.secret_checksum {
            pause = Some(Duration::ZERO);
        }
        notices.extend(status::notice(resource.status.as_ref(), &status));
    }
    for notice in notices {
        notice.publish(&context.client, &**resource).await;
    }
    Ok(pause)
}

fn refused(context: &Context, resource: &HSMSecret, finding: Finding) -> Outcome {
    let target = spec::target(resource);
    if !resource.spec.target.merge {
        return Outcome::new(finding, resource, context.secrets.get(&target).as_deref());
    }
    // Such a Secret is not cached, and only the status knows where its keys came from.
    let known = resource.status.as_ref().and_then(|it| it.secret_ref.clone());
    let secret = known.filter(|it| it.name.as_ref() == Some(&target.name));
    Outcome { finding, secret, has_repaired: false }
}

impl Context {
    pub(super) async fn read_target(
        &self,
        resource: &HSMSecret,
    ) -> Result<Option<Arc<Secret>>, ReconcileError> {
        let Key { namespace, name } = spec::target(resource);
        let live = Api::<Secret>::namespaced(self.client.clone(), &namespace).get_opt(&name).await;
        live.map(|it| it.map(Arc::new)).map_err(|error| {
            ReconcileError::failed(
                format!("Kubernetes did not give the Secret {name}"),
                Refusal::from(error),
            )
        })
    }
}

/// What a resource asks for, and may have.
struct Admitted<'a> {
    inputs: Vec<Input<'a>>,
    /// One for each input.
    sources: Vec<Readable<'a>>,
    generates: Option<(&'a Generate, Writable<'a>)>,
}

/// Every right is checked before any path is read, so a refusal says nothing of what is stored.
async fn admit<'a>(
    context: &'a Context,
    resource: &'a HSMSecret,
) -> Result<Admitted<'a>, ReconcileError> {
    let (inputs, target) = (check_spec(resource)?, spec::target(resource));
    let sources = inputs.iter().map(|input| context.store.to_sync(&target.namespace, &input.path));
    let sources = sources.collect::<Result<_, _>>()?;
    let generates = match &resource.spec.generate {
        Some(generate) => {
            Some((generate, context.store.to_write(&target.namespace, &inputs[0].path)?))
        }
        None => None,
    };
    if resource.spec.target.merge || resource.spec.target.orphan {
        context.check_not_ours(&target).await?;
    }
    Ok(Admitted { inputs, sources, generates })
}

/// What the Secret should hold, and the Secret as it is. After an error, it is left alone.
async fn gather(
    context: &Context,
    resource: &Arc<HSMSecret>,
    Admitted { inputs, sources, generates }: &Admitted<'_>,
    generated: &mut Option<Generated>,
) -> Result<(Result<Content, Lack>, Option<Arc<Secret>>), Finding> {
    let spec = &resource.spec;
    let existing = match context.secrets.get(&spec::target(resource)) {
        // A conflict would come too late to undo a generation.
        cached if spec.target.merge || cached.is_none() && spec.generate.is_some() => {
            context.read_target(resource).await?
        }
        cached => cached,
    };
    *generated = Some(match generates {
        Some((generate, target)) => {
            generation::ensure(context, resource, existing.as_deref(), target, generate).await?
        }
        None => Generated::default(),
    });
    let found = try_join_all(sources.iter().map(|source| source.get(Staleness::BySet))).await;
    let found = found.map_err(|error| {
        ReconcileError::failed("the devices can't tell, so the Secret is left as it is", error)
    })?;
    context.has_read.store(true, Ordering::Relaxed);
    // An absence that was read just before the restore began proves nothing beside what it wrote.
    let is_restoring = found.iter().flat_map(|it| &it.set).any(|it| it.restoring.is_some());
    if is_restoring && found.iter().any(|it| it.secret.is_none()) {
        return Err(Finding::restoring());
    }
    let content = match content::merge(inputs, &found) {
        Ok(content) if !spec.templates.is_empty() => {
            let held = existing.iter().flat_map(|it| fields::our_data(it, resource).into_values());
            let (held, resource) = (held.map(SecretValue::from).collect(), resource.clone());
            let rendering = move || Ok(content.with_templates(&resource, held)?);
            context.compute(rendering).await.map_err(Lack::Unfit)
        }
        merged => merged,
    };
    Ok((content, existing))
}

/// Plans from the cache. Each write names the version that it was planned for, so a cache that is
/// behind, or a Secret that is not ours, gives a conflict; then it plans again from the real one.
async fn deliver(
    context: &Context,
    resource: &HSMSecret,
    content: Result<&Content, &Lack>,
    mut existing: Option<Arc<Secret>>,
) -> Outcome {
    let (target, merges) = (spec::target(resource), resource.spec.target.merge);
    let secrets = Api::<Secret>::namespaced(context.client.clone(), &target.namespace);
    let (mut must_read, mut hsm_checksum) = (false, None);
    let mut attempts_left = 3;
    let error = loop {
        if must_read {
            match secrets.get_opt(&target.name).await {
                Ok(live) => existing = live.map(Arc::new),
                Err(error) => break error,
            }
        }
        let Plan { write, finding } = plan(resource, content, existing.as_deref());
        let Some(write) = write else {
            return Outcome::new(finding, resource, existing.as_deref());
        };
        attempts_left -= 1;
        match send(&secrets, write).await {
            Ok(written) => {
                tracing::info!(target.name, target.namespace, "a Secret is written");
                let secret = written.map(Arc::new);
                secret.iter().filter(|_| !merges).for_each(|it| context.secrets.wrote(it.clone()));
                let revision = |it: &Secret| it.annotations().get(REVISION).cloned();
                let has_repaired =
                    existing.is_none_or(|it| revision(&it) == secret.as_deref().and_then(revision));
                return Outcome {
                    has_repaired,
                    ..Outcome::new(finding, resource, secret.as_deref())
                };
            }
            Err(error) if is_overtaken(&error) && attempts_left > 0 => must_read = true,
            Err(error) => {
                hsm_checksum = finding.hsm_checksum;
                break error;
            }
        }
    };
    let step = format!("Kubernetes did not take the Secret {}", target.name);
    let failure = ReconcileError::failed(step, Refusal::from(error));
    Outcome::new(Finding { hsm_checksum, ..failure.into() }, resource, existing.as_deref())
}
