//! The programs in `examples/`, and what a program that embeds a crate gets with it.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use hsm_testkit::{ControlPlane, Process, eventually};

use crate::program;

fn example(name: &str) -> Command {
    Command::new(program("examples").join(name))
}

fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("{command:?}"))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

#[test]
fn the_store_is_embedded_and_a_custom_backend_conforms() -> Result<()> {
    assert!(output_of(&mut example("embed"))?.contains("on two devices reads version 2"));
    assert_eq!(
        output_of(&mut example("backend"))?,
        "it conforms\nopened again, it holds version 1\n"
    );
    Ok(())
}

#[test]
fn another_operator_delivers_a_secret_with_our_controller() -> Result<()> {
    let (cluster, directory) = (ControlPlane::start()?, crate::scratch()?);
    let mut command = Command::new(program("example-operator"));
    command.env_clear().env("KUBECONFIG", cluster.kubeconfig());
    let mut operator = Process::spawn(&mut command, &directory.path().join("log"))?;
    cluster.kubectl(&["create", "configmap", "shop"])?;
    cluster.kubectl(&["label", "configmap", "shop", "example.com/database=postgres"])?;
    let secret = eventually("the Secret is there", || {
        operator.check_running()?;
        let secret = cluster.get("secret", "shop")?;
        ensure!(secret.is_object());
        Ok(secret)
    })?;
    assert_eq!(secret["data"]["password"].as_str().map(str::len), Some(44));
    assert_eq!(cluster.get("hsmsecret", "shop")?["spec"]["path"], "databases/shop");
    Ok(())
}

#[test]
fn a_crate_brings_in_only_what_its_job_needs() -> Result<()> {
    for (package, unwanted) in [
        ("hsm-store", "kube axum tonic hyper rustls cryptoki"),
        ("hsm-mirror", "tokio futures"),
        ("hsm-pkcs11", "kube axum tonic"),
        ("hsm-api", "kube tonic serde-saphyr"),
        ("hsm-k8s", "axum tonic cryptoki"),
        ("hsm-node", "kube"),
        ("hsm-registry", "kube axum"),
        ("hsm-operator", "openssl-sys native-tls aws-lc-rs"),
    ] {
        let mut tree = e2e::cargo();
        tree.args([
            "tree",
            "--frozen",
            "--no-default-features",
            "--edges=normal",
            "--prefix=none",
            "-p",
            package,
        ]);
        let tree = output_of(&mut tree)?;
        let names = Vec::from_iter(tree.lines().filter_map(|line| line.split(' ').next()));
        assert!(names.contains(&"hsm-core"), "{tree}");
        unwanted
            .split(' ')
            .for_each(|name| assert!(!names.contains(&name), "{package} has {name}"));
    }
    Ok(())
}
