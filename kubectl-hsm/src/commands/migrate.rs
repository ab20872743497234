//! Moving from the Go operator's layout.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use serde_json::{Value, json};

use crate::{
    api::{Api, Guard},
    cli::{Consent, Globals},
    cluster,
    output::{emit, items, note, progress, say, word},
};

pub(super) async fn run(globals: &Globals, consent: Consent) -> Result<()> {
    let api = &mut Api::connect(globals).await?;
    let plan = api.get("/hsm/migration").await?;
    let count = items(&plan["secrets"]).len();
    if plan["needed"] == false {
        say!("No device holds secrets in the Go operator's layout.");
    } else {
        say!(
            "{count} secrets would be moved. The Go operator can't read them afterwards, so stop it, and make a backup first."
        );
    }
    for entry in items(&plan["notes"]) {
        say!("! {}: {}", word(&entry["name"]), word(&entry["note"]));
    }
    match hsm_secrets(globals).await {
        Ok(resources) => print_policies(&resources, &api.namespace)?,
        Err(error) => note(&format!(
            "no access policy is printed, as the cluster's HSMSecrets can't be listed: {error}"
        )),
    }
    let blockers: Vec<_> = items(&plan["blockers"]).iter().map(word).collect();
    ensure!(blockers.is_empty(), "nothing was changed: {}", blockers.join("; "));
    if plan["needed"] == false || !consent.given("Migrate?")? {
        return Ok(());
    }
    let bar = progress("Migrating", count);
    loop {
        let step = api.call("POST", "/hsm/migration", Guard::None, Value::Null).await;
        let step = step.map_err(|error| error.context("the migration has stopped; every secret is still there, and running this again goes on"))?;
        bar.set_position((count as u64).saturating_sub(step["remaining"].as_u64().unwrap_or(0)));
        if step["done"] == true {
            bar.finish_and_clear();
            say!("Migrated {count} secrets successfully.");
            return Ok(());
        }
    }
}

pub(super) async fn hsm_secrets(globals: &Globals) -> Result<Vec<Value>> {
    let kind = ApiResource::from_gvk_with_plural(
        &GroupVersionKind::gvk("hsm.j5t.io", "v1alpha1", "HSMSecret"),
        "hsmsecrets",
    );
    let resources = kube::Api::<DynamicObject>::all_with(cluster::connect(globals).await?, &kind);
    let listed = tokio::time::timeout(
        std::time::Duration::from_secs(10),
        resources.list(&Default::default()),
    )
    .await?;
    Ok(listed.map_err(cluster::brief)?.iter().map(|resource| json!(resource)).collect())
}

/// One policy for each namespace, with just the paths that it syncs today.
fn print_policies(resources: &[Value], operator_namespace: &str) -> Result<()> {
    let mut paths = BTreeMap::<String, BTreeSet<String>>::new();
    for metadata in resources
        .iter()
        .map(|resource| &resource["metadata"])
        .filter(|it| it["namespace"] != operator_namespace)
    {
        paths.entry(word(&metadata["namespace"])).or_default().insert(word(&metadata["name"]));
    }
    if paths.is_empty() {
        return Ok(());
    }
    say!(
        "# Outside the operator's namespace, HSMSecrets need a policy. Review these, and apply them:"
    );
    for (namespace, paths) in paths {
        let policy = json!({
            "apiVersion": "hsm.j5t.io/v1alpha1",
            "kind": "HSMAccessPolicy",
            "metadata": { "name": format!("sync-{namespace}") },
            "spec": { "syncNamespaces": [namespace], "paths": paths },
        });
        emit(format!("---\n{}", serde_saphyr::to_string(&policy)?).as_bytes())?;
    }
    say!("...");
    Ok(())
}
