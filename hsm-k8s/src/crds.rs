//! The definitions of our resources.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::{
    Api, Client, CustomResourceExt, ResourceExt,
    api::{Patch, PatchParams},
    runtime::wait::{await_condition, conditions::is_crd_established},
};

use crate::{
    Error, FIELD_MANAGER, HSMAccessPolicy, HSMCluster, HSMDevice, HSMPool, HSMPushSecret,
    HSMSecret, HSMSharedSecret, describe,
};

const PATIENCE: Duration = Duration::from_secs(60);

/// The definition of each resource that the controllers need.
pub fn crds() -> Vec<CustomResourceDefinition> {
    let lenient = with_optional_spec;
    let mut all = vec![
        lenient(HSMSecret::crd()),
        HSMAccessPolicy::crd(),
        crate::HSMMachine::crd(),
        crate::HSMPullBinding::crd(),
        crate::HSMRegistry::crd(),
        crate::HSMMeasurement::crd(),
        lenient(HSMDevice::crd()),
        lenient(HSMPool::crd()),
        lenient(HSMCluster::crd()),
        HSMPushSecret::crd(),
        HSMSharedSecret::crd(),
    ];
    all.iter_mut().flat_map(schemas).for_each(drop_null_choices);
    all
}

fn schemas(crd: &mut CustomResourceDefinition) -> impl Iterator<Item = &mut JSONSchemaProps> {
    crd.spec.versions.iter_mut().filter_map(|it| it.schema.as_mut()?.open_api_v3_schema.as_mut())
}

/// An optional enum lists `null` among its values, and `kubectl create` refuses such a definition.
fn drop_null_choices(schema: &mut JSONSchemaProps) {
    schema.enum_.iter_mut().for_each(|choices| choices.retain(|it| !it.0.is_null()));
    schema.properties.iter_mut().flat_map(|it| it.values_mut()).for_each(drop_null_choices);
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        drop_null_choices(item);
    }
}

/// A manifest may leave out `spec`. It then gets an empty one, which the defaults fill.
fn with_optional_spec(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    for schema in schemas(&mut crd) {
        schema.required = None;
        if let Some(spec) = schema.properties.as_mut().and_then(|fields| fields.get_mut("spec")) {
            spec.default = Some(JSON(serde_json::json!({})));
        }
    }
    crd
}

/// Applies the [`crds`], and waits until they are served. Unchanged ones are not written.
pub async fn install_crds(client: &Client) -> Result<(), Error> {
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    for crd in crds() {
        let name = crd.name_any();
        let applied =
            api.patch(&name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(crd)).await;
        applied.map_err(|error| Error::Install(name.clone(), describe(&error)))?;
        let established = await_condition(api.clone(), &name, is_crd_established());
        if !matches!(tokio::time::timeout(PATIENCE, established).await, Ok(Ok(_))) {
            return Err(Error::NotEstablished(name));
        }
    }
    Ok(())
}
