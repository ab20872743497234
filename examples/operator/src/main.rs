//! Another operator, with the store and our sync controller inside it.
//!
//! Each ConfigMap in the kubeconfig's namespace with the label `example.com/database` gets a password,
//! which is kept on the devices and delivered as a Secret of the same name. The devices here are in
//! memory; for real ones, use `hsm_pkcs11::Pkcs11Client` or `hsm_remote::RemoteClient`.

use std::{future::pending, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures::StreamExt;
use hsm_core::{MemoryClient, Secret, SecretPath, random_bytes};
use hsm_k8s::{HSMSecret, HSMSecretSpec, SecretSync, SyncOptions};
use hsm_store::{Condition, Edit, Error, Store};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{Controller, controller::Action, watcher},
};

struct Databases {
    store: Store,
    requests: Api<HSMSecret>,
}

impl Databases {
    async fn reconcile(&self, database: &ConfigMap) -> Result<Action> {
        let name = database.name_any();
        let path: SecretPath = format!("databases/{name}").parse()?;
        let secret = Secret::new([("password", hex::encode(random_bytes::<16>()))])?;
        // Only a proven absence lets this through, so no outage or rival replaces a password.
        match self.store.write(&path, Edit::Put(secret), Condition::Absent).await {
            Ok(_) | Err(Error::ConditionFailed { .. }) => {}
            Err(error) => return Err(error).context("the password can't be stored"),
        }
        let mut spec = HSMSecretSpec::default();
        spec.path = path.to_string();
        let mut request = HSMSecret::new(&name, spec);
        request.owner_references_mut().extend(database.controller_owner_ref(&()));
        self.requests
            .patch(&name, &PatchParams::apply("databases"), &Patch::Apply(request))
            .await?;
        Ok(Action::await_change())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    drop(hsm_trust::provider().as_ref().clone().install_default());
    let mut builder = Store::builder();
    for name in ["a", "b", "c"] {
        builder = builder.device(name, Arc::new(MemoryClient::new()));
    }
    let (store, client) = (builder.start().await, Client::try_default().await?);

    hsm_k8s::install_crds(&client).await?;
    let options = SyncOptions::in_namespace(client.default_namespace());
    let sync = SecretSync::start(client.clone(), store.clone(), options).await?;

    let databases = Databases { store, requests: Api::default_namespaced(client.clone()) };
    let labelled = watcher::Config::default().labels("example.com/database");
    let controller = Controller::new(Api::<ConfigMap>::default_namespaced(client), labelled).run(
        |database, databases: Arc<Databases>| async move {
            databases.reconcile(&database).await.map_err(std::io::Error::other)
        },
        |_, _, _| Action::requeue(Duration::from_secs(5)),
        databases.into(),
    );
    tokio::join!(sync.run(pending()), controller.for_each(async |outcome| println!("{outcome:?}")));
    Ok(())
}
