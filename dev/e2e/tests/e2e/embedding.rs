//! The programs in `examples/`, and what a program that embeds a crate gets with it.

use std::{fs, process::Command};

use anyhow::{Context, Result, ensure};
use hsm_testkit::{Process, eventually, tools};
use serde_json::json;

use crate::{program, scene::Scene};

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
fn another_operator_runs_beside_the_real_one_and_neither_disturbs_the_other() -> Result<()> {
    let (scene, directory) = (Scene::new()?, crate::scratch()?);
    let definitions = || scene.run("get crd -o=jsonpath={.items[*].metadata.resourceVersion}");
    scene.run("wait --for=condition=established crd --all")?;
    let before = definitions()?;

    let configuration = directory.path().join("softhsm2.conf");
    fs::write(&configuration, format!("directories.tokendir = {}\n", directory.path().display()))?;
    let mut initialise = Command::new("softhsm2-util");
    initialise.args("--init-token --free --label own --pin 123456 --so-pin 12345678".split(' '));
    output_of(initialise.env("SOFTHSM2_CONF", &configuration))?;
    let mut command = Command::new(program("example-operator"));
    command.env_clear().env("KUBECONFIG", scene.cluster.kubeconfig());
    command
        .env("HSM_API_URL", &scene.dev.manifest.url)
        .env("HSM_API_TOKEN", &scene.dev.manifest.token);
    command.env("PKCS11_MODULE", tools::SOFTHSM.locate()?).env("PKCS11_PIN", "123456");
    command.env("SOFTHSM2_CONF", &configuration);
    let mut operator = Process::spawn(&mut command, &directory.path().join("log"))?;

    // The real operator has another secret at the local one's path, and must not deliver that.
    scene.dev.api.put("databases/default/local", json!({ "password": "of the real operator" }))?;
    let mut delivered = |place: &str| {
        scene.run(&format!("create configmap {place}"))?;
        scene.run(&format!("label configmap {place} example.com/database={place}"))?;
        eventually("the Secret is there", || {
            operator.check_running()?;
            scene.cluster.get("secret", place)
        })
    };
    let local = delivered("local")?;
    assert_eq!(local["data"]["password"].as_str().map(str::len), Some(44));
    delivered("shared")?;
    scene.cluster.await_secret("shared", &scene.dev.api.read("databases/default/shared")?)?;

    // A changed label must not replace a password.
    scene.run("label configmap local --overwrite example.com/database=shared")?;

    // By the time that a later change has arrived, a fight would have shown.
    for path in ["databases/default/local", "databases/default/shared"] {
        scene.dev.api.put(path, json!({ "password": "changed" }))?;
    }
    scene.cluster.await_secret("shared", &json!({ "password": "changed" }))?;
    assert_eq!(scene.cluster.get("secret", "local")?, local);
    assert_eq!(
        scene
            .run("get events --field-selector=type=Warning,involvedObject.kind!=Service -o=name")?,
        ""
    );
    assert_eq!(definitions()?, before);
    Ok(())
}

#[test]
fn a_crate_brings_in_only_what_its_job_needs() -> Result<()> {
    for (package, unwanted) in [
        ("hsm-store", "kube axum tonic hyper rustls cryptoki"),
        ("hsm-mirror", "tokio futures"),
        ("hsm-pkcs11", "kube axum tonic"),
        ("hsm-api", "kube tonic serde-saphyr"),
        ("hsm-client", "kube axum tonic cryptoki hsm-store"),
        ("hsm-resources", "kube-client kube-runtime axum tonic cryptoki hsm-store"),
        ("kubectl-hsm", "hsm-k8s hsm-api kube-runtime tonic"),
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
