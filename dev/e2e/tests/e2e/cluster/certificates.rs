//! Certificates that change while in use: the operator's own, and those of another issuer.

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
};

use anyhow::{Result, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use hsm_testkit::{Cluster, ensure_refused, eventually};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, date_time_ymd,
};
use serde_json::{Value, json};

use super::{
    AGENTS, NAMESPACE, OPERATORS, RELEASE,
    client::{SERVER_SECRET, sample},
    load::{Load, Stop},
    name, ours,
    site::Site,
    text,
};

pub(super) const LEAVES: [&str; 4] =
    ["hsm-agent-server-tls", "hsm-manager-client-tls", "hsm-node-server-tls", SERVER_SECRET];

const SERVED_EXPIRY: &str = r#"hsm_certificate_expiry_timestamp_seconds{certificate="server"}"#;

/// The API server ignores a webhook that it can't call, so only a denial shows that it works.
pub(super) fn bad_resource_is_denied(cluster: &Cluster) -> Result<()> {
    let metadata = json!({ "name": "bad", "namespace": NAMESPACE });
    let bad = json!({ "apiVersion": "hsm.j5t.io/v1alpha1", "kind": "HSMSecret", "metadata": metadata, "spec": { "secretName": "Not_Valid" } });
    let create = ["create", "--dry-run=server", "--validate=false", "-f", "-"];
    let Err(refusal) = cluster.kubectl_with_input(&create, &bad.to_string()) else {
        bail!("a bad HSMSecret was admitted")
    };
    let refusal = refusal.to_string();
    ensure!(refusal.contains("denied the request") && refusal.contains("secretName"), "{refusal}");
    Ok(())
}

pub(super) fn rotate(site: &Site, load: &Load, values: Value) -> Result<()> {
    let (_, other) = site.replicas()?;
    let (session, containers) = (site.session(&other)?, site.containers("")?);
    let (cluster, stopped): (&Cluster, _) = (site, AtomicBool::new(false));
    let outcome = thread::scope(|scope| {
        let stop = Stop(&stopped);
        let reviews = scope.spawn(|| {
            let turns = (0..).take_while(|_| !stopped.load(SeqCst));
            turns.map(|_| bad_resource_is_denied(cluster)).collect::<Result<Vec<()>>>()
        });
        let outcome = load.during(&session.api, || renew_all(site, values))?;
        drop(stop);
        println!("    {} admission reviews", reviews.join().expect("no panic")?.len());
        anyhow::Ok(outcome)
    })?;
    assert!(outcome.failures.is_empty(), "{:#?}", outcome.failures);
    assert_eq!(site.containers("")?, containers, "a pod was restarted");

    // Open connections outlive a certificate, so each side is now made to open new ones.
    for pod in site.await_pods(OPERATORS, 2)? {
        assert_eq!(site.https(&pod, 8090, "/api/v1/health", None)?.0, 200);
    }
    site.here(&["delete", "pod", name(&site.await_pods(AGENTS, 3)?[0])])?;
    site.await_pods(AGENTS, 3)?;
    session.await_members(3)?;
    site.here(&["delete", "pod", name(&other)])?;
    let session = site.session(&site.replicas()?.1)?;
    session.await_members(3)?;
    load.during(&session.api, || Ok(())).map(drop)
}

fn renew_all(site: &Site, mut values: Value) -> Result<()> {
    let leaves =
        || LEAVES.iter().map(|it| site.secret_text(it, "tls.crt")).collect::<Result<Vec<_>>>();
    let await_new = |old: Vec<String>| {
        eventually("every leaf is renewed", || {
            ensure!(leaves()?.iter().all(|leaf| !old.contains(leaf)));
            Ok(())
        })
    };
    let (pod, old) = (site.replicas()?.1, leaves()?);
    let expiry = sample(&site.metrics(&pod)?, SERVED_EXPIRY)?;
    // The leaves that there are have 2160 hours left, at most.
    values["agentTls"] = json!({ "leafValidity": "4000h", "renewBefore": "2500h" });
    site.chart("upgrade", &values)?;
    await_new(old)?;
    eventually("the new leaf is served", || {
        ensure!(sample(&site.metrics(&pod)?, SERVED_EXPIRY)? > expiry);
        Ok(())
    })?;

    let (old, old_authority) = (leaves()?, site.secret_text(SERVER_SECRET, "ca.crt")?);
    values["cluster"]["certificates"] = json!({ "overlap": "15s", "rotation": "once" });
    site.chart("upgrade", &values)?;
    site.await_reason("CertificatesReady", "Rotating")?;
    await_new(old)?;
    site.await_reason("CertificatesReady", "Ready")?;
    eventually("only the new CA is trusted", || {
        let webhook = site.get("validatingwebhookconfiguration", "hsm-secrets")?;
        let bundle = STANDARD.decode(text(&webhook["webhooks"][0]["clientConfig"]["caBundle"]))?;
        let bundle = String::from_utf8(bundle)?;
        ensure!(bundle.matches("BEGIN").count() == 1 && bundle.trim() != old_authority.trim());
        for leaf in LEAVES {
            ensure!(site.secret_text(leaf, "ca.crt")? == bundle, "{leaf} has another bundle");
        }
        for pod in site.await_pods(AGENTS, 3)? {
            let find = "cat $(tr '\\0' '\\n' </proc/1/cmdline | grep -o '/.*ca.crt')";
            ensure!(
                site.here(&["exec", name(&pod), "--", "sh", "-c", find])? == bundle,
                "{} is behind",
                name(&pod)
            );
        }
        Ok(())
    })
}

/// A CA that is not this operator's. It stands in for cert-manager, and for the Go operator.
pub(super) struct Issuer(CertifiedIssuer<'static, KeyPair>);

impl Issuer {
    pub(super) fn new() -> Result<Self> {
        let mut parameters = CertificateParams::default();
        parameters.distinguished_name.push(DnType::CommonName, "another issuer");
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Ok(Self(CertifiedIssuer::self_signed(parameters, KeyPair::generate()?)?))
    }

    /// Writes its own certificate and key to a Secret.
    pub(super) fn store(&self, site: &Site, secret: &str) -> Result<()> {
        self.write(site, secret, &self.0.pem(), self.0.key())
    }

    /// Writes one of [`LEAVES`], which ends when this year begins.
    pub(super) fn issue(&self, site: &Site, secret: &str, year: i32) -> Result<()> {
        let services = ["api", "webhook"].map(|it| format!("{RELEASE}-{it}.{NAMESPACE}.svc"));
        let (names, usage) = match secret {
            "hsm-agent-server-tls" => (vec!["hsm-agent"], ExtendedKeyUsagePurpose::ServerAuth),
            "hsm-node-server-tls" => (vec!["hsm-node"], ExtendedKeyUsagePurpose::ServerAuth),
            "hsm-manager-client-tls" => (vec!["hsm-manager"], ExtendedKeyUsagePurpose::ClientAuth),
            _ => (
                vec!["hsm-manager-server", &services[0], &services[1]],
                ExtendedKeyUsagePurpose::ServerAuth,
            ),
        };
        let mut parameters =
            CertificateParams::new(Vec::from_iter(names.into_iter().map(String::from)))?;
        parameters.extended_key_usages = vec![usage];
        parameters.not_after = date_time_ymd(year, 1, 1);
        let key = KeyPair::generate()?;
        self.write(site, secret, &parameters.signed_by(&key, &self.0)?.pem(), &key)
    }

    fn write(&self, site: &Site, secret: &str, certificate: &str, key: &KeyPair) -> Result<()> {
        site.apply(&json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": "kubernetes.io/tls",
            "metadata": { "name": secret, "namespace": NAMESPACE },
            "stringData": { "tls.crt": certificate, "tls.key": key.serialize_pem(), "ca.crt": self.0.pem() },
        }))
    }
}

/// The server's Secret is renewed three times, and the second time its key is wrong.
pub(super) fn external_renewals(site: &Site, issuer: &Issuer) -> Result<()> {
    let pods = site.await_pods(OPERATORS, 2)?;
    let await_sample = |series: &str, value: f64| {
        pods.iter().try_for_each(|pod| {
            eventually(&format!("{series} is {value}"), || {
                ensure!(sample(&site.metrics(pod)?, series)? == value);
                bad_resource_is_denied(site)
            })
        })
    };
    let end = |year| date_time_ymd(year, 1, 1).unix_timestamp() as f64;
    issuer.issue(site, SERVER_SECRET, 2101)?;
    await_sample(SERVED_EXPIRY, end(2101))?;
    issuer.write(
        site,
        SERVER_SECRET,
        &site.secret_text(SERVER_SECRET, "tls.crt")?,
        &KeyPair::generate()?,
    )?;
    await_sample(r#"hsm_certificate_reload_failures_total{certificate="server"}"#, 1.0)?;
    await_sample(SERVED_EXPIRY, end(2101))?;
    issuer.issue(site, SERVER_SECRET, 2103)?;
    await_sample(SERVED_EXPIRY, end(2103))?;
    ensure_refused(site.get("secret", &ours("hsm-mtls-ca")), "NotFound")?;
    Ok(())
}
