//! Moving from the Go operator's layout.

mod traces;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use hsm_client::wire::MigrationDevice;
use hsm_resources::HSMSecret;
use kube::{ResourceExt, api::ListParams};
use serde_json::json;

use crate::{
    api::Api,
    cli::{Consent, ExpectedDevices, Globals},
    cluster,
    output::{emit, note, or_dash, progress, say, table},
};

pub(super) async fn run(
    globals: &Globals,
    expected: &ExpectedDevices,
    consent: Consent,
) -> Result<()> {
    let api = &Api::connect(globals).await?;
    let plan = api.migration_plan().await?;
    let (count, devices) = (plan.secrets.len(), &plan.devices);
    let needed = plan.needed;
    if needed {
        say!(
            "{count} secrets would be moved. The Go operator can't read them afterwards, so stop it, and make a backup first."
        );
    } else if plan.warnings.is_empty() {
        say!("No device holds secrets in the Go operator's layout.");
    } else {
        say!("There is nothing to migrate.");
    }
    for entry in &plan.notes {
        say!("! {}: {}", entry.name, entry.note);
    }
    let mut warnings = plan.warnings;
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
    let row = |it: &MigrationDevice| {
        vec![it.name.clone(), or_dash(it.serial.as_ref()), or_dash(it.secrets)]
    };
    if needed {
        table(&["DEVICE", "SERIAL", "OLD SECRETS"], devices.iter().map(row))?;
    }
    for warning in &warnings {
        say!("Warning: {warning}");
    }
    expected.check(devices)?;
    ensure!(plan.blockers.is_empty(), "nothing was changed: {}", plan.blockers.join("; "));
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

async fn carry_out(api: &Api, devices: &[MigrationDevice], count: usize) -> Result<()> {
    let bar = progress("Migrating", count);
    loop {
        let step = api.migrate(devices).await;
        let step = step.context("the migration has stopped; every secret is still there, and running this again goes on")?;
        bar.set_position(count.saturating_sub(step.remaining) as u64);
        if step.done {
            bar.finish_and_clear();
            say!("Migrated {count} secrets successfully.");
            return Ok(());
        }
    }
}

impl ExpectedDevices {
    fn check(&self, devices: &[MigrationDevice]) -> Result<()> {
        if let Some(count) = self.expect_count {
            ensure!(
                devices.len() == count,
                "nothing was changed: --expect-count is {count}, but there are {} devices; see `kubectl hsm devices`",
                devices.len()
            );
        }
        let found: BTreeSet<_> = devices.iter().map(|device| device.name.as_str()).collect();
        let expected: BTreeSet<_> = self.expect_devices.iter().map(|it| it.trim()).collect();
        ensure!(
            expected.is_empty() || expected == found,
            "nothing was changed: --expect-devices names {expected:?}, but the devices are {found:?}"
        );
        Ok(())
    }
}

pub(super) async fn hsm_secrets(globals: &Globals) -> Result<Vec<HSMSecret>> {
    let client = cluster::connect(globals).await?;
    cluster::list(&client, None, &ListParams::default()).await
}

/// One policy for each namespace, with just the paths that it syncs today.
fn print_policies(resources: &[HSMSecret], operator_namespace: &str) -> Result<()> {
    let mut paths = BTreeMap::<String, BTreeSet<&str>>::new();
    for resource in resources {
        if let Some(namespace) = resource.namespace().filter(|it| it != operator_namespace) {
            let sources = resource.spec.sources.iter().map(|source| source.path.as_str());
            paths.entry(namespace).or_default().extend(sources.chain(resource.own_path()));
        }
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
