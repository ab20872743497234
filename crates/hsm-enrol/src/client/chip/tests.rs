//! What a chip sends, as JSON, to the authorizer that reads it.

use std::fs;

use anyhow::{Context, Result};
use async_trait::async_trait;
use hsm_testkit::Swtpm;
use serde_json::{Value, from_value, json};

use super::*;
use crate::{
    Applicant, Authorizer, Claim, KeyRule, Machine, Pcrs, Refusal, Registry, TpmAuthorizer,
};

struct Listed(KeyRule);

#[async_trait]
impl Registry for Listed {
    async fn machine(&self, _: &str) -> Result<Option<Machine>, Refusal> {
        let (key, measurements) = (Some(self.0.clone()), vec![Pcrs::from([(4, [0; 32])])]);
        Ok(Some(Machine { approved: true, key, measurements, ..Machine::default() }))
    }

    async fn apply(&self, _: &Applicant) -> Result<(), Refusal> {
        Ok(())
    }

    async fn note_measurements(&self, _: &str, _: &Pcrs) {}
}

/// Gives the evidence that was sent, if it is admitted.
async fn attest(chip: Chip, authorizer: &TpmAuthorizer) -> Result<Value> {
    let (claim, evidence) = (Claim::new("edge"), json!(chip.identity));
    let challenge = from_value(authorizer.challenge(&claim, &evidence).await?)?;
    authorizer.authorize(&claim, &json!(chip.answer(challenge).await?)).await?;
    Ok(evidence)
}

#[tokio::test]
async fn the_chain_travels_from_the_chip_or_a_file_and_only_if_there_is_one() -> Result<()> {
    let tpm = Swtpm::start()?;
    let [root, issuer] = <[_; 2]>::try_from(pem::parse_many(tpm.maker())?).ok().context("CAs")?;
    let trusting = |maker| {
        TpmAuthorizer::new(Arc::new(Listed(KeyRule::Certified { maker, serial: tpm.serial() })))
    };
    let (both, root) = (trusting(tpm.maker()), trusting(pem::encode(&root)));
    let address = tpm.address();
    let open = || Chip::open(&address, KeyKind::Rsa);

    // With no chain, the evidence is that of an agent that knows of none.
    let evidence = attest(open().await?, &both).await?;
    assert_eq!(evidence, json!(from_value::<TpmKeys>(evidence.clone())?));
    let denial = attest(open().await?, &root).await.unwrap_err().to_string();
    assert!(denial.contains("does not chain"), "{denial}");

    attest(open().await?.with_certificates(pem::encode(&issuer).as_bytes())?, &root).await?;

    fs::write(tpm.file("issuer"), issuer.contents())?;
    let size = format!("-s{}", issuer.contents().len());
    let attributes = "ppwrite|authread|no_da|platformcreate";
    tpm.tool(&["tpm2_nvdefine", "-Cp", &size, "-a", attributes, "0x1c00100"])?;
    tpm.tool(&["tpm2_nvwrite", "-Cp", "-iissuer", "0x1c00100"])?;
    let evidence = attest(open().await?, &root).await?;
    assert!(evidence["endorsementChain"].is_string());

    // An operator that knows of no chain reads the rest.
    assert!(from_value::<TpmKeys>(evidence)?.endorsement_certificate.is_some());
    Ok(())
}
