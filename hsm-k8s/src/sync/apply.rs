//! Observing one resource, and carrying out its plan.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::Time};
use kube::{Api, ResourceExt, api::Patch};
use serde_json::json;

use super::{
    Context,
    content::{self, Content, Lack},
    generation::{self, Generated},
    plan::{Plan, is_target_of, plan},
    spec::{self, Input, check_spec},
    status::{self, Finding, SyncStatus},
    writes::send,
};
use crate::{
    HSMSecret,
    events::Notice,
    known::Key,
    policies::Right,
    refusal::Refusal,
    status::{is_overtaken, merging, unless_overtaken, write_status},
};

/// The Go operator's finalizer, which nobody else would remove.
const GO_FINALIZER: &str = "hsmsecret.hsm.j5t.io/finalizer";

const LONGEST_RETRY_SECONDS: u64 = 30;

/// A timer may miss a machine's sleep, or a clock that is set.
const LONGEST_WAIT: Duration = Duration::from_hours(1);

/// What a look has come to.
struct Outcome {
    finding: Finding,
    secret: Option<Arc<Secret>>,
    has_written: bool,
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
    let (mut notices, mut generated, mut paths) = (Vec::new(), None, Vec::new());
    let outcome = match admit(context, resource).await {
        Err(cause) => refused(context, resource, cause),
        Ok(inputs) => {
            paths.extend(inputs.iter().map(|it| it.path.to_string()));
            match gather(context, resource, &inputs, &mut generated).await {
                Ok(content) => deliver(context, resource, content.as_ref()).await,
                Err(_) if resource.status.is_some() && context.is_starting() => {
                    return Ok(Some(retry(resource)));
                }
                Err(cause) => refused(context, resource, cause),
            }
        }
    };

    let Outcome { finding, secret, has_written } = outcome;
    let (is_delivered, mut pause) = (
        finding.delivered.is_some(),
        (finding.status != SyncStatus::InSync).then(|| retry(resource)),
    );
    let (secret, now) = (secret.filter(|secret| is_target_of(secret, resource)), Timestamp::now());
    let mut status = finding.into_status(resource, secret.as_deref(), now);
    if is_delivered {
        status.delivered_paths = resource.spec.target.delete_with_source.then_some(paths);
    }
    if let Some(Generated { keys, next_rotation }) = generated {
        status.next_rotation_time = next_rotation.map(Time);
        let until = |due: Timestamp| {
            due.duration_since(now).try_into().unwrap_or(Duration::ZERO).min(LONGEST_WAIT)
        };
        pause = pause.into_iter().chain(next_rotation.map(until)).min();
        notices.extend((!keys.is_empty()).then(|| {
            Notice::normal("Generated", format!("new values are stored for {}", keys.join(", ")))
        }));
    }
    notices.extend(status::repair_notice(resource, &status).filter(|_| has_written));
    if resource.status.as_ref() != Some(&status)
        && let Some(written) = write_status(&resources, &**resource, &status).await?
    {
        context.resources.wrote(written.into());
        notices.extend(status::notice(resource.status.as_ref(), &status));
    }
    for notice in notices {
        notice.publish(&context.client, &**resource).await;
    }
    Ok(pause)
}

fn refused(context: &Context, resource: &HSMSecret, cause: String) -> Outcome {
    let secret = context.secrets.get(&spec::target(resource));
    Outcome { finding: Finding::new(SyncStatus::Error, cause), secret, has_written: false }
}

/// Every right is checked before any path is read, so a refusal says nothing of what is stored.
async fn admit<'a>(context: &Context, resource: &'a HSMSecret) -> Result<Vec<Input<'a>>, String> {
    let (inputs, target) = (check_spec(resource)?, spec::target(resource));
    for input in &inputs {
        context.policies.check(Right::Sync, &target.namespace, &input.path)?;
    }
    if resource.spec.generate.is_some() {
        context.policies.check(Right::Write, &target.namespace, &inputs[0].path)?;
    }
    if resource.spec.target.merge || resource.spec.target.orphan {
        context.check_not_ours(&target).await?;
    }
    Ok(inputs)
}

/// The outer error is of the devices.
async fn gather(
    context: &Context,
    resource: &Arc<HSMSecret>,
    inputs: &[Input<'_>],
    generated: &mut Option<Generated>,
) -> Result<Result<Content, Lack>, String> {
    *generated = Some(match &resource.spec.generate {
        Some(generate) => generation::ensure(context, &inputs[0].path, generate).await?,
        None => Generated::default(),
    });
    let found = try_join_all(inputs.iter().map(|input| context.store.get(&input.path))).await;
    let found = found.map_err(|error| {
        format!("the devices can't tell, so the Secret is left as it is: {error}")
    })?;
    context.has_read.store(true, Ordering::Relaxed);
    Ok(match content::merge(inputs, &found) {
        Ok(content) if !resource.spec.templates.is_empty() => {
            let resource = resource.clone();
            context.compute(move || content.with_templates(&resource)).await.map_err(Lack::Unfit)
        }
        merged => merged,
    })
}

/// Plans from the cache. Each write names the version that it was planned for, so a cache that is
/// behind, or a Secret that is not ours, gives a conflict; then it plans again from the real one.
async fn deliver(
    context: &Context,
    resource: &HSMSecret,
    content: Result<&Content, &Lack>,
) -> Outcome {
    let (target, merges) = (spec::target(resource), resource.spec.target.merge);
    let secrets = Api::<Secret>::namespaced(context.client.clone(), &target.namespace);
    let (mut existing, mut must_read, mut hsm_checksum) =
        (context.secrets.get(&target), merges, None);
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
            return Outcome { finding, secret: existing, has_written: false };
        };
        attempts_left -= 1;
        match send(&secrets, write).await {
            Ok(written) => {
                tracing::info!(target.name, target.namespace, "a Secret is written");
                let secret = written.map(Arc::new);
                secret.iter().filter(|_| !merges).for_each(|it| context.secrets.wrote(it.clone()));
                return Outcome { finding, secret, has_written: true };
            }
            Err(error) if is_overtaken(&error) && attempts_left > 0 => must_read = true,
            Err(error) => {
                hsm_checksum = finding.hsm_checksum;
                break error;
            }
        }
    };
    let message =
        format!("Kubernetes did not take the Secret {}: {}", target.name, Refusal::from(error));
    Outcome {
        finding: Finding { hsm_checksum, ..Finding::new(SyncStatus::Error, message) },
        secret: existing,
        has_written: false,
    }
}
