//! One-time codes, for machines with no TPM.

use anyhow::{Context, Result, ensure};
use hsm_resources::{HSMMachine, HSMMachineSpec, OneTimeCode};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Api, ResourceExt};
use ring::digest::{SHA256, digest};
use serde_json::json;
use zeroize::Zeroizing;

use super::{get_or_create, patch};
use crate::output::{emit, note};

pub(super) async fn run(
    machines: &Api<HSMMachine>,
    name: &str,
    valid: SignedDuration,
) -> Result<()> {
    let expires = Timestamp::now().checked_add(valid).ok().filter(|_| valid.as_secs() > 0);
    let expires = expires.context("--valid must be a time to come, such as 30m or 24h")?;
    let expires = Timestamp::from_second(expires.as_second())?;
    let code = new_code();
    let mut spec = HSMMachineSpec::default();
    spec.approved = true;
    spec.code =
        Some(OneTimeCode::new(hex::encode(digest(&SHA256, code.as_bytes())), Time(expires)));
    let machine = get_or_create(machines, &HSMMachine::new(name, spec.clone())).await?;
    if machine.spec.code != spec.code {
        check_fits(name, &machine.spec)?;
        let metadata = json!({ "resourceVersion": machine.resource_version() });
        patch(machines, name, json!({ "metadata": metadata, "spec": spec })).await?;
    }
    emit(code.as_bytes())?;
    emit(b"\n")?;
    note(&format!("this code lets {name} join once, until {expires}. It can't be shown again"));
    Ok(())
}

/// 26 characters of 5 bits each, with no two that look alike.
fn new_code() -> Zeroizing<String> {
    let letter =
        |byte: &u8| char::from(b"0123456789abcdefghjkmnpqrstvwxyz"[usize::from(byte % 32)]);
    Zeroizing::new(Zeroizing::new(hsm_core::random_bytes::<26>()).iter().map(letter).collect())
}

/// A code approves the record, and that must not approve whichever TPM has applied for the name.
fn check_fits(name: &str, spec: &HSMMachineSpec) -> Result<()> {
    ensure!(
        !spec.revoked,
        "{name} is revoked; to take that back, run `kubectl hsm machine approve {name} --unrevoke`"
    );
    ensure!(
        spec.endorsement_key.is_none(),
        "{name} is on record with a TPM; to use a code instead, first run `kubectl delete hsmmachine {name}`"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_is_new_each_time_and_approves_no_tpm_and_no_revoked_machine() {
        assert!(new_code().len() == 26 && new_code() != new_code());
        for (spec, cause) in [
            (json!({ "endorsementKey": { "fingerprint": "sha256:ab" } }), "with a TPM"),
            (json!({ "revoked": true }), "is revoked"),
        ] {
            let refusal = check_fits("edge", &serde_json::from_value(spec).unwrap()).unwrap_err();
            assert!(refusal.to_string().contains(cause), "{refusal}");
        }
    }
}
