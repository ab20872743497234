//! Which resources name a path, and what its change or its deletion does to each.

use hsm_core::{
    SecretPath,
    access::PathPattern,
    overview::{OverviewError, Use},
};
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Condition};
use kube::{Api, Client, Resource, ResourceExt};

use super::{pick, writers::Writers};
use crate::{
    GeneratedKey, HSMMachine, HSMPullBinding, HSMPushSecret, HSMSecret, SyncOptions,
    delivery::{pull, sync},
    names::CSI_DRIVER,
};

pub(super) async fn find(
    client: &Client,
    options: &SyncOptions,
    path: &SecretPath,
) -> Result<Vec<Use>, OverviewError> {
    let writers = &Writers::of(client, options, path).await?;
    let synced = pick(options.api(client), |it: &HSMSecret| {
        let is_ours = options.selects(it.spec.parent_ref.as_ref()) && sync::reads(it, path);
        is_ours.then(|| delivery(it, path, writers.generated_by(it)))
    });
    let pushed = pick(options.api(client), |it: &HSMPushSecret| {
        let is_ours = options.selects(it.spec.parent_ref.as_ref()) && it.spec.path == path.as_str();
        is_ours.then(|| push(it, writers.include(it)))
    });
    let pulled = pick(options.api(client), |it: &HSMPullBinding| {
        (pull::path_of(it) == Some(path.as_str())).then(|| {
            let purpose = format!("makes a pull secret for {}", it.spec.service_account_name);
            let fate = ["its pull secret is made anew", "its pull secret is no longer renewed"];
            use_by(it, purpose, fate, it.status.iter().flat_map(|it| &it.conditions))
        })
    });
    let fetched = pick(Api::all(client.clone()), |it: &HSMMachine| {
        let covers = |text: &String| text.parse().is_ok_and(|it: PathPattern| it.matches(path));
        let fate = ["its next fetch gets the new values", "its next fetch fails"];
        (it.is_admitted() && it.spec.paths.iter().any(covers))
            .then(|| use_by(it, "may fetch it with its TPM".into(), fate, []))
    });
    let mounted = pick(Api::all(client.clone()), |it: &Pod| {
        let fate =
            ["its files change at once", "it keeps its files, and a new pod can't mount them"];
        mounts(it, path).then(|| use_by(it, "has it as files".into(), fate, []))
    });
    let (mut uses, pushed, pulled, fetched, mounted) =
        tokio::try_join!(synced, pushed, pulled, fetched, mounted)?;
    if uses.iter().any(|it| !it.generates.is_empty()) {
        for reader in uses.iter_mut().filter(|it| it.generates.is_empty()) {
            reader.on_delete = "it gets what is generated anew, in place of all other keys".into();
        }
    }
    Ok([uses, pushed, pulled, fetched, mounted].concat())
}

fn delivery(resource: &HSMSecret, path: &SecretPath, generated: &[GeneratedKey]) -> Use {
    let (spec, secret) = (&resource.spec, format!("the Secret {}", sync::secret_name(resource)));
    let is_sealed = spec.target.immutable && !spec.target.replace;
    let on_change = match spec.auto_sync {
        false => format!("{secret} stays as it is until it is asked to sync"),
        true if is_sealed => format!("{secret} is immutable, and goes out of date"),
        true => format!("{secret} gets the new values at once"),
    };
    let generates = Vec::from_iter(generated.iter().map(|it| it.key.clone()));
    let is_required = resource.own_path() == Some(path.as_str())
        || spec.sources.iter().any(|it| it.path == path.as_str() && !it.optional)
        || resource.own_path().is_none() && spec.sources.len() == 1;
    let on_delete = match (spec.target.delete_with_source, spec.target.merge) {
        _ if !generates.is_empty() => {
            format!("it generates a NEW {} within seconds, and {on_change}", generates.join(", "))
        }
        _ if !is_required && spec.auto_sync && !is_sealed => format!("{secret} LOSES these keys"),
        (true, false) if is_required => format!("{secret} is DELETED"),
        (true, true) if is_required => format!("its keys are REMOVED from {secret}"),
        _ => format!("{secret} keeps its last content"),
    };
    let own_keys = spec.keys.iter().filter(|_| resource.own_path() == Some(path.as_str()));
    let sources = spec.sources.iter().filter(|it| it.path == path.as_str());
    let needed = Vec::from_iter(own_keys.chain(sources.flat_map(|it| &it.keys)).map(|it| &*it.key));
    let on_change = match needed.is_empty() {
        true => on_change,
        false => format!("{on_change}; it FAILS without the key {}", needed.join(" or ")),
    };
    let conditions = resource.status.iter().flat_map(|it| &it.conditions);
    let purpose = match generates.is_empty() {
        true => format!("delivers it to {secret}"),
        false => format!("generates {}, and delivers it to {secret}", generates.join(", ")),
    };
    let mut found = use_by(resource, purpose, [&on_change, &on_delete], conditions);
    found.generates = generates;
    found
}

fn push(resource: &HSMPushSecret, may_write: bool) -> Use {
    let secret = format!("the Secret {}", resource.spec.secret_name);
    let again = format!("it writes {secret} there AGAIN");
    let undone = format!("{again}, unless the change is a rollback");
    let fate =
        if may_write { [&*undone, &again] } else { ["nothing, as it may not write there"; 2] };
    let conditions = resource.status.iter().flat_map(|it| &it.conditions);
    use_by(resource, format!("writes it from {secret}"), fate, conditions)
}

fn mounts(pod: &Pod, path: &SecretPath) -> bool {
    let phase = pod.status.as_ref().and_then(|it| it.phase.as_deref());
    let volumes = pod.spec.iter().flat_map(|it| &it.volumes).flatten();
    let ours = volumes.filter_map(|it| it.csi.as_ref()).filter(|it| it.driver == CSI_DRIVER);
    let lists = ours.filter_map(|it| it.volume_attributes.as_ref()?.get("paths"));
    let mut paths = lists.flat_map(|list| list.split(|c: char| c == ',' || c.is_whitespace()));
    !matches!(phase, Some("Succeeded" | "Failed")) && paths.any(|it| it == path.as_str())
}

fn use_by<'a, K: Resource<DynamicType = ()>>(
    resource: &K,
    purpose: String,
    [on_change, on_delete]: [&str; 2],
    conditions: impl IntoIterator<Item = &'a Condition>,
) -> Use {
    let failing = conditions.into_iter().find(|it| it.type_ == "Ready" && it.status == "False");
    let mut found = Use::default();
    (found.kind, found.namespace) = (K::kind(&()).into(), resource.namespace());
    (found.name, found.purpose) = (resource.name_any(), purpose);
    (found.on_change, found.on_delete) = (on_change.into(), on_delete.into());
    found.trouble = failing.map(|it| it.message.clone());
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_of_target_has_its_own_fate() {
        let two = json!([{ "path": "db", "optional": true }, { "path": "other" }]);
        for (spec, on_change, on_delete) in [
            (json!({}), "at once", "keeps its last content"),
            (json!({ "keys": [{ "key": "p" }] }), "FAILS without the key p", "keeps"),
            (json!({ "autoSync": false }), "until it is asked", "keeps its last content"),
            (json!({ "target": { "immutable": true } }), "out of date", "keeps its last content"),
            (json!({ "target": { "deleteWithSource": true } }), "at once", "is DELETED"),
            (
                json!({ "target": { "deleteWithSource": true, "merge": true } }),
                "at once",
                "REMOVED",
            ),
            (json!({ "sources": two, "target": { "deleteWithSource": true } }), "at once", "LOSES"),
        ] {
            let resource = HSMSecret::new("db", serde_json::from_value(spec).unwrap());
            let found = delivery(&resource, &"db".parse().unwrap(), &[]);
            assert!(found.on_change.contains(on_change), "{found:?}");
            assert!(found.on_delete.contains(on_delete), "{found:?}");
        }
    }
}
