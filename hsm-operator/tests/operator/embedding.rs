//! The programs in `examples/`, and what a program that embeds a crate gets with it.

use std::{path::Path, process::Command};

use anyhow::{Context, Result, ensure};

use crate::OPERATOR;

fn example(name: &str) -> Command {
    Command::new(Path::new(OPERATOR).with_file_name("examples").join(name))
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
        let mut tree = Command::new(env!("CARGO"));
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
