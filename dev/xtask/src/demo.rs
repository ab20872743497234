//! `cargo xtask demo`.

use std::{os::unix::process::CommandExt, path::Path};

use anyhow::Result;
use hsm_testkit::{ControlPlane, Dev, scratch, tools};
use serde_json::json;
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};

const PATH: &str = "database";

pub(crate) fn run(once: bool) -> Result<()> {
    tools::install(&[tools::SOFTHSM])?;
    tools::install_from_conda(&["etcd", "kube-apiserver", "kubectl"])?;
    let operator = e2e::build(&["hsm-agent", "hsm-operator"])?.join("hsm-operator");
    // From here on a signal must not end us before we have ended what we started.
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;

    println!("1. Starting etcd and kube-apiserver on loopback");
    let cluster = ControlPlane::start()?;
    println!("2. Starting three SoftHSM tokens, their agents and the operator");
    let directory = scratch("hsm-demo-")?;
    let mut command = Dev::command(operator, directory.path());
    command.arg("--kubeconfig").arg(cluster.kubeconfig()).process_group(0);
    let mut dev = Dev::start(&mut command, directory.path())?;

    println!("3. Storing the secret `{PATH}`, and creating an HSMSecret of that name");
    cluster.apply_hsm_secret(PATH, json!({ "secretName": PATH, "syncInterval": 3600 }))?;
    store_and_show(&dev, &cluster, "first-demo-password")?;
    println!("4. Killing the agent of {}, and changing the secret", dev.manifest.devices[0].name);
    dev.kill_agent(0)?;
    store_and_show(&dev, &cluster, "second-demo-password")?;
    println!("5. Bringing the agent back");
    dev.revive_agent(0, &[])?;
    dev.await_caught_up()?;
    println!("   It has caught up.");

    if !once {
        suggest(&dev, &cluster, directory.path())?;
        signals.forever().next();
    }
    dev.stop()
}

fn store_and_show(dev: &Dev, cluster: &ControlPlane, password: &str) -> Result<()> {
    let data = json!({ "username": "app", "password": password });
    dev.api.put(PATH, data.clone())?;
    cluster.await_secret(PATH, &data)?;
    let template = "-o=go-template={{range $key, $value := .data}}   {{$key}} = {{base64decode $value}}\n{{end}}";
    print!(
        "   The Kubernetes Secret `{PATH}` now holds:\n{}",
        cluster.kubectl(&["get", "secret", PATH, template])?
    );
    Ok(())
}

fn suggest(dev: &Dev, cluster: &ControlPlane, directory: &Path) -> Result<()> {
    let (url, kubeconfig, kubectl) =
        (&dev.manifest.url, cluster.kubeconfig(), tools::conda_program("kubectl")?);
    let (token, pid) = (directory.join("api-token"), dev.manifest.devices[1].pid);
    println!(
        r#"
Everything is still running. In another terminal, try:

  export KUBECONFIG={kubeconfig:?}
  api() {{ curl -s -H "Authorization: Bearer $(cat {token:?})" "{url}/api/v1/hsm/$@"; echo; }}

  {kubectl:?} get hsmsecrets,secrets
  api secrets/{PATH} -d '{{"data":{{"password":"yours"}}}}'
  {kubectl:?} get secret {PATH} -o yaml
  kill {pid}; api devices

Ctrl-C stops it all, and removes the tokens and the cluster."#
    );
    Ok(())
}
