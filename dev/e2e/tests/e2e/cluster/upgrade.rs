//! `helm upgrade` over a stand-in for the Go operator, whose pods only idle.

use std::{collections::BTreeMap, fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use hsm_testkit::{Node, eventually, tools};
use serde_json::{Value, json};

use super::{
    AGENTS, DISCOVERY, NAMESPACE, PIN, RELEASE,
    certificates::{Issuer, LEAVES},
    items, name, ours,
    site::{APPS, Site, on_site},
    step,
    sticks::{Bus, await_agent},
    text,
    upkeep::token_objects,
};
use crate::scratch;

const GO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/go-operator");
const SERIAL: &str = "e661";
const FINALIZER: &str = "hsmsecret.hsm.j5t.io/finalizer";

/// The last has no policy, as the Go operator knew none, and the one before it is not on the token.
const SECRETS: [(&str, &str); 4] = [
    (NAMESPACE, "database-credentials"),
    (NAMESPACE, "raw-bytes"),
    (NAMESPACE, "retired-token"),
    (APPS, "app-db"),
];

#[test]
fn an_upgrade_from_the_go_chart_deletes_and_changes_no_secret() -> Result<()> {
    let (state, bus) = (scratch()?, Bus::new()?);
    let token: Value = serde_json::from_str(include_str!("../../fixtures/legacy-token.json"))?;
    write_token(&state.path().join("devices").join(SERIAL), &token)?;
    let objects = token_objects(state.path())?;
    bus.plug("1-1", 2, SERIAL)?;
    on_site(state.path(), |site| {
        site.node()?;
        let mut values = json!({
            "hsmdevice": { "enabled": true, "devices": [Bus::device()] },
            "hsmsecret": { "enabled": true, "secrets": [{ "name": SECRETS[0].1 }] },
        });
        step("the Go operator is installed", || install_go(site, &values, &token))?;
        let before = serde_json::from_str(&site.kubectl(&["get", "--raw", "/api/v1/secrets"])?)?;

        step("one helm upgrade replaces it", || {
            values.as_object_mut().unwrap().extend(site.values()?.as_object().unwrap().clone());
            values["cluster"]["hostPaths"] = bus.host_paths();
            site.chart("upgrade", &values)?;
            site.await_installed()?;
            await_agent(site, "1-1", 2)?;
            for pod in site.await_pods("", 4)? {
                assert_eq!(pod["spec"]["containers"][0]["image"], site.image, "{}", name(&pod));
            }
            await_sync(site)?;
            assert_untouched(site, &before)?;
            assert!(token_objects(state.path())? == objects, "the token was written");
            Ok(())
        })?;
        step("a second upgrade takes the HSMCluster into the release", || {
            values["cluster"]["discovery"]["rescanInterval"] = "10s".into();
            site.chart("upgrade", &values)?;
            site.await_installed()?;
            let spec = site.get("hsmcluster", RELEASE)?["spec"].take();
            assert_eq!(spec["discovery"]["rescanInterval"], "10s");
            await_agent(site, "1-1", 2)?;
            assert_untouched(site, &before)
        })?;
        step("after kubectl hsm migrate, the token takes writes", || {
            site.plugin(&["migrate", "--yes"], "")?;
            site.plugin(&["create", "new", "--from-file", "k=-"], "v")?;
            site.apply_hsm_secret(&ours("new"), json!({}))?;
            site.await_secret(&ours("new"), &json!({ "k": "v" }))?;
            await_sync(site)?;
            assert_untouched(site, &before)
        })
    })
}

/// Makes a SoftHSM token with the objects that the Go operator's agent wrote.
fn write_token(directory: &Path, token: &Value) -> Result<()> {
    let (tokens, work) = (directory.join("tokens"), scratch()?);
    fs::create_dir_all(&tokens)?;
    let object = |it: &Value| Ok((it["label"].clone(), STANDARD.decode(text(&it["value_b64"]))?));
    let objects = items(&token["objects"]).iter().map(object).collect::<Result<Vec<_>>>()?;
    fs::write(work.path().join("objects"), serde_json::to_vec(&objects)?)?;
    fs::write(work.path().join("pin"), PIN)?;
    fs::write(work.path().join("conf"), format!("directories.tokendir = {}\n", tokens.display()))?;

    let (mut init, mut fill) =
        (Command::new(crate::program("hsm-agent")), Command::new(std::env::current_exe()?));
    init.args(["init", "--token-label=pico", "--pin-file=pin", "--so-pin-file=pin"]);
    init.arg("--pkcs11-library").arg(tools::SOFTHSM.locate()?);
    fill.args(["--ignored", "write_objects"]).env("PIN", PIN).env("OBJECTS", "objects");
    for mut command in [init, fill] {
        let output = command.current_dir(&work).env("SOFTHSM2_CONF", "conf").output()?;
        ensure!(output.status.success(), "{output:?}");
    }
    Ok(())
}

fn install_go(site: &Site, values: &Value, token: &Value) -> Result<()> {
    let chart = format!("{GO}/chart");
    let mut install = vec!["install", RELEASE, &chart, "-n", NAMESPACE, "--values=-"];
    if !site.helm(&["version", "--short"], "")?.starts_with("v3") {
        // As Helm 3 installed it.
        install.push("--server-side=false");
    }
    site.helm(&install, &values.to_string())?;
    site.apply_pin(PIN)?;
    let issuer = Issuer::new()?;
    issuer.store(site, "hsm-mtls-ca")?;
    LEAVES[..2].iter().try_for_each(|leaf| issuer.issue(site, leaf, 2100))?;

    // What its manager made and wrote.
    let create = |text: &str| {
        site.kubectl_with_input(&["create", "--field-manager=manager", "-f", "-"], text)
    };
    let device = site.get("hsmdevice", &ours("pico"))?;
    let made = fs::read_to_string(format!("{GO}/made.yaml"))?;
    create(
        &made
            .replace("DEVICE_UID", text(&device["metadata"]["uid"]))
            .replace("IMAGE", Node::BUSYBOX),
    )?;
    let patch = |kind, namespace, name, patch: Value| {
        let part =
            if patch["status"].is_null() { "--subresource=" } else { "--subresource=status" };
        let patch = format!("--patch={patch}");
        site.kubectl(&[
            "patch",
            kind,
            name,
            "-n",
            namespace,
            "--field-manager=manager",
            "--type=merge",
            part,
            &patch,
        ])
    };
    let found = json!({ "devicePath": "/dev/bus/usb/001/002", "nodeName": Node::NAME, "serialNumber": SERIAL, "available": true, "lastSeen": "2026-01-01T00:00:00Z" });
    let status = json!({ "phase": "Ready", "totalDevices": 1, "availableDevices": 1, "expectedPods": 1, "aggregatedDevices": [found] });
    patch("hsmpool", NAMESPACE, "pico-pool", json!({ "status": status }))?;
    for (at, (namespace, name)) in SECRETS.into_iter().enumerate() {
        let full_name = format!("{namespace}/{name}");
        if at > 0 {
            let parent =
                json!({ "name": format!("{RELEASE}-controller-manager"), "namespace": NAMESPACE });
            site.apply_hsm_secret(&full_name, json!({ "parentRef": parent }))?;
        }
        patch("hsmsecret", namespace, name, json!({ "metadata": { "finalizers": [FINALIZER] } }))?;
        patch("hsmsecret", namespace, name, json!({ "status": { "syncStatus": "InSync" } }))?;
        let uid = site.get("hsmsecret", &full_name)?["metadata"]["uid"].take();
        let owner = json!({ "apiVersion": "hsm.j5t.io/v1alpha1", "kind": "HSMSecret", "name": name, "uid": uid, "controller": true, "blockOwnerDeletion": true });
        let labels = json!({ "managed-by": "hsm-secrets-operator", "hsm-path": name });
        let data = token["expected"]["secrets"][name].get("data_b64").cloned();
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": { "name": name, "namespace": namespace, "labels": labels, "ownerReferences": [owner] },
            "data": data.unwrap_or(json!({ "k": STANDARD.encode("since deleted") })),
        });
        create(&secret.to_string())?;
    }
    site.await_pods(AGENTS, 1)?;
    site.await_pods(DISCOVERY, 1)?;
    site.await_pods("", 3).map(drop)
}

/// Waits until this operator has judged every `HSMSecret`, and has taken the finalizers off.
fn await_sync(site: &Site) -> Result<()> {
    SECRETS.iter().enumerate().try_for_each(|(at, (namespace, name))| {
        eventually(&format!("{name} is judged"), || {
            let resource = site.get("hsmsecret", &format!("{namespace}/{name}"))?;
            let ready = &super::condition(&resource, "Ready")["status"];
            ensure!(ready == if at < 2 { "True" } else { "False" }, "{}", resource["status"]);
            ensure!(resource["metadata"]["finalizers"].is_null(), "it has a finalizer");
            Ok(())
        })
    })
}

/// Replays every change since the list was read, so that one which was undone counts too.
fn assert_untouched(site: &Site, before: &Value) -> Result<()> {
    let secrets = items(&before["items"]).iter().filter(|it| it["type"] != "helm.sh/release.v1");
    let secrets = BTreeMap::from_iter(secrets.map(|it| (text(&it["metadata"]["uid"]), it)));
    assert_eq!(secrets.len(), SECRETS.len() + 4);
    let since = text(&before["metadata"]["resourceVersion"]);
    let watch = format!("/api/v1/secrets?watch=true&timeoutSeconds=2&resourceVersion={since}");
    let events = site.kubectl(&["get", "--raw", &watch])?;
    events.lines().next().context("not even Helm's own Secret was seen")?;
    for line in events.lines() {
        let event: Value = serde_json::from_str(line)?;
        ensure!(event["type"] != "ERROR", "{event}");
        if let Some(old) = secrets.get(text(&event["object"]["metadata"]["uid"])) {
            ensure!(event["type"] != "DELETED", "the Secret {} was deleted", name(old));
            ensure!(
                event["object"]["data"] == old["data"],
                "the data of {} was changed",
                name(old)
            );
        }
    }
    Ok(())
}
