//! The chart's enrolment endpoint, and agents that go only to enrolled nodes.

use std::fs;

use anyhow::Result;
use hsm_testkit::Node;
use serde_json::json;

use super::{
    AGENTS, NAMESPACE, OPERATORS, PIN, RELEASE, client::SERVER_SECRET, condition, name, ours,
    site::on_site, step, text,
};
use crate::scratch;

#[test]
fn the_pin_goes_to_a_node_only_while_it_is_enrolled() -> Result<()> {
    let state = scratch()?;
    let file = |name| state.path().join(name).to_string_lossy().into_owned();
    on_site(state.path(), |site| {
        step("a node that has not enrolled gets no agent", || {
            let (mut values, mut device) = (site.values()?, site.three_tokens()?);
            device["name"] = "soft".into();
            values["hsmdevice"] = json!({ "enabled": true, "devices": [device] });
            values["enrolment"]["enabled"] = true.into();
            values["cluster"]["enrolledNodesOnly"] = true.into();
            site.apply_pin(PIN)?;
            site.chart("install", &values)?;
            site.await_object("hsmcluster", RELEASE, "names the node", |it| {
                text(&condition(it, "Installed")["message"]).contains("node1 is not enrolled")
            })?;
            assert!(site.list("deployments", NAMESPACE, AGENTS)?.is_empty());
            Ok(())
        })?;
        step("it enrols, and the agents come", || {
            fs::write(file("code"), site.plugin(&["machine", "code", Node::NAME], "")?)?;
            site.plugin(&["machine", "approve", Node::NAME, "--again", "--yes"], "")?;
            fs::write(file("ca.crt"), site.secret_text(SERVER_SECRET, "ca.crt")?)?;
            let forward = site.forward(&ours(name(&site.await_pods(OPERATORS, 2)?[0])), 10443)?;
            let flags = [
                format!("--server=https://127.0.0.1:{}", forward.port),
                format!("--server-name={}", hsm_k8s::SERVER_NAME),
                format!("--ca-file={}", file("ca.crt")),
                format!("--name={}", Node::NAME),
                format!("--code-file={}", file("code")),
                format!("--kubeconfig={}", file("bootstrap")),
                format!("--api-server=https://{}:6443", Node::ADDRESS),
            ];
            let arguments =
                Vec::from_iter(["enrol"].into_iter().chain(flags.iter().map(String::as_str)));
            site.run(crate::program("hsm-agent"), &arguments, "")?;
            site.await_pods(AGENTS, 3)?;
            site.await_installed()
        })?;
        step("it is revoked, and they go, with its token", || {
            let tokens = || site.list("secrets", "kube-system", "hsm.j5t.io/bootstrap-token");
            assert_eq!(tokens()?.len(), 1);
            site.plugin(&["machine", "revoke", Node::NAME], "")?;
            site.await_pods(AGENTS, 0)?;
            hsm_testkit::eventually("the token is gone", || {
                anyhow::ensure!(tokens()?.is_empty());
                Ok(())
            })
        })
    })
}
