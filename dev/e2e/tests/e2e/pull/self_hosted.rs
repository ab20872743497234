//! The operator as the token service of a real registry, with the rights of `deploy/roles.yaml`.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use hsm_testkit::{Http, ensure_hidden, ensure_refused, eventually};
use serde_json::json;

use super::{apply, await_listed, bind, config_of, distribution::Distribution, login_of};
use crate::scene::Scene;

#[track_caller]
fn assert_denied(outcome: Result<()>) {
    let said = outcome.err().map(|error| format!("{error:#}")).unwrap_or_default();
    assert!(
        ["denied", "unauthorized", "invalid username/password"].iter().any(|it| said.contains(it)),
        "{said:?}"
    );
}

#[test]
fn a_password_pulls_what_was_granted_and_only_while_it_lasts() -> Result<()> {
    let (scene, mut registry) = (Scene::with_policies()?, Distribution::new()?);
    let (cluster, server) = (&scene.cluster, registry.server.clone());
    for line in
        ["create namespace ci", "create serviceaccount -n ci app", "create serviceaccount app"]
    {
        scene.run(line)?;
    }
    let grants = json!([
        { "namespaces": ["ci"], "repositories": ["**"], "push": true },
        { "namespaces": ["default"], "repositories": ["shop/*"] },
    ]);
    let settle = |lifetime| {
        apply(
            cluster,
            "HSMRegistry",
            "home",
            &json!({ "server": server, "selfHosted": { "lifetime": lifetime }, "grants": grants }),
        )
    };
    let wish = |repositories: &[&str], push| json!({ "selfHosted": { "server": server, "repositories": repositories, "push": push } });
    settle("1h")?;
    bind(
        cluster,
        "ci/builder",
        wish(&["shop/web", "shop/db", "bank/web"], true),
        "Failed",
        "write any secret first",
    )?;
    scene.dev.api.put("first", json!({ "k": "v" }))?;
    super::await_state(cluster, "ci/builder", "Valid", "")?;
    let signer = scene.dev.api.read("hsm-secrets/registry-signer")?;
    let realm = format!("http://127.0.0.1:{}/token", scene.token_port);
    registry.start(&realm, signer["certificate"].as_str().context("no certificate")?)?;
    for repository in ["shop/web", "shop/db", "bank/web"] {
        registry.push(&config_of(cluster, "ci/hsm-pull-builder")?, repository)?;
    }

    bind(cluster, "web", wish(&["bank/web"], false), "Failed", "ask an administrator")?;
    bind(cluster, "web", wish(&["shop/web"], true), "Failed", "ask an administrator")?;
    ensure_refused(cluster.get("secret", "hsm-pull-web"), "NotFound")?;
    bind(cluster, "web", wish(&["shop/web"], false), "Valid", "")?;
    await_listed(cluster, "app", &["hsm-pull-web"])?;
    let config = || config_of(cluster, "hsm-pull-web");
    registry.pull(&config()?, "shop/web")?;
    assert_denied(registry.pull(&config()?, "shop/db"));
    assert_denied(registry.pull(&config()?, "bank/web"));
    assert_denied(registry.push(&config()?, "shop/web"));
    assert_denied(registry.pull("{}", "shop/web"));
    assert_eq!(
        Http::new(&realm)
            .with("Authorization", "Basic YTpi")
            .get("?scope=repository:shop/web:pull")?
            .status,
        401
    );

    // Each pull uses what the Secret holds just then, and none may fail.
    settle("12s")?;
    let mut seen = BTreeSet::from([config()?]);
    let mut short_lived = Vec::new();
    eventually("it has been renewed four times", || {
        let current = config()?;
        registry.pull(&current, "shop/web").expect("there is no gap");
        short_lived.extend(seen.insert(current.clone()).then_some(current));
        ensure!(short_lived.len() > 4);
        Ok(())
    })?;
    assert_denied(registry.pull(&short_lived[0], "shop/web"));

    let password = login_of(cluster, "hsm-pull-web", &server)?;
    let told =
        scene.run("get hsmpull,events -A -o json")? + &scene.operator.as_ref().unwrap().log();
    assert!(password.contains("hsmpull1."));
    ensure_hidden(&told, &["hsmpull1.", "PRIVATE KEY"])
}
