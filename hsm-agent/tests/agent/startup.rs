//! Starting and stopping, and each reason not to start.

use std::process::Command;

use anyhow::Result;
use hsm_core::{DeviceError, DeviceState, HsmClient};
use hsm_remote::RemoteClient;
use hsm_testkit::{ensure_refused, eventually};
use hsm_trust::Role;

use crate::rig::{AGENT, PIN, Rig};

#[test]
fn it_names_itself() -> Result<()> {
    let version = Command::new(AGENT).arg("--version").output()?.stdout;
    assert_eq!(
        String::from_utf8(version)?.trim(),
        concat!("hsm-agent ", env!("CARGO_PKG_VERSION"))
    );
    assert!(
        String::from_utf8(Command::new(AGENT).arg("--help").output()?.stdout)?
            .contains("--pin-file")
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn it_serves_one_token_and_stops_cleanly() -> Result<()> {
    let rig = Rig::softhsm(&["one", "two"])?;
    let mut agent = rig.start(&["--token-label=two"])?;
    assert_eq!(agent.probes.get("/healthz")?.status, 200);
    assert_eq!(agent.device.info().await?.label, "two");
    assert_eq!(agent.device.inventory(None).await?.state, DeviceState::Blank);
    assert!(rig.refusal(&["--token-label=two"])?.contains("in use by another process"));
    assert!(agent.process.terminate()?.success(), "{}", agent.process.log());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn each_reason_not_to_start_is_named() -> Result<()> {
    let mut rig = Rig::softhsm(&["one", "two"])?;
    let said = rig.refusal(&["--token-label=three"])?;
    assert!(
        said.contains("no token matches") && said.contains("one") && said.contains("two"),
        "{said}"
    );
    assert!(rig.refusal(&[])?.contains("several tokens match"));

    for (pin, cause) in
        [("135790", "wrong PIN"), ("123", "4 to 255 bytes"), ("", "is empty"), ("739104 ", "blank")]
    {
        rig.write("pin", pin)?;
        let said = rig.refusal(&["--token-label=one"])?;
        assert!(said.contains(cause) && !said.contains("135790"), "{said}");
    }
    rig.write("pin", PIN)?;
    rig.start(&["--token-label=one"])?;

    assert!(rig.initialize("one").is_err_and(|error| error.to_string().contains("exists already")));

    let key = std::fs::read_to_string(rig.file("tls.key"))?;
    rig.write("tls.key", "not a key")?;
    assert!(rig.refusal(&[])?.contains("tls.key"));
    rig.write("tls.key", &key)?;

    for module in ["missing.so", "pin"] {
        rig.module = rig.file(module);
        let said = rig.refusal(&[])?;
        assert!(said.contains("can't be loaded") && said.contains(module), "{said}");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_operator_can_tell_a_wrong_pin_from_a_missing_token() -> Result<()> {
    let rig = Rig::softhsm(&["one"])?;
    std::fs::write(rig.file("pin"), "135790")?;
    let mut agent = rig.launch(&["--wait-for-token"])?;
    agent.await_readiness(503, "wrong PIN")?;
    assert!(matches!(agent.device.inventory(None).await, Err(DeviceError::LoginRefused(_))));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn told_to_wait_it_is_live_but_not_ready_until_the_token_opens() -> Result<()> {
    let rig = Rig::softhsm(&[])?;
    let mut agent = rig.launch(&["--wait-for-token"])?;
    agent.await_readiness(503, "no token matches")?;
    assert_eq!(agent.probes.get("/healthz")?.status, 200);
    let answer = agent.device.inventory(None).await;
    assert!(matches!(answer, Err(DeviceError::Unavailable(cause)) if cause.contains("no token")));
    rig.initialize("late")?;
    agent.await_readiness(200, "ok")
}

#[tokio::test(flavor = "multi_thread")]
async fn opensc_is_loaded_with_its_file_cache_off() -> Result<()> {
    // SoftHSM under OpenSC's name: the real one would ask this machine's card readers.
    let mut rig = Rig::softhsm(&["one"])?;
    std::os::unix::fs::symlink(&rig.module, rig.file("opensc-pkcs11.so"))?;
    rig.module = rig.file("opensc-pkcs11.so");
    let agent = rig.start(&[])?;
    let environment = std::fs::read_to_string(format!("/proc/{}/environ", agent.process.id()))?;
    assert!(environment.split('\0').any(|entry| entry == "OPENSC_CONF=state/opensc.conf"));

    let configuration = std::fs::read_to_string(rig.file("state/opensc.conf"))?;
    assert!(
        configuration.contains("framework pkcs15")
            && configuration.contains("use_file_caching = no;")
    );
    Ok(())
}

#[test]
fn new_certificates_are_used_without_a_restart() -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let _entered = runtime.enter();
    let mut rig = Rig::softhsm(&["one"])?;
    let agent = rig.start(&[])?;
    let former = rig.operator.client_config()?;
    rig.rotate()?;
    let ask = |tls| {
        let client = RemoteClient::new(&agent.address, Role::Agent.server_name(), tls)?;
        anyhow::Ok(runtime.block_on(client.info())?)
    };
    eventually("the new authority is accepted", || ask(rig.operator.client_config()?))?;
    ensure_refused(ask(former), "certificate")
}
