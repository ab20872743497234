//! Pull secrets, against a real API server.

mod cloud;
mod clouds;
pub(crate) mod distribution;
mod embedded;
mod lifecycle;
mod self_hosted;

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use hsm_testkit::{Cluster, eventually};
use serde_json::{Value, json};

/// Creates or updates one of our resources, named as `NAMESPACE/NAME` or `NAME`.
pub(crate) fn apply(cluster: &Cluster, kind: &str, name: &str, spec: &Value) -> Result<()> {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    let metadata = json!({ "name": name, "namespace": namespace });
    cluster.apply(&json!({ "apiVersion": "hsm.j5t.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec }))
}

/// Waits until a binding has this reason for its current spec, with this in its message. Gives its status.
pub(crate) fn await_state(
    cluster: &Cluster,
    name: &str,
    reason: &str,
    message: &str,
) -> Result<Value> {
    eventually(&format!("{name} is {reason}: {message}"), || {
        let mut binding = cluster.get("hsmpull", name)?;
        let (status, generation) = (binding["status"].take(), &binding["metadata"]["generation"]);
        let ready = &status["conditions"][0];
        let says_it = ready["message"].as_str().is_some_and(|it| it.contains(message));
        ensure!(
            ready["reason"] == reason && says_it && ready["observedGeneration"] == *generation,
            "{status}"
        );
        Ok(status)
    })
}

/// Applies a binding for the ServiceAccount `app`, and waits for this state.
fn bind(
    cluster: &Cluster,
    name: &str,
    mut spec: Value,
    reason: &str,
    message: &str,
) -> Result<Value> {
    spec["serviceAccountName"] = "app".into();
    apply(cluster, "HSMPullBinding", name, &spec)?;
    await_state(cluster, name, reason, message)
}

/// The `.dockerconfigjson` of a Secret.
pub(crate) fn config_of(cluster: &Cluster, secret: &str) -> Result<String> {
    let secret = cluster.get("secret", secret)?;
    ensure!(secret["type"] == "kubernetes.io/dockerconfigjson");
    Ok(String::from_utf8(
        STANDARD.decode(secret["data"][".dockerconfigjson"].as_str().context("no data")?)?,
    )?)
}

/// The `user:password` that a Secret holds for a server, and for no other.
fn login_of(cluster: &Cluster, secret: &str, server: &str) -> Result<String> {
    let config: Value = serde_json::from_str(&config_of(cluster, secret)?)?;
    let entry = &config["auths"][server];
    let [user, password] =
        ["username", "password"].map(|it| entry[it].as_str().unwrap_or_default());
    let login = format!("{user}:{password}");
    let whole = json!({ "username": user, "password": password, "auth": STANDARD.encode(&login) });
    ensure!(config == json!({ "auths": { server: whole } }), "{config}");
    Ok(login)
}

fn await_listed(cluster: &Cluster, account: &str, names: &[&str]) -> Result<()> {
    eventually(&format!("{account} lists {names:?}"), || {
        let list = cluster.get("serviceaccount", account)?["imagePullSecrets"].take();
        ensure!(
            list.as_array().into_iter().flatten().map(|it| &it["name"]).eq(names),
            "it lists {list}"
        );
        Ok(())
    })
}
