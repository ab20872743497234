//! Telling the operator's own Secrets from its users'.

use kube::{Api, Client, core::ObjectList};

use crate::{Certificates, HSMCluster, HSMDevice, access::session::SESSION_SECRET};

/// Whether it holds a PIN or a key of the operator, in whose namespace it is.
pub(crate) async fn is_the_operators(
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
