//! Installing the definitions of our resources.

use std::time::Duration;

use hsm_resources::crds;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, CustomResourceExt, ResourceExt,
    api::{Patch, PatchParams},
    runtime::wait::{await_condition, conditions::is_crd_established},
};

use super::parts::posting;
use crate::{
    Error, FIELD_MANAGER,
    runtime::{error::describe, status::unless_overtaken},
};

const PATIENCE: Duration = Duration::from_secs(60);

/// Brings all [`crds`](crate::crds()) to this version, and waits until they are served. It is for the
/// operator that owns them; beside one, use [`ensure_crd`].
pub async fn install_crds(client: &Client) -> Result<(), Error> {
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    for crd in crds::all() {
        let name = crd.name_any();
        let applied =
            api.patch(&name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(crd)).await;
        applied.map_err(|error| Error::Install(name.clone(), describe(&error)))?;
        until_served(&api, name).await?;
    }
    Ok(())
}

/// Creates the definition of one kind, such as `HSMSecret`, and waits until it is served. One that
/// exists is left as it is, since it may be a newer operator's.
pub async fn ensure_crd<K: CustomResourceExt>(client: &Client) -> Result<(), Error> {
    let (api, name) = (Api::<CustomResourceDefinition>::all(client.clone()), K::crd_name());
    let failed = |error| Error::Install(name.into(), describe(&error));
    if api.get_metadata_opt(name).await.map_err(failed)?.is_none() {
        unless_overtaken(api.create(&posting(), &crds::of::<K>()).await).map_err(failed)?;
    }
    until_served(&api, name.into()).await
}

async fn until_served(api: &Api<CustomResourceDefinition>, name: String) -> Result<(), Error> {
    let established = await_condition(api.clone(), &name, is_crd_established());
    match tokio::time::timeout(PATIENCE, established).await {
        Ok(Ok(_)) => Ok(()),
        _ => Err(Error::NotEstablished(name.clone())),
    }
}
