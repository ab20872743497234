//! Another operator, which runs beside a real hsm-secrets operator.
//!
//! Each ConfigMap in the kubeconfig's namespace with the label `example.com/database` gets a password,
//! which is delivered as a Secret of the same name. The label's first value says where it is kept:
//!
//! - `shared`: with the real operator, at `HSM_API_URL` with `HSM_API_TOKEN`. That also delivers it.
//!   Outside its own namespace, it needs an `HSMAccessPolicy` for `databases/NAMESPACE/**` to do so.
//! - `local`: on a token that this program has to itself, in `PKCS11_MODULE` with `PKCS11_PIN`. Our sync
//!   controller runs in here under this program's own name, so the two operators never meet.

use std::{env, future::pending, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures::StreamExt;
use hsm_client::Code;
use hsm_core::{Secret, SecretPath, random_bytes};
use hsm_k8s::{HSMSecret, HSMSecretSpec, ParentRef, SecretSync, SyncOptions};
use hsm_pkcs11::{Pins, Pkcs11Client, Pkcs11Config};
use hsm_store::{Condition, Edit, Error, Store};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{Controller, controller::Action, watcher},
};

const NAME: &str = "databases";
const LABEL: &str = "example.com/database";

struct Databases {
    shared: hsm_client::Client,
    local: Store,
    requests: Api<HSMSecret>,
}

impl Databases {
    async fn reconcile(&self, database: &ConfigMap) -> Result<Action> {
        let name = database.name_any();
        // With another place the database would get another password.
        if self.requests.get_opt(&name).await?.is_some() {
            return Ok(Action::await_change());
        }
        let namespace = database.namespace().unwrap_or_default();
        let path: SecretPath = format!("databases/{namespace}/{name}").parse()?;
        let secret = Secret::new([("password", hex::encode(random_bytes::<16>()))])?;
        let mut spec = HSMSecretSpec::default();
        spec.path = path.to_string();
        // Only a proven absence lets either write through, so no outage or rival replaces a password.
        if database.labels().get(LABEL).is_some_and(|place| place == "local") {
            match self.local.write(&path, Edit::Put(secret), Condition::Absent).await {
                Ok(_) | Err(Error::ConditionFailed { .. }) => {}
                Err(error) => return Err(error.into()),
            }
            spec.parent_ref = Some(ParentRef::named(NAME));
        } else if let Err(error) =
            self.shared.put(&path, &secret, hsm_client::Condition::Absent).await
            && !error.is(Code::PreconditionFailed)
        {
            return Err(error.into());
        }
        let mut request = HSMSecret::new(&name, spec);
        request.owner_references_mut().extend(database.controller_owner_ref(&()));
        self.requests.patch(&name, &PatchParams::apply(NAME), &Patch::Apply(request)).await?;
        Ok(Action::await_change())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    drop(hsm_trust::provider().as_ref().clone().install_default());
    let variable = |name| env::var(name).with_context(|| format!("set {name}"));
    let shared = hsm_client::Client::new(&variable("HSM_API_URL")?, &variable("HSM_API_TOKEN")?)?;
    let token =
        Pkcs11Config::new(variable("PKCS11_MODULE")?, Pins::new(variable("PKCS11_PIN")?.into()));
    let device = Arc::new(Pkcs11Client::open(token).await?);
    let local = Store::builder().device("local", device).start().await;

    let client = Client::try_default().await?;
    hsm_k8s::ensure_crd::<HSMSecret>(&client).await?;
    let options = SyncOptions::in_namespace(client.default_namespace()).beside_another(NAME);
    let sync = SecretSync::start(client.clone(), local.clone(), options).await?;

    let databases = Databases { shared, local, requests: Api::default_namespaced(client.clone()) };
    let labelled = watcher::Config::default().labels(&format!("{LABEL} in (local,shared)"));
    let controller = Controller::new(Api::<ConfigMap>::default_namespaced(client), labelled);
    let controller = controller.owns(databases.requests.clone(), watcher::Config::default()).run(
        |database, databases: Arc<Databases>| async move {
            databases.reconcile(&database).await.map_err(std::io::Error::other)
        },
        |_, _, _| Action::requeue(Duration::from_secs(5)),
        databases.into(),
    );
    tokio::join!(sync.run(pending()), controller.for_each(async |outcome| println!("{outcome:?}")));
    Ok(())
}
