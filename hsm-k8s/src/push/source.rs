//! What may be taken from a Secret.

use std::collections::BTreeMap;

use hsm_core::SecretValue;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt, core::ObjectList};

use crate::{
    Certificates, HSMCluster, HSMDevice, HSMPushSecretSpec, gate::SESSION_SECRET, status::Verdict,
};

/// Whether it holds a PIN or a key of the operator, in whose namespace it is.
pub(super) async fn is_the_operators(
    client: &Client,
    namespace: &str,
    secret: &str,
) -> kube::Result<bool> {
    let all = Default::default();
    let clusters = listed(Api::<HSMCluster>::all(client.clone()).list(&all).await)?;
    let devices = listed(Api::<HSMDevice>::namespaced(client.clone(), namespace).list(&all).await)?;
    let usual = Certificates::default();
    let certificates = clusters
        .iter()
        .map(|it| &it.spec.certificates)
        .chain([&usual])
        .flat_map(Certificates::secret_names);
    let pins =
        devices.iter().filter_map(|it| Some(it.spec.pkcs11.pin_secret.as_ref()?.name.as_str()));
    Ok(certificates.chain(pins).chain([SESSION_SECRET]).any(|name| name == secret))
}

/// An operator that may not list a kind has none of it.
fn listed<K: Clone>(list: kube::Result<ObjectList<K>>) -> kube::Result<Vec<K>> {
    match list {
        Err(kube::Error::Api(status)) if [403, 404].contains(&status.code) => Ok(Vec::new()),
        list => list.map(|it| it.items),
    }
}

pub(super) fn content(
    spec: &HSMPushSecretSpec,
    secret: Option<Secret>,
) -> Result<hsm_core::Secret, Verdict> {
    let name = &spec.secret_name;
    let missing = |what: &str| {
        Verdict::no(
            "SourceMissing",
            format!("the Secret {name} {what}, so the devices are left as they are"),
        )
    };
    let refused = |why: &str| {
        Verdict::no("SourceRefused", format!("the Secret {name} {why}; set another secretName"))
    };
    let mut secret = secret.ok_or_else(|| missing("does not exist"))?;
    let data = secret.data.take().into_iter().flatten();
    let data: BTreeMap<_, _> = data.map(|(key, value)| (key, SecretValue::from(value.0))).collect();
    if secret.labels().get("managed-by").is_some_and(|it| it == "hsm-secrets-operator")
        || secret.annotations().contains_key("hsm.j5t.io/accept-from")
    {
        return Err(refused("is delivered from the devices, so pushing it could loop"));
    }
    if secret.type_.as_deref() == Some("kubernetes.io/service-account-token") {
        return Err(refused("is a service account's token, which is never pushed"));
    }
    let mut chosen = Vec::new();
    for choice in &spec.keys {
        let value = data
            .get(&choice.key)
            .ok_or_else(|| missing(&format!("has no key {:?}", choice.key)))?;
        chosen.push((choice.new_name().to_owned(), value.clone()));
    }
    if spec.keys.is_empty() {
        chosen.extend(data);
    }
    // A TLS Secret must keep its keys, so it is emptied by blanking them.
    if chosen.iter().all(|(_, value)| value.expose().is_empty()) {
        return Err(missing("holds no value to push"));
    }
    hsm_core::Secret::new(chosen)
        .map_err(|invalid| Verdict::no("SourceRefused", invalid.to_string()))
}
