//! What the `HSMCluster`'s controller does, and leaves undone, once all is installed.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use hsm_testkit::eventually;
use serde_json::{Value, json};

use super::{
    AGENTS, NAMESPACE, RELEASE, certificates, condition, is_ready, items, name, ours,
    site::{APPS, Site},
    text,
};

const WEBHOOK: (&str, &str) = ("validatingwebhookconfiguration", "hsm-secrets");

/// Longer than the default intervals of sync and of discovery.
const IDLE: Duration = Duration::from_secs(35);

/// The API server's counts of writes, which include those that changed nothing.
fn writes(site: &Site) -> Result<Vec<String>> {
    let kinds =
        ["hsm", "secrets", "configmaps", "deployments", "daemonsets", "validating", "events"];
    let counts = |line: &&str| {
        line.starts_with("apiserver_request_total{")
            && kinds.iter().any(|kind| line.contains(&format!(",resource=\"{kind}")))
            && !["GET", "LIST", "WATCH"]
                .iter()
                .any(|verb| line.contains(&format!("verb=\"{verb}\"")))
    };
    Ok(site
        .kubectl(&["get", "--raw", "/metrics"])?
        .lines()
        .filter(counts)
        .map(String::from)
        .collect())
}

/// Every object of every SoftHSM token below a folder.
pub(super) fn token_objects(folder: &Path) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    let mut objects = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            objects.extend(token_objects(&path)?);
        // SoftHSM rewrites the token's own file at each login.
        } else if path.extension() == Some("object".as_ref()) && !path.ends_with("token.object") {
            objects.insert(path.clone(), fs::read(path)?);
        }
    }
    Ok(objects)
}

/// Returns at the first renewal of the Lease after this long.
pub(super) fn await_renewals(site: &Site, period: Duration) -> Result<()> {
    let renewed =
        || site.get("lease", &ours("64b68d60.j5t.io")).map(|it| it["spec"]["renewTime"].clone());
    let (began, mut last) = (Instant::now(), renewed()?);
    eventually("the Lease is renewed", || {
        let before = std::mem::replace(&mut last, renewed()?);
        ensure!(before != last && began.elapsed() >= period, "it was last renewed at {last}");
        Ok(())
    })
}

pub(super) fn idle(site: &Site, state: &Path) -> Result<()> {
    let before = eventually("the last statuses are written", || {
        let before = writes(site)?;
        await_renewals(site, Duration::from_secs(5))?;
        let after = writes(site)?;
        ensure!(
            after == before,
            "{:#?}",
            Vec::from_iter(after.iter().filter(|it| !before.contains(it)))
        );
        Ok(before)
    })?;
    assert!(before.iter().any(|line| line.contains("hsmpools")), "{before:?}");
    let objects = token_objects(state)?;
    await_renewals(site, IDLE)?;
    let new = Vec::from_iter(writes(site)?.into_iter().filter(|line| !before.contains(line)));
    assert!(new.is_empty(), "these counts have risen: {new:#?}");
    assert!(token_objects(state)? == objects, "a token was written");
    Ok(())
}

pub(super) fn second_cluster(site: &Site) -> Result<()> {
    let before = site.containers("")?;
    let spec = json!({ "namespace": NAMESPACE, "webhook": { "enabled": false }, "agent": { "imagePullPolicy": "Never" } });
    // Its name comes first, so only its age can tell against it.
    site.apply(&json!({ "apiVersion": "hsm.j5t.io/v1alpha1", "kind": "HSMCluster", "metadata": { "name": "another" }, "spec": spec }))?;
    site.await_object("hsmcluster", "another", "is not unique", |it| {
        let installed = condition(it, "Installed");
        installed["status"] == "False" && installed["reason"] == "NotUnique"
    })?;
    certificates::bad_resource_is_denied(site)?;
    site.kubectl(&["delete", "hsmcluster", "another"])?;
    site.await_installed()?;
    assert_eq!(site.containers("")?, before);
    Ok(())
}

pub(super) fn repair(site: &Site) -> Result<()> {
    let theirs = json!({ "type": "Audited", "status": "True", "reason": "Fine", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z" });
    let patch = json!([{ "op": "add", "path": "/status/conditions/-", "value": theirs }]);
    let patch = format!("--patch={patch}");
    site.here(&["patch", "hsmcluster", RELEASE, "--subresource=status", "--type=json", &patch])?;

    for (kind, name) in [
        ("deployment", "hsm-agent-soft-a"),
        WEBHOOK,
        ("secret", "hsm-agent-server-tls"),
        ("hsmpool", "soft-pool"),
    ] {
        let old = site.get(kind, &ours(name))?;
        site.here(&["delete", kind, name])?;
        site.await_object(kind, name, "is back", |it| {
            it["metadata"]["uid"] != old["metadata"]["uid"]
        })?;
    }
    // A new generation makes sure that the status is written.
    let patch = r#"--patch={"spec":{"discovery":{"rescanInterval":"20s"}}}"#;
    site.here(&["patch", "hsmcluster", RELEASE, "--type=merge", patch])?;
    site.await_pods(AGENTS, 3)?;
    site.await_present("soft", 3)?;
    assert_eq!(*condition(&site.await_reason("Installed", "Installed")?, "Audited"), theirs);
    eventually("the webhook is asked again", || certificates::bad_resource_is_denied(site))
}

pub(super) fn changed_image(site: &Site, values: &mut Value) -> Result<()> {
    values["image"]["tag"] = "changed".into();
    site.chart("upgrade", values)?;
    let mut fewest = 3;
    eventually("every pod has the new image", || {
        let pods = site.list("pods", NAMESPACE, "")?;
        let agents = pods.iter().filter(|pod| name(pod).starts_with("hsm-agent-") && is_ready(pod));
        fewest = fewest.min(agents.count());
        let is_new = |pod: &Value| {
            items(&pod["spec"]["containers"])
                .iter()
                .all(|it| text(&it["image"]).ends_with(":changed"))
        };
        let behind =
            Vec::from_iter(pods.iter().filter(|pod| !is_new(pod) || !is_ready(pod)).map(name));
        ensure!(pods.len() == 5 && behind.is_empty(), "not yet: {behind:?}");
        Ok(())
    })?;
    assert!(fewest >= 2, "two agents were away at once");
    site.await_installed()?;
    site.session(&site.replicas()?.0)?.await_members(3)
}

pub(super) fn uninstall(site: &Site, values: &Value, state: &Path) -> Result<()> {
    let secrets = || -> Result<Vec<_>> {
        let names = [format!("{APPS}/database"), ours("signing"), ours("hsm-pin")];
        let essence = |it: Value| (it["metadata"]["uid"].clone(), it["data"].clone());
        names.iter().map(|name| site.get("secret", name).map(essence)).collect()
    };
    let before = (secrets()?, token_objects(state)?);
    assert!(site.node().is_err() || !before.1.is_empty(), "the tokens are not in {state:?}");
    let await_gone = |selector| {
        site.await_pods(selector, 0)?;
        eventually("the webhook is gone", || {
            ensure!(site.kubectl(&["get", WEBHOOK.0, WEBHOOK.1, "--ignore-not-found"])?.is_empty());
            Ok(())
        })
    };

    // Without a finalizer of the test's own, it could be gone before it is seen.
    let finalizers = |list: &[&str]| {
        let patch = format!("--patch={}", json!({ "metadata": { "finalizers": list } }));
        site.kubectl(&["patch", "hsmcluster", RELEASE, "--type=merge", &patch])
    };
    finalizers(&["hsm.j5t.io/test"])?;
    site.kubectl(&["delete", "hsmcluster", RELEASE, "--cascade=foreground", "--wait=false"])?;
    site.await_reason("Installed", "Uninstalling")?;
    await_gone(AGENTS)?;
    finalizers(&[])?;

    site.chart("upgrade", values)?;
    site.await_pods(AGENTS, 3)?;
    site.await_installed()?;
    site.helm(&["uninstall", RELEASE, "-n", NAMESPACE], "")?;
    await_gone("")?;
    assert_eq!(site.list("deployments,daemonsets,hsmclusters", NAMESPACE, "")?, [] as [Value; 0]);
    assert_eq!(secrets()?, before.0);
    assert!(token_objects(state)? == before.1, "a token was written");
    Ok(())
}
