//! Observing one resource, and carrying out its plan.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use hsm_core::SecretPath;
use hsm_store::Found;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{controller::Action, reflector::ObjectRef},
};
use serde_json::{Value, json};

use super::{
    Context, desired,
    plan::{Plan, Write, check_spec, is_owned_by, plan},
    status::{Finding, SyncStatus, notice},
};
use crate::{
    FIELD_MANAGER, HSMSecret,
    refusal::Refusal,
    status::{is_overtaken, merging, unless_overtaken, write_status},
};

/// The Go operator's finalizer, which nobody else would remove.
const GO_FINALIZER: &str = "hsmsecret.hsm.j5t.io/finalizer";

const LONGEST_RETRY_SECONDS: u64 = 30;

fn retry(resource: &HSMSecret) -> Action {
    let seconds = u64::try_from(resource.spec.sync_interval).ok().filter(|seconds| *seconds > 0);
    Action::requeue(Duration::from_secs(seconds.unwrap_or(u64::MAX).min(LONGEST_RETRY_SECONDS)))
}

pub(super) fn after_failure(resource: Arc<HSMSecret>, error: &Refusal, _: Arc<Context>) -> Action {
    tracing::warn!(name = resource.name_any(), namespace = resource.namespace(), %error, "an HSMSecret can't be updated");
    retry(&resource)
}

pub(super) async fn reconcile(
    resource: Arc<HSMSecret>,
    context: Arc<Context>,
) -> Result<Action, Refusal> {
    let namespace = resource.namespace().unwrap_or_default();
    if !context.options.selects(&resource) {
        tracing::info!(
            name = resource.name_any(),
            namespace,
            "an HSMSecret names another operator"
        );
        return Ok(Action::await_change());
    }
    let resources = Api::<HSMSecret>::namespaced(context.client.clone(), &namespace);
    if resource.finalizers().iter().any(|name| name == GO_FINALIZER) {
        let others: Vec<_> =
            resource.finalizers().iter().filter(|name| *name != GO_FINALIZER).collect();
        let patch = json!({ "metadata": { "resourceVersion": resource.resource_version(), "finalizers": others } });
        unless_overtaken(
            resources.patch(&resource.name_any(), &merging(), &Patch::Merge(patch)).await,
        )?;
        return Ok(retry(&resource));
    }
    if resource.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }

    context.readers().entry(resource.name_any()).or_default().insert(namespace.clone());
    let cached =
        context.secrets.get(&ObjectRef::new(&desired::secret_name(&resource)).within(&namespace));
    let (finding, secret) = match check_spec(&resource) {
        Err(cause) => (Finding::new(SyncStatus::Error, cause), cached),
        Ok(path) if !context.may_sync(&namespace, &path) => {
            let message = format!(
                "no HSMAccessPolicy lets the namespace {namespace} sync {path}; add it to the syncNamespaces of one"
            );
            (Finding::new(SyncStatus::Error, message), cached)
        }
        Ok(path) => match context.store.get(&path).await {
            Ok(found) => deliver(&context, &resource, &path, &found, cached).await,
            Err(_) if resource.status.is_some() && context.is_starting() => {
                return Ok(retry(&resource));
            }
            Err(error) => {
                let message =
                    format!("the devices can't tell, so the Secret is left as it is: {error}");
                (Finding::new(SyncStatus::Error, message), cached)
            }
        },
    };

    let next = if finding.status == SyncStatus::InSync {
        Action::await_change()
    } else {
        retry(&resource)
    };
    let secret = secret.filter(|secret| is_owned_by(secret, &resource));
    let status = finding.into_status(&resource, secret.as_deref(), jiff::Timestamp::now());
    if resource.status.as_ref() != Some(&status) {
        let notice = notice(resource.status.as_ref(), &status);
        if let Some(notice) = write_status(&resources, &*resource, &status).await?.and(notice) {
            notice.publish(&context.client, &*resource).await;
        }
    }
    Ok(next)
}

/// Plans from the cache. Each write names the version that it was planned for, so a cache that is
/// behind, or a Secret that is not ours, gives a conflict; then it plans again from the real one.
async fn deliver(
    context: &Context,
    resource: &HSMSecret,
    path: &SecretPath,
    found: &Found,
    mut existing: Option<Arc<Secret>>,
) -> (Finding, Option<Arc<Secret>>) {
    context.has_read.store(true, Ordering::Relaxed);
    let secrets = Api::<Secret>::namespaced(
        context.client.clone(),
        &resource.namespace().unwrap_or_default(),
    );
    let name = desired::secret_name(resource);
    let mut attempts_left = 3;
    loop {
        let Plan { write, finding } = plan(resource, path, found, existing.as_deref());
        let Some(write) = write else { return (finding, existing) };
        attempts_left -= 1;
        let error = match send(&secrets, write).await {
            Ok(written) => {
                tracing::info!(name, namespace = resource.namespace(), "a Secret is written");
                return (finding, Some(written.into()));
            }
            Err(error) if is_overtaken(&error) && attempts_left > 0 => {
                match secrets.get_opt(&name).await {
                    Ok(live) => {
                        existing = live.map(Arc::new);
                        continue;
                    }
                    Err(error) => error,
                }
            }
            Err(error) => error,
        };
        let message =
            format!("Kubernetes did not take the Secret {name}: {}", Refusal::from(error));
        return (
            Finding {
                hsm_checksum: finding.hsm_checksum,
                ..Finding::new(SyncStatus::Error, message)
            },
            existing,
        );
    }
}

async fn send(secrets: &Api<Secret>, Write { mut secret, remove }: Write) -> kube::Result<Secret> {
    let name = secret.name_any();
    if remove.is_empty() {
        return secrets
            .patch(&name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(secret))
            .await;
    }
    // A merge would replace the whole list, and ours is in it already.
    secret.metadata.owner_references = None;
    let mut patch = json!(secret);
    for (section, name) in remove {
        section.path().iter().fold(&mut patch, |node, step| &mut node[step])[name] = Value::Null;
    }
    secrets.patch(&name, &merging(), &Patch::Merge(patch)).await
}
