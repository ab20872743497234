//! Moving from the Go operator's layout.

mod traces;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use kube::api::ListParams;
use serde_json::{Value, json};

use crate::{
    api::{Api, Guard},
    cli::{Consent, ExpectedDevices, Globals},
    cluster,
    output::{emit, items, note, progress, say, table, word},
};

pub(super) async fn run(
    globals: &Globals,
    expected: &ExpectedDevices,
    consent: Consent,
) -> Result<()> {
    let api = &mut Api::connect(globals).await?;
    let plan = api.get("/hsm/migration").await?;
    let (count, devices) = (items(&plan["secrets"]).len(), items(&plan["devices"]));
    let needed = plan["needed"] != false;
    if needed {
        say!(
            "{count} secrets would be moved. The Go operator can't read them afterwards, so stop it, and make a backup first."
        );
    } else if items(&plan["warnings"]).is_empty() {
        say!("No device holds secrets in the Go operator's layout.");
    } else {
        say!("There is nothing to migrate.");
    }
    for entry in items(&plan["notes"]) {
        say!("! {}: {}", word(&entry["name"]), word(&entry["note"]));
    }
    let mut warnings: Vec<_> = items(&plan["warnings"]).iter().map(word).collect();
    match hsm_secrets(globals).await {
        Ok(resources) => {
            print_policies(&resources, &api.namespace)?;
            if needed {
                warnings.extend(traces::of_other_devices(globals, api, devices, &resources).await);
            }
        }
        Err(error) => note(&format!(
            "no access policy is printed, as the cluster's HSMSecrets can't be listed: {error}"
        )),
    }
    // The devices come last, so that they stand right above the question.
    let row = |device: &Value| ["name", "serial", "secrets"].map(|it| word(&device[it])).into();
    if needed {
        table(&["DEVICE", "SERIAL", "OLD SECRETS"], devices.iter().map(row))?;
    }
    for warning in &warnings {
        say!("Warning: {warning}");
    }
    expected.check(devices)?;
    let blockers: Vec<_> = items(&plan["blockers"]).iter().map(word).collect();
    ensure!(blockers.is_empty(), "nothing was changed: {}", blockers.join("; "));
    if !needed {
        return Ok(());
    }
    say!(
        "A device that is not in this list is left out, with any secret or change that only it holds. Plug it in first."
    );
    if consent.given("Are these all the Go operator's devices? Migrate?")? {
        carry_out(api, devices, count).await?;
    }
    Ok(())
}

async fn carry_out(api: &mut Api, devices: &[Value], count: usize) -> Result<()> {
    let serials = devices.iter().map(|device| (word(&device["name"]), &device["serial"]));
    let confirmed = json!({ "devices": BTreeMap::from_iter(serials) });
    let bar = progress("Migrating", count);
    loop {
        let step = api.call("POST", "/hsm/migration", Guard::None, confirmed.clone()).await;
        let step = step.map_err(|error| error.context("the migration has stopped; every secret is still there, and running this again goes on"))?;
        bar.set_position((count as u64).saturating_sub(step["remaining"].as_u64().unwrap_or(0)));
        if step["done"] == true {
            bar.finish_and_clear();
            say!("Migrated {count} secrets successfully.");
            return Ok(());
        }
    }
}

impl ExpectedDevices {
    fn check(&self, devices: &[Value]) -> Result<()> {
        if let Some(count) = self.expect_count {
            ensure!(
                devices.len() == count,
                "nothing was changed: --expect-count is {count}, but there are {} devices; see `kubectl hsm devices`",
                devices.len()
            );
        }
        let found: BTreeSet<_> = devices.iter().map(|device| word(&device["name"])).collect();
        let expected: BTreeSet<_> = self.expect_devices.iter().map(|it| it.trim().into()).collect();
        ensure!(
            expected.is_empty() || expected == found,
            "nothing was changed: --expect-devices names {expected:?}, but the devices are {found:?}"
        );
        Ok(())
    }
}

pub(super) async fn hsm_secrets(globals: &Globals) -> Result<Vec<Value>> {
    let client = cluster::connect(globals).await?;
    cluster::list(&client, cluster::our_kind("HSMSecret"), None, &ListParams::default()).await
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
