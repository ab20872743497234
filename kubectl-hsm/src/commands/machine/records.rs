//! The resources of one cluster-wide kind, as JSON.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch},
};
use serde_json::{Value, json};

use crate::cluster::brief;

pub(super) struct Records {
    api: Api<DynamicObject>,
    kind: ApiResource,
}

async fn in_time<T>(request: impl Future<Output = T>) -> Result<T> {
    let answer = tokio::time::timeout(Duration::from_secs(30), request).await;
    answer.ok().context("the cluster does not answer in 30 seconds")
}

impl Records {
    pub(super) fn new(client: &Client, kind: &str) -> Self {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("hsm.j5t.io", "v1alpha1", kind));
        Self { api: Api::all_with(client.clone(), &kind), kind }
    }

    pub(super) async fn list(&self) -> Result<Vec<Value>> {
        let listed = in_time(self.api.list(&Default::default())).await?.map_err(brief);
        let listed = listed.with_context(|| format!("{}s can't be listed", self.kind.kind))?;
        Ok(listed.iter().map(|it| json!(it)).collect())
    }

    pub(super) async fn get(&self, name: &str) -> Result<Value> {
        Ok(json!(in_time(self.api.get(name)).await?.map_err(brief)?))
    }

    /// One that exists is given as it is.
    pub(super) async fn get_or_create(&self, name: &str, spec: Value) -> Result<Value> {
        if let Some(found) = in_time(self.api.get_opt(name)).await?.map_err(brief)? {
            return Ok(json!(found));
        }
        let new = DynamicObject::new(name, &self.kind).data(json!({ "spec": spec }));
        match in_time(self.api.create(&Default::default(), &new)).await? {
            Err(kube::Error::Api(status)) if status.code == 409 => self.get(name).await,
            made => Ok(json!(made.map_err(brief)?)),
        }
    }

    /// It fails if the resource is no longer as it was `seen`.
    pub(super) async fn patch(&self, name: &str, seen: Option<&Value>, spec: Value) -> Result<()> {
        let mut patch = json!({ "spec": spec });
        if let Some(seen) = seen {
            patch["metadata"]["resourceVersion"] = seen["metadata"]["resourceVersion"].clone();
        }
        match in_time(self.api.patch(name, &Default::default(), &Patch::Merge(patch))).await? {
            Err(kube::Error::Api(status)) if status.code == 409 => {
                Err(anyhow!("{name} has changed meanwhile, and is left as it is; run this again"))
            }
            patched => patched.map(drop).map_err(brief),
        }
    }
}
