//! The conformance suite on real modules.

use anyhow::Result;
use hsm_core::{HsmClient, KeyProtection, conformance};

use crate::rig::Rig;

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
    drop(agent);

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
