//! The example, against a real kube-apiserver.

use std::process::Command;

use anyhow::{Result, ensure};
use hsm_testkit::{ControlPlane, Process, eventually, scratch};

#[test]
fn it_delivers_a_secret_with_our_controller() -> Result<()> {
    let (cluster, directory) = (ControlPlane::start()?, scratch("hsm-test-")?);
    let mut command = Command::new(env!("CARGO_BIN_EXE_example-operator"));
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
