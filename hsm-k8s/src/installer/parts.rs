//! Comparing a part of the installation with what it should be, and writing it.

use std::fmt::Debug;

use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    FIELD_MANAGER,
    names::short_hash,
    runtime::{error::ReconcileError, status::unless_overtaken},
};

/// A hash of what was asked for. It shows when a field is no longer wanted.
pub(super) const APPLIED: &str = "hsm.j5t.io/applied";

pub(super) trait Kind:
    Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned
{
}

impl<K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned> Kind for K {}

/// What a part should be.
#[derive(Clone, Debug)]
pub(super) struct Part(pub(super) Value);

impl Part {
    pub(super) fn new(mut object: Value) -> Self {
        prune(&mut object);
        object["metadata"]["annotations"][APPLIED] = short_hash(&object.to_string()).into();
        Self(object)
    }

    pub(super) fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap_or_default()
    }

    /// What the API server or anyone else has added does not count.
    pub(super) fn is_met_by(&self, live: &impl Serialize) -> bool {
        is_within("", &self.0, &json!(live))
    }

    /// Creates the part, or replaces all of it but others' labels and annotations. Merging would
    /// keep the containers and volumes of whoever made it before.
    pub(super) async fn write<K: Kind>(
        &self,
        api: &Api<K>,
        live: Option<&K>,
    ) -> Result<(), ReconcileError> {
        let name = self.name();
        let step = || format!("the {} {name} can't be written", K::kind(&()));
        let mut wanted: K = serde_json::from_value(self.0.clone())
            .map_err(|error| ReconcileError::other(step(), error))?;
        let written = match live {
            None => {
                api.patch(name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(&wanted))
                    .await
            }
            Some(live) => {
                let ours = std::mem::replace(wanted.meta_mut(), live.meta().clone());
                wanted.labels_mut().extend(ours.labels.unwrap_or_default());
                wanted.annotations_mut().extend(ours.annotations.unwrap_or_default());
                wanted.meta_mut().owner_references = ours.owner_references;
                api.replace(name, &posting(), &wanted).await
            }
        };
        unless_overtaken(written).map_err(|error| ReconcileError::failed(step(), error))?;
        tracing::info!(kind = %K::kind(&()), name, "a part is written");
        Ok(())
    }
}

pub(super) fn posting() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() }
}

pub(super) async fn remove<K: Kind>(api: &Api<K>, live: &K) -> Result<(), ReconcileError> {
    let (name, kind) = (live.name_any(), K::kind(&()));
    let this_one = DeleteParams::background()
        .preconditions(Preconditions { uid: live.uid(), resource_version: None });
    unless_overtaken(api.delete(&name, &this_one).await).map_err(|error| {
        ReconcileError::failed(format!("the {kind} {name} can't be deleted"), error)
    })?;
    tracing::info!(%kind, name, "a part is deleted");
    Ok(())
}

/// The API server keeps no null and no empty list.
fn prune(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields
                .retain(|_, it| !it.is_null() && it.as_array().is_none_or(|list| !list.is_empty()));
            fields.values_mut().for_each(prune);
        }
        Value::Array(items) => items.iter_mut().for_each(prune),
        _ => {}
    }
}

fn is_within(field: &str, wanted: &Value, live: &Value) -> bool {
    match (wanted, live) {
        // The API server writes quantities its own way: 0.5 as 500m.
        (Value::Object(wanted), _) if ["limits", "requests"].contains(&field) => {
            wanted.keys().all(|name| !live[name].is_null())
        }
        (Value::Object(wanted), _) => {
            wanted.iter().all(|(name, it)| is_within(name, it, &live[name]))
        }
        (Value::Array(wanted), Value::Array(live)) => {
            wanted.len() == live.len()
                && wanted.iter().zip(live).all(|(a, b)| is_within(field, a, b))
        }
        (_, Value::Null) => *wanted == "",
        _ => wanted == live,
    }
}
