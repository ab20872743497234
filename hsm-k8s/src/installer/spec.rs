//! Whether an `HSMCluster` can be installed at all.

use hsm_core::is_dns_name;
use hsm_resources::rules::{Invalid, duration};
use hsm_trust::rotation::Policy;

use crate::{Certificates, HSMClusterSpec};

pub(super) fn check_cluster(spec: &HSMClusterSpec) -> Result<(), Invalid> {
    duration("discovery.rescanInterval", &spec.discovery.rescan_interval)?;
    let names = spec.certificates.secret_names();
    for (at, name) in names.iter().enumerate() {
        Invalid::unless(
            is_dns_name(name) && !names[..at].contains(name),
            "the five Secrets under certificates need valid names that differ",
        )?;
    }
    rotation_policy(&spec.certificates).map(drop)
}

pub(super) fn rotation_policy(certificates: &Certificates) -> Result<Policy, Invalid> {
    let mut policy = Policy::default();
    policy.leaf_validity = duration("certificates.leafValidity", &certificates.leaf_validity)?;
    policy.renew_before = duration("certificates.renewBefore", &certificates.renew_before)?;
    policy.authority_validity = duration("certificates.caValidity", &certificates.ca_validity)?;
    policy.overlap = duration("certificates.overlap", &certificates.overlap)?;
    policy.rotation.clone_from(&certificates.rotation);
    if policy.renew_before >= policy.leaf_validity || policy.renew_before.is_zero() {
        return Err("certificates.renewBefore must be above 0, and below leafValidity".into());
    }
    if policy.authority_validity <= policy.leaf_validity + 2 * policy.overlap {
        return Err("certificates.caValidity must be above leafValidity and two overlaps".into());
    }
    Ok(policy)
}
