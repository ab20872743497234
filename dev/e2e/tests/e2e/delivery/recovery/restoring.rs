//! A full restore gives back every value, and no Secret or workload notices.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use hsm_testkit::{ControlPlane, eventually, setting};
use serde_json::json;

use super::{
    cut::restore_and_kill,
    shop::{Contents, Pinned, Shop},
};
use crate::pull::apply;

const ROUNDS: u64 = 3;
const WAITING: &str = "a restore has begun";

#[test]
fn one_restore_gives_back_every_value_and_changes_no_secret() -> Result<()> {
    let shop = Shop::open()?;
    deploy(&shop, "steady", &["generated", "layered", "manual", "sealed", "theirs", "shared"])?;
    deploy(&shop, "moving", &["fleeting"])?;

    let shop = shop.lose_the_sticks(Pinned::TheOldSet)?;
    shop.run_plugin(Shop::RESTORE)?;
    check_restored(&shop)?;

    let shop = kills_leave_everything_waiting(shop)?;
    only_a_real_change_restarts(&shop)?;
    a_new_cluster_gets_the_same_values(shop)
}

/// A workload that restarts when one of these Secrets changes.
fn deploy(shop: &Shop, name: &str, secrets: &[&str]) -> Result<()> {
    let variables = Vec::from_iter(secrets.iter().map(|it| json!({ "secretRef": { "name": it } })));
    let pod = json!({ "containers": [{ "name": "app", "image": "app", "envFrom": variables }] });
    let labels = json!({ "app": name });
    shop.scene.cluster.apply(&json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": { "name": name, "labels": { "hsm.j5t.io/restart-on-change": "true" } },
        "spec": { "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } },
    }))?;
    eventually("its Secrets' versions are noted", || {
        let workload = shop.scene.cluster.get("deployment", name)?;
        ensure!(workload["metadata"]["annotations"]["hsm.j5t.io/secret-versions"].is_string());
        Ok(())
    })
}

fn check_restored(shop: &Shop) -> Result<()> {
    shop.await_served()?;
    shop.await_push("certificate", "Pushed")?;
    assert_eq!(shop.stored()?, shop.saved);
    assert_eq!(shop.secrets()?, shop.delivered);
    Ok(())
}

/// Nothing but the backup's secrets is stored, though a new generator and a new push ask to write.
fn check_waiting(shop: &Shop) -> Result<()> {
    let (scene, cluster) = (&shop.scene, &shop.scene.cluster);
    ensure!(scene.dev.report()?["set"]["restoring"].is_string());
    scene.run("delete hsmsecret/late hsmpush/late --ignore-not-found")?;
    apply(
        cluster,
        "HSMPushSecret",
        "late",
        &json!({ "secretName": "certificate", "path": "late/pushed" }),
    )?;
    let generator = json!({ "path": "late/generated", "generate": { "keys": [{ "key": "k" }] } });
    scene.ask("late", generator, "Pending", WAITING)?;
    shop.await_push("late", "Restoring")?;
    shop.await_in_sync_or(Some(WAITING))?;
    for (path, content) in shop.stored()? {
        ensure!(shop.saved.get(&path) == Some(&content), "{path} is not the backup's");
    }
    ensure!(shop.secrets()? == shop.delivered, "a Secret has changed");
    Ok(())
}

fn kills_leave_everything_waiting(mut shop: Shop) -> Result<Shop> {
    let (seed, rounds) = (setting("HSM_SEED").unwrap_or(0), setting("HSM_KILLS").unwrap_or(ROUNDS));
    let (mut rng, mut left) = (Rng::with_seed(seed), 0);
    for round in 0..rounds.max(1) {
        if left == 0 {
            (left, shop) = (shop.saved.len(), shop.lose_the_sticks(Pinned::TheOldSet)?);
        }
        let writes = rng.usize(..=left.min(shop.saved.len() / 2));
        let context = || format!("round {round} of seed {seed}, after {writes} more writes");
        restore_and_kill(&shop, writes).with_context(context)?;
        check_waiting(&shop).with_context(context)?;
        if round == 0 || rng.u8(..3) == 0 {
            shop.scene = shop.scene.restart()?;
            check_waiting(&shop).with_context(context)?;
        }
        left -= writes;
        assert_eq!(shop.stored()?.len() + left, shop.saved.len(), "{}", context());
    }

    // What has waited goes on by itself.
    shop.run_plugin(Shop::RESTORE)?;
    shop.scene.await_status("late", "InSync", "")?;
    shop.await_push("late", "Pushed")?;
    shop.scene.run("delete hsmsecret/late hsmpush/late")?;
    shop.scene.run("delete secret late")?;
    for path in ["late/generated", "late/pushed"] {
        ensure!(!shop.scene.dev.api.read(path)?.is_null());
        shop.scene.dev.api.delete(path)?;
    }
    check_restored(&shop)?;
    Ok(shop)
}

/// By the time that a later change has restarted its workload, an earlier one would have too.
fn only_a_real_change_restarts(shop: &Shop) -> Result<()> {
    let is_restarted = |name| {
        let workload = shop.scene.cluster.get("deployment", name)?;
        anyhow::Ok(!workload["spec"]["template"]["metadata"]["annotations"].is_null())
    };
    assert!(!is_restarted("moving")?);
    shop.scene.dev.api.put("shop/fleeting", json!({ "k": "changed" }))?;
    eventually("it is restarted", || is_restarted("moving")?.then_some(()).context("not yet"))?;
    assert!(!is_restarted("steady")?);
    Ok(())
}

fn a_new_cluster_gets_the_same_values(mut shop: Shop) -> Result<()> {
    shop.scene.cluster = ControlPlane::start()?;
    let shop = shop.lose_the_sticks(Pinned::Nothing)?;
    shop.apply_manifests()?;
    shop.scene.run("create secret generic certificate --from-literal=tls.key=issued")?;
    shop.scene.await_status("generated", "Error", "hold no set yet")?;
    shop.await_push("certificate", "NoSet")?;
    assert!(shop.scene.dev.report()?["set"].is_null());

    shop.run_plugin(Shop::RESTORE)?;
    shop.await_served()?;
    shop.await_push("certificate", "Pushed")?;
    assert_eq!(shop.stored()?, shop.saved);
    // A salted hash and a registry's password are made anew where there is no Secret.
    let values = |mut secrets: Contents| {
        secrets.remove("default/hsm-pull-web");
        secrets.entry("default/generated".into()).or_default()["data"]["auth"].take();
        Contents::from_iter(secrets.into_iter().map(|(name, mut it)| (name, it["data"].take())))
    };
    assert_eq!(values(shop.secrets()?), values(shop.delivered.clone()));
    Ok(())
}
