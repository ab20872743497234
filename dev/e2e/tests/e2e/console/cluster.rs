//! Rights, the users of a secret, and machines, with a real kube-apiserver.

use anyhow::{Context, Result};
use hsm_testkit::{Browser, Http};
use serde_json::{Value, json};

use super::{Console, MARKUP, Relay};
use crate::{
    access::{account, apply_policy},
    scene::Scene,
};

fn apply(scene: &Scene, kind: &str, metadata: Value, spec: Value) -> Result<()> {
    scene.cluster.apply(&json!({ "apiVersion": "hsm.j5t.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec }))
}

fn show_boot(scene: &Scene, name: &str, digit: char) -> Result<()> {
    let pcrs = Value::from_iter(
        (0..16).map(|at| (at.to_string(), format!("{at:x}").repeat(63) + &digit.to_string())),
    );
    let status = json!({ "status": { "shownPcrs": pcrs, "address": "192.0.2.7" } });
    scene
        .run(&format!("patch hsmmachine {name} --subresource=status --type=merge -p={status}"))
        .map(drop)
}

#[test]
fn a_secret_shows_its_users_and_a_machine_is_approved_as_it_was_seen() -> Result<()> {
    let scene = Scene::new()?;
    for path in [
        "prod/api-keys",
        "prod/smtp",
        "prod/tls",
        "staging/database",
        "home/grafana",
        "home/wifi",
        "registry",
    ] {
        scene.dev.api.put(path, json!({ "k": "v" }))?;
    }
    for password in ["old", "new"] {
        let data = json!({ "host": "db.internal", "password": password, "user": "shop" });
        let body = json!({ "data": data, "metadata": { "description": "The shop's PostgreSQL" } });
        scene.dev.api.secret("PUT", "prod/database", body.to_string())?.data(201)?;
    }
    scene.run("create namespace shop")?;
    apply(
        &scene,
        "HSMSecret",
        json!({ "name": "database", "namespace": "shop" }),
        json!({ "path": "prod/database" }),
    )?;
    scene.ask(
        "reports",
        json!({ "sources": [{ "path": "prod/database" }], "secretName": "reports-db" }),
        "InSync",
        "",
    )?;
    scene.ask(
        "unrelated",
        json!({ "path": "prod/smtp", "keys": [{ "key": "missing" }] }),
        "Error",
        "missing",
    )?;

    // The relay logs in by itself, as the account that the plugin always uses.
    account(&scene.cluster, "kubectl-hsm", Some("admin"))?;
    scene.run("create clusterrole approver --verb=patch --resource=hsmmachines")?;
    scene.run("create clusterrolebinding approver --clusterrole=approver --serviceaccount=default:kubectl-hsm")?;
    let kubeconfig = scene.cluster.kubeconfig().to_string_lossy();
    let console = Console::through(Relay::start(
        &[("HSM_API_URL", &scene.dev.manifest.url), ("KUBECONFIG", &kubeconfig)],
        0,
    )?)?;
    console.go("secret/prod/smtp")?;
    console.sees("HSMSecret unrelated")?;
    console.sees("missing")?;
    console.click("database")?;
    console.sees("shop\tHSMSecret database\tdelivers it to the Secret database")?;
    console.sees("default\tHSMSecret reports\tdelivers it to the Secret reports-db")?;
    console.click("Show host")?;
    console.sees("db.internal")?;
    assert!(!console.holds("unrelated")?);
    console.inspect("secret")?;

    console.click("Machines")?;
    console.sees("No machine has asked to enrol")?;
    console.inspect("machines-empty")?;
    let key = json!({ "fingerprint": format!("sha256:{}", "5e".repeat(32)) });
    apply(
        &scene,
        "HSMMachine",
        json!({ "name": "edge-1" }),
        json!({ "endorsementKey": key, "paths": ["prod/**"] }),
    )?;
    let odd = json!({ "maker": MARKUP, "serialNumber": "01" });
    apply(
        &scene,
        "HSMMachine",
        json!({ "name": "stolen" }),
        json!({ "endorsementKey": odd, "revoked": true }),
    )?;
    console.click("Approve edge-1")?;
    console.click("Approve it")?;
    console.sees("edge-1 has not shown how it boots")?;
    show_boot(&scene, "edge-1", 'a')?;
    console.sees("192.0.2.7")?;
    console.inspect("machines")?;
    assert!(!console.text()?.contains("revoked\tApprove"));

    console.click("Approve edge-1")?;
    console.sees(&format!("{}a", "7".repeat(63)))?;
    console.inspect("machine-approval")?;
    show_boot(&scene, "edge-1", 'b')?;
    console.click("Approve it")?;
    console.sees("the machine has changed meanwhile")?;
    assert_ne!(scene.cluster.get("hsmmachine", "edge-1")?["spec"]["approved"], true);
    console.click("Devices")?;
    console.click("Machines")?;
    console.click("Approve edge-1")?;
    console.click("Approve it")?;
    console.sees("edge-1\tapproved")?;
    let spec = scene.cluster.get("hsmmachine", "edge-1")?["spec"].take();
    let measurement =
        scene.cluster.get("hsmmeasurement", spec["measurements"][0].as_str().context("none")?)?;
    let pinned = Value::from_iter(["0", "2", "4", "7"].map(|at| (at, at.repeat(63) + "b")));
    assert_eq!((&spec["approved"], &measurement["spec"]["pcrs"]), (&true.into(), &pinned));
    console.go("secret/prod/database")?;
    console.sees("HSMMachine edge-1\tmay fetch it with its TPM")
}

#[test]
fn it_shows_only_what_the_callers_rights_allow() -> Result<()> {
    let scene = Scene::new()?;
    for path in ["team-a/db", "team-a/listed", "team-b/db"] {
        scene.dev.api.put(path, json!({ "k": "v" }))?;
    }
    let token = account(&scene.cluster, "visitor", None)?;
    let subjects = json!([{ "kind": "ServiceAccount", "name": "visitor", "namespace": "default" }]);
    apply_policy(
        &scene.cluster,
        "list",
        json!({ "paths": ["team-a/**"], "subjects": subjects, "verbs": ["list"] }),
    )?;
    apply_policy(
        &scene.cluster,
        "read",
        json!({ "paths": ["*/db"], "subjects": subjects, "verbs": ["read"] }),
    )?;

    let console = Console { browser: Browser::start()?, relay: None };
    console.browser.open(&scene.dev.manifest.url)?;
    console.fill("Token", "wrong")?;
    console.click("Sign in")?;
    console.sees("That did not work")?;
    console.inspect("sign-in")?;
    console.fill("Token", &token)?;
    console.click("Sign in")?;
    console.sees("2 secrets")?;
    console.click("team-a/")?;
    console.click("listed")?;
    console.sees("You may not read this secret")?;
    console.click("db")?;
    console.sees("There is no earlier version")?;
    console.inspect("reader")?;
    for hidden in
        ["team-b", "New", "Import", "Edit", "Delete", "Destroy", "Move", "Machines", "Change what"]
    {
        assert!(!console.holds(hidden)?, "{hidden}");
    }
    console.go("machines")?;
    console.sees("You have no right to this page")?;

    let session = console.run("return sessionStorage.getItem('hsm-token')")?;
    let bearer = format!("Bearer {}", session.as_str().context("no token")?);
    let visitor =
        Http::new(format!("{}/console/v1/", scene.dev.manifest.url)).with("Authorization", &bearer);
    for (method, route) in [
        ("GET", "machines"),
        ("POST", "machines/a"),
        ("POST", "files/keys"),
        ("POST", "files/secrets"),
    ] {
        assert_eq!(visitor.send(method, route, "")?.status, 403, "{route}");
    }

    let api = scene.dev.api.bare().with("Authorization", &bearer);
    scene.dev.api.delete("team-a/listed")?;
    assert_eq!(api.get("/hsm/trash")?.data(200)?["secrets"], json!([]));
    for route in ["uses", "current", "revisions"] {
        assert_eq!(api.get(&format!("/hsm/{route}/team-a%2Flisted"))?.status, 403, "{route}");
    }

    console.click("Sign out")?;
    console.sees("Sign in")?;
    assert_eq!(api.get("/hsm/trash")?.status, 401);
    console.fill("Token", &account(&scene.cluster, "nobody", None)?)?;
    console.click("Sign in")?;
    console.sees("Ask an administrator to bind system:serviceaccount:default:nobody")?;
    console.inspect("no-rights")
}

#[test]
fn the_shipped_roles_suffice_to_approve_and_an_edited_measurement_is_refused() -> Result<()> {
    let scene = Scene::with_policies()?;
    scene.run(&format!(
        "apply -f {}/../../deploy/enrolment-roles.yaml",
        env!("CARGO_MANIFEST_DIR")
    ))?;
    scene.run("create clusterrolebinding enrol --clusterrole=hsm-secrets-enrolment --serviceaccount=ops:operator")?;
    let operator = scene.dev.api.at_root();
    let approve = |name: &str| {
        let key = json!({ "fingerprint": format!("sha256:{}", "5e".repeat(32)) });
        apply(&scene, "HSMMachine", json!({ "name": name }), json!({ "endorsementKey": key }))?;
        show_boot(&scene, name, 'a')?;
        let seen = json!({ "version": scene.version_of("hsmmachine", name)? });
        operator.send("POST", &format!("/console/v1/machines/{name}"), seen.to_string())
    };
    approve("first")?.data(200)?;
    approve("alike")?.data(200)?;
    let [shared] = &scene.cluster.list("hsmmeasurements", "default", "")?[..] else {
        panic!("not one")
    };
    apply(
        &scene,
        "HSMMeasurement",
        json!({ "name": shared["metadata"]["name"] }),
        json!({ "pcrs": { "0": "f".repeat(64) } }),
    )?;
    assert_eq!(approve("third")?.error(), (409, "approval_refused"));
    assert_ne!(scene.cluster.get("hsmmachine", "third")?["spec"]["approved"], true);
    Ok(())
}
