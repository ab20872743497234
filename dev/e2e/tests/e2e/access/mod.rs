//! Who may do what, against a real kube-apiserver.

mod routes;
mod transcript;

use anyhow::{Context, Result};
use hsm_testkit::{ControlPlane, Http};
use serde_json::{Value, json};

const ROLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/roles.yaml");

/// Makes a service account in `default`, with one of our roles or none, and gives a token of it.
pub(crate) fn account(cluster: &ControlPlane, name: &str, role: Option<&str>) -> Result<String> {
    cluster.kubectl(&["create", "serviceaccount", name])?;
    if let Some(role) = role {
        cluster.kubectl(&["apply", "-f", ROLES])?;
        let (role, account) = (
            format!("--clusterrole=hsm-secrets-{role}"),
            format!("--serviceaccount=default:{name}"),
        );
        cluster.kubectl(&["create", "clusterrolebinding", name, &role, &account])?;
    }
    Ok(cluster.kubectl(&["create", "token", name])?.trim().into())
}

pub(crate) fn apply_policy(cluster: &ControlPlane, name: &str, spec: Value) -> Result<()> {
    let policy = json!({ "apiVersion": "hsm.j5t.io/v1alpha1", "kind": "HSMAccessPolicy", "metadata": { "name": name }, "spec": spec });
    cluster.kubectl_with_input(&["apply", "-f", "-"], &policy.to_string()).map(drop)
}

/// The value of the Authorization header that a Kubernetes token is exchanged for.
fn log_in(anonymous: &Http, credential: &str) -> Result<String> {
    let answer =
        anonymous.send("POST", "/auth/token", json!({ "k8s_token": credential }).to_string())?;
    Ok(format!("Bearer {}", answer.body["token"].as_str().with_context(|| format!("{answer:?}"))?))
}
