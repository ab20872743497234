//! When a token is issued, and what it buys.

use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use hsm_testkit::eventually;
use serde_json::json;

use super::{by_hand::open, kubelet::Kubelet, site::Site};

/// Waits until the API server has noticed a change of rights.
fn await_right(site: &Site, question: &str, wanted: bool) -> Result<()> {
    eventually("the rights have changed", || {
        ensure!(site.run(&format!("auth can-i -A {question}")).is_ok() == wanted);
        Ok(())
    })
}

pub(super) fn a_code_counts_once(site: &Site) -> Result<()> {
    let (name, code) = ("plain", site.admin("code plain")?);
    site.keep_secret(code.trim());
    fs::write(site.file("code"), &code)?;
    fs::write(site.file("guess"), "a-guess-that-is-long-enough")?;
    site.denies(name, "not this machine's", || site.agent(name, "enrol --code-file=guess"))?;
    site.denies("honest", "not this machine's", || site.agent("honest", "enrol --code-file=code"))?;
    site.agent(name, "enrol --code-file=code")?;
    ensure!(Kubelet::of(site, name)?.decision(name)?.starts_with("Approved"));

    site.run(&format!("delete -n kube-system {}", site.tokens()?.concat()))?;
    fs::remove_file(site.file("plain.conf"))?;
    site.denies(name, "has been used", || site.agent(name, "enrol --code-file=code"))
}

pub(super) fn a_token_buys_one_certificate_for_one_name(site: &Site) -> Result<()> {
    site.enrol("greedy", &site.approved("greedy", "")?)?;
    let kubelet = Kubelet::of(site, "greedy")?;
    for (node, wanted) in [
        ("honest", "Denied: the token is for O=system:nodes, CN=system:node:greedy alone"),
        ("greedy", "Approved"),
        ("greedy", "Denied: its token has bought a certificate already"),
        ("second", "Denied: the token is for"),
    ] {
        let decision = kubelet.decision(node)?;
        ensure!(decision.starts_with(wanted), "for {node}: {decision}");
    }
    site.revoke("greedy")
}

pub(super) fn a_registered_node_enrols_again_only_when_told(site: &Site) -> Result<()> {
    let name = "known";
    let tpm = site.approved(name, "")?;
    let labelled = json!({ "name": "alias", "labels": { "kubernetes.io/hostname": name } });
    for metadata in [labelled, json!({ "name": name })] {
        site.run("delete nodes --all")?;
        site.cluster.apply(&json!({ "apiVersion": "v1", "kind": "Node", "metadata": metadata }))?;
        site.denies(name, "is registered", || site.enrol(name, &tpm))?;
    }
    site.admin("approve known --again --yes")?;
    site.enrol(name, &tpm)?;
    ensure!(Kubelet::of(site, name)?.decision(name)?.starts_with("Approved"));
    site.run(&format!("delete -n kube-system {}", site.tokens()?.concat()))?;
    site.denies(name, "is registered", || site.attest(name, &tpm))
}

pub(super) fn overlapping_requests_leave_one_token(site: &Site) -> Result<()> {
    let tpm = site.approved("eager", "")?;
    let mut attester = open(&tpm)?;
    let proofs: Vec<_> =
        (0..8).map(|_| site.proof("eager", &mut attester, None)).collect::<Result<_>>()?;
    let answers: Vec<_> = thread::scope(|scope| {
        let threads =
            Vec::from_iter(proofs.iter().map(|it| scope.spawn(|| site.join("eager", it))));
        threads.into_iter().map(|it| it.join().expect("no thread panics")).collect()
    });
    for error in answers.iter().filter_map(|it| it.as_ref().err()) {
        ensure!(error.to_string().contains("503"), "{error}");
    }
    let tokens = site.tokens()?;
    ensure!(tokens.len() == 1, "{tokens:?}");
    let live =
        site.run(&format!("get -n kube-system {} -o=jsonpath={{.data.token-secret}}", tokens[0]))?;
    let live = String::from_utf8(STANDARD.decode(live)?)?;
    ensure!(answers.iter().flatten().filter(|token| token.ends_with(&live)).count() == 1);
    site.revoke("eager")
}

pub(super) fn a_late_failure_leaves_no_token(site: &Site) -> Result<()> {
    let tpm = site.approved("unlucky", "")?;
    let made = || {
        let metrics = site.run("get --raw /metrics")?;
        let parts = ["apiserver_request_total{code=\"201\"", "resource=\"secrets\""];
        let line = metrics.lines().find(|line| parts.iter().all(|part| line.contains(part)));
        anyhow::Ok(line.and_then(|it| it.rsplit(' ').next()).context("no count")?.parse::<u32>()?)
    };
    // The last write, after the token's, is to the machine's status.
    let right = "patch hsmmachines --subresource=status --as=system:serviceaccount:ops:operator";
    site.run(r#"patch clusterrole hsm-secrets-enrolment --type=json -p=[{"op":"remove","path":"/rules/1"}]"#)?;
    await_right(site, right, false)?;
    let before = made()?;
    site.refuses("unlucky", "unavailable", "Kubernetes did not take", || {
        let refused = site.attest("unlucky", &tpm);
        site.await_no_token()?;
        refused
    })?;
    ensure!(made()? == before + 1, "it failed before the token was made");
    site.apply_roles()?;
    await_right(site, right, true)
}

pub(super) fn none_is_issued_while_any_token_buys_any_name(site: &Site) -> Result<()> {
    let (name, role) =
        ("careful", "system:certificates.k8s.io:certificatesigningrequests:nodeclient");
    let tpm = site.approved(name, "")?;
    site.run(&format!(
        "create clusterrolebinding lax --clusterrole={role} --group=system:bootstrappers"
    ))?;
    await_right(
        site,
        "create csr --subresource=nodeclient --as=any --as-group=system:bootstrappers",
        true,
    )?;
    site.refuses(name, "unavailable", "nodeclient", || site.attest(name, &tpm))?;

    // The client takes that as no final word.
    let asked = site.audit().len();
    let mut client = site.spawn(name, &format!("enrol --tpm={} --timeout=120", tpm.address()))?;
    eventually("the client has been turned away", || {
        client.check_running()?;
        ensure!(site.audit().len() > asked);
        Ok(())
    })?;
    site.run("delete clusterrolebinding lax")?;
    ensure!(client.wait()?.success(), "{}", client.log());
    site.revoke(name)
}
