//! Initialising a blank token, on real modules.

use std::fs;

use anyhow::{Result, ensure};
use hsm_core::{DeviceError, HsmClient, conformance};
use hsm_testkit::tools;

use crate::rig::{PIN, Rig};

const PROVISION: [&str; 1] = ["--provision=fresh"];
const SO_PIN: &str = "0123456789abcdef";

fn tokens(rig: &Rig) -> Result<usize> {
    Ok(fs::read_dir(rig.file("tokens"))?.count())
}

/// Leaves the token as a kill after the first of the two calls does.
fn half_make(rig: &Rig) -> Result<()> {
    let mut tool = rig.command(tools::PKCS11_TOOL.locate()?);
    tool.args(["--init-token", "--slot-index=0", "--label=fresh", "--so-pin", SO_PIN, "--module"]);
    let output = tool.arg(&rig.module).output()?;
    ensure!(output.status.success(), "{output:?}");
    fs::create_dir_all(rig.file("state"))?;
    rig.write("state/provisioning", SO_PIN)
}

/// The token is made, the SO PIN is gone, and a restart finds the same token.
async fn provisions_once(rig: &Rig, flags: &[&str]) -> Result<()> {
    let agent = rig.start(flags)?;
    assert_eq!(agent.device.info().await?.label, "fresh");
    assert!(!rig.file("state/provisioning").exists());
    conformance::run(&agent.device).await;
    let state = agent.device.inventory(None).await?.state;
    rig.kill(agent)?;
    assert_eq!(rig.start(flags)?.device.inventory(None).await?.state, state);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn softhsm_gets_its_directory_and_one_token() -> Result<()> {
    let rig = Rig::softhsm(&[])?;
    fs::remove_dir(rig.file("tokens"))?;
    provisions_once(&rig, &["--provision=fresh", "--token-dir=tokens"]).await?;
    assert_eq!(tokens(&rig)?, 1);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tpm_gets_one_token() -> Result<()> {
    let (rig, _swtpm) = Rig::tpm()?;
    provisions_once(&rig, &PROVISION).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_half_made_token_is_finished() -> Result<()> {
    let rig = Rig::softhsm(&[])?;
    half_make(&rig)?;
    provisions_once(&rig, &PROVISION).await?;
    assert_eq!(tokens(&rig)?, 1);

    let (rig, _swtpm) = Rig::tpm()?;
    half_make(&rig)?;
    provisions_once(&rig, &PROVISION).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_with_a_pin_is_never_touched_and_gets_no_twin() -> Result<()> {
    let rig = Rig::softhsm(&["old"])?;
    rig.write("pin", "000000")?;
    assert!(rig.refusal(&PROVISION)?.contains("wrong PIN"));
    rig.write("pin", PIN)?;
    assert!(rig.refusal(&["--provision=old", "--slot-id=1"])?.contains("no token matches"));
    assert!(rig.refusal(&["--provision=fresh", "--token-label=other"])?.contains("one label"));
    assert_eq!(rig.start(&PROVISION)?.device.info().await?.label, "old");
    assert_eq!(tokens(&rig)?, 1);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn of_two_blank_tokens_neither_is_taken() -> Result<()> {
    let rig = Rig::softhsm(&[])?;
    half_make(&rig)?;
    fs::remove_file(rig.file("state/provisioning"))?;
    assert!(rig.refusal(&PROVISION)?.contains("several tokens"));
    assert_eq!(tokens(&rig)?, 1);
    Ok(())
}

/// openCryptoki's blank token has an SO PIN, which locks after three wrong ones.
#[tokio::test(flavor = "multi_thread")]
async fn an_so_pin_of_someone_elses_costs_one_try() -> Result<()> {
    let rig = Rig::opencryptoki()?;
    for _ in 0..5 {
        let said = rig.refusal(&PROVISION)?;
        assert!(said.contains("has an SO PIN already"), "{said}");
    }
    rig.initialize("by hand")?;
    rig.start(&PROVISION).map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn it_waits_for_the_pin_file_and_says_so() -> Result<()> {
    let rig = Rig::softhsm(&[])?;
    fs::remove_file(rig.file("pin"))?;
    let mut agent = rig.launch(&["--provision=fresh", "--wait-for-token"])?;
    agent.await_readiness(503, "can't be read")?;
    let answer = agent.device.info().await;
    assert!(matches!(answer, Err(DeviceError::Unavailable(cause)) if cause.contains("\"pin\"")));
    rig.write("pin", "123")?;
    agent.await_readiness(503, "4 to 255 bytes")?;
    assert_eq!(tokens(&rig)?, 0);
    rig.write("pin", PIN)?;
    agent.await_readiness(200, "ok")
}
