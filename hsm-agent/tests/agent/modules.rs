//! The conformance suite, and the care of the PIN, on real modules.

use anyhow::Result;
use hsm_core::{HsmClient, KeyProtection, conformance};

use crate::rig::{PIN, Rig};

/// Runs the suite, kills the agent, and checks that the next one finds the same.
async fn conforms(
    rig: &Rig,
    flags: &[&str],
    profile: &str,
    protection: KeyProtection,
) -> Result<()> {
    let agent = rig.start(flags)?;
    conformance::run(&agent.device).await;
    let before = agent.device.inventory(None).await?;
    rig.kill(agent)?;

    let agent = rig.start(flags)?;
    let (after, info) = (agent.device.inventory(None).await?, agent.device.info().await?);
    assert_eq!(
        (after.state, after.entries, after.blindspots),
        (before.state, before.entries, before.blindspots)
    );
    assert_eq!((&*info.profile, info.key_protection, info.ghosts), (profile, protection, 0));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn softhsm_conforms() -> Result<()> {
    conforms(&Rig::softhsm(&["one"])?, &[], "softhsm", KeyProtection::Derived).await
}

#[tokio::test(flavor = "multi_thread")]
async fn softhsm_conforms_when_treated_as_a_card() -> Result<()> {
    conforms(&Rig::softhsm(&["one"])?, &["--profile=pico-hsm"], "pico-hsm", KeyProtection::Derived)
        .await
}

#[tokio::test(flavor = "multi_thread")]
async fn opencryptoki_conforms() -> Result<()> {
    let rig = Rig::opencryptoki()?;
    rig.initialize("one")?;
    conforms(&rig, &[], "generic", KeyProtection::Stored).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tpm_conforms() -> Result<()> {
    let (rig, _swtpm) = Rig::tpm()?;
    rig.initialize("one")?;
    conforms(&rig, &[], "tpm", KeyProtection::Stored).await
}

/// openCryptoki locks after three wrong PINs, as a card does.
#[tokio::test(flavor = "multi_thread")]
async fn ten_restarts_with_a_wrong_pin_lock_nothing() -> Result<()> {
    let rig = Rig::opencryptoki()?;
    rig.initialize("one")?;
    rig.write("pin", "000000")?;
    for _ in 0..10 {
        assert!(rig.refusal(&[])?.contains("wrong PIN"));
    }
    rig.write("pin", PIN)?;
    rig.kill(rig.start(&[])?)?;

    // The stick was in a drawer when the PIN changed.
    rig.write("previousPin", PIN)?;
    rig.write("pin", "246810")?;
    rig.kill(rig.start(&[])?)?;
    std::fs::remove_file(rig.file("previousPin"))?;
    rig.kill(rig.start(&[])?)?;

    for (pin, cause) in
        [("111111", "wrong PIN"), ("222222", "wrong PIN"), ("333333", "one PIN try left")]
    {
        rig.write("pin", pin)?;
        assert!(rig.refusal(&[])?.contains(cause));
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_among_namesakes_keeps_its_id_and_its_own_pin_when_the_slots_shift() -> Result<()> {
    let (rig, namesake) = (Rig::softhsm(&["stick"])?, Rig::softhsm(&[])?);
    let agent = rig.start(&[])?;
    conformance::run(&agent.device).await;
    let (serial, state) =
        (agent.device.info().await?.serial_number, agent.device.inventory(None).await?.state);
    rig.kill(agent)?;

    namesake.write("pin", "246810")?;
    namesake.initialize("stick")?;
    namesake.initialize("third")?;
    for token in std::fs::read_dir(namesake.file("tokens"))? {
        let token = token?;
        std::fs::rename(token.path(), rig.file("tokens").join(token.file_name()))?;
    }
    let said = rig.refusal(&["--token-label=stick"])?;
    assert!(said.contains(&serial) && said.matches("serial \\\"").count() == 2, "{said}");

    rig.write("pin", "246810")?;
    rig.write("pin.stick", PIN)?;
    let agent = rig.start(&["--token-serial", &serial])?;
    assert_eq!(agent.device.inventory(None).await?.state, state);
    Ok(())
}
