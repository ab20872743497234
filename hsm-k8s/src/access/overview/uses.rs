//! Which resources name a path.

use hsm_core::{
    SecretPath,
    access::PathPattern,
    overview::{OverviewError, Use},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{Api, Client, Resource, ResourceExt};

use super::pick;
use crate::{
    HSMMachine, HSMPullBinding, HSMPushSecret, HSMSecret, SyncOptions,
    delivery::{pull, sync},
};

pub(super) async fn find(
    client: &Client,
    options: &SyncOptions,
    path: &SecretPath,
) -> Result<Vec<Use>, OverviewError> {
    let synced = pick(options.api(client), |it: &HSMSecret| {
        (options.selects(it.spec.parent_ref.as_ref()) && sync::reads(it, path)).then(|| {
            let purpose = format!("delivers it to the Secret {}", sync::secret_name(it));
            use_by(it, purpose, it.status.iter().flat_map(|it| &it.conditions))
        })
    });
    let pushed = pick(options.api(client), |it: &HSMPushSecret| {
        (options.selects(it.spec.parent_ref.as_ref()) && it.spec.path == path.as_str()).then(|| {
            let purpose = format!("writes it from the Secret {}", it.spec.secret_name);
            use_by(it, purpose, it.status.iter().flat_map(|it| &it.conditions))
        })
    });
    let pulled = pick(options.api(client), |it: &HSMPullBinding| {
        (pull::path_of(it) == Some(path.as_str())).then(|| {
            let purpose = format!("makes a pull secret for {}", it.spec.service_account_name);
            use_by(it, purpose, it.status.iter().flat_map(|it| &it.conditions))
        })
    });
    let fetched = pick(Api::all(client.clone()), |it: &HSMMachine| {
        let covers = |text: &String| text.parse().is_ok_and(|it: PathPattern| it.matches(path));
        (it.is_admitted() && it.spec.paths.iter().any(covers))
            .then(|| use_by(it, "may fetch it with its TPM".into(), []))
    });
    Ok(<[_; 4]>::from(tokio::try_join!(synced, pushed, pulled, fetched)?).concat())
}

fn use_by<'a, K: Resource<DynamicType = ()>>(
    resource: &K,
    purpose: String,
    conditions: impl IntoIterator<Item = &'a Condition>,
) -> Use {
    let failing = conditions.into_iter().find(|it| it.type_ == "Ready" && it.status == "False");
    let mut found = Use::default();
    (found.kind, found.namespace) = (K::kind(&()).into(), resource.namespace());
    (found.name, found.purpose) = (resource.name_any(), purpose);
    found.trouble = failing.map(|it| it.message.clone());
    found
}
