//! `discover` as a real process, on a made-up tree.

use std::fs;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use hsm_testkit::{Http, Process, eventually, free_port};
use hsm_trust::Role;

use crate::rig::{AGENT, Rig};

#[tokio::test(flavor = "multi_thread")]
async fn it_is_ready_once_it_can_scan_and_leaves_no_socket() -> Result<()> {
    let rig = Rig::new("none".into())?;
    rig.certify(Role::Node)?;
    let [address, health] = [free_port()?, free_port()?].map(|port| format!("127.0.0.1:{port}"));
    let mut command = rig.command(AGENT);
    command.args(["discover", "--name=pico", "--usb=20A0:4230", "--rescan-seconds=1"]);
    command.args(["--sys-root=sys", "--dev-root=dev", "--plugin-dir=plugins"]);
    command.args(["--tls-cert-file=tls.crt", "--tls-key-file=tls.key"]);
    command.args(["--tls-client-ca-file=ca.crt", "--listen", &address, "--health-listen", &health]);
    let mut process = Process::spawn(&mut command, &rig.file("discover.log"))?;
    let probes = Http::new(format!("http://{health}"));
    let mut await_readiness = |status, text: &str| {
        eventually(text, || {
            process.check_running()?;
            let answer = probes.get("/readyz")?;
            ensure!(answer.status == status && answer.body.to_string().contains(text));
            Ok(())
        })
    };
    await_readiness(503, "check what is mounted")?;
    assert_eq!(probes.get("/healthz")?.status, 200);

    for directory in ["plugins", "dev/bus/usb/001", "draft/bus/usb/devices/1-2"] {
        fs::create_dir_all(rig.file(directory))?;
    }
    rig.write("dev/bus/usb/001/007", "")?;
    for (name, text) in
        [("idVendor", "20a0"), ("idProduct", "4230"), ("busnum", "1"), ("devnum", "7")]
    {
        rig.write(&format!("draft/bus/usb/devices/1-2/{name}"), text)?;
    }
    fs::rename(rig.file("draft"), rig.file("sys"))?;
    await_readiness(200, "ok")?;

    let (name, tls) = (Role::Node.server_name(), rig.operator.client_config()?);
    let sticks = hsm_node::watch_sticks(address.parse()?, name, tls).next().await;
    assert_eq!(sticks.context("no report")??[0].device_path, "/dev/bus/usb/001/007");
    let sockets = || anyhow::Ok(fs::read_dir(rig.file("plugins"))?.count());
    eventually("the plugin listens", || (sockets()? == 1).then_some(()).context("no socket"))?;
    assert!(process.terminate()?.success(), "{}", process.log());
    assert_eq!(sockets()?, 0);
    Ok(())
}
