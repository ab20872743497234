//! The `HSMMachine` and `HSMMeasurement` resources.

use std::collections::BTreeMap;

use hsm_core::overview::Stage;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the machine of this Node's name must prove, and what it then gets.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "hsm.j5t.io",
    version = "v1alpha1",
    kind = "HSMMachine",
    plural = "hsmmachines",
    doc = "A machine that may join the cluster under this name, once it has proven what it is.",
    status = "HSMMachineStatus",
    printcolumn = r#"{"name":"Approved","type":"boolean","jsonPath":".spec.approved"}"#,
    printcolumn = r#"{"name":"Revoked","type":"boolean","jsonPath":".spec.revoked"}"#,
    printcolumn = r#"{"name":"Enrolled","type":"date","jsonPath":".status.enrolledTime"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct HSMMachineSpec {
    /// Until this is set, the machine is pending, and gets nothing.
    pub approved: bool,
    /// It gets nothing any more, and its record keeps it from applying again.
    pub revoked: bool,
    /// Its TPM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endorsement_key: Option<EndorsementKey>,
    /// The names of HSMMeasurements. It must show one of them whole.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub measurements: Vec<String>,
    /// The secrets that it may fetch with its TPM, as patterns like those of an HSMAccessPolicy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(pattern(super::policy::PATH_PATTERN)))]
    pub paths: Vec<String>,
    /// For a machine with no TPM: lets it join once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<OneTimeCode>,
    /// Any new text here lets it enrol once more, although its Node exists.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reenrolment: String,
}

/// A TPM: by its key's fingerprint, or by its maker and its certificate's serial number.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.fingerprint) != has(self.maker) && has(self.maker) == has(self.serialNumber)",
    "message": "give either fingerprint, or maker and serialNumber",
}]))]
pub struct EndorsementKey {
    /// sha256: and the hash of its SubjectPublicKeyInfo, in hex.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^sha256:[0-9a-fA-F]{64}$"))]
    pub fingerprint: Option<String>,
    /// A key of the ConfigMap hsm-tpm-makers, in the operator's namespace, which holds the maker's CAs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maker: Option<String>,
    /// In hex.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^[0-9a-fA-F:]+$"))]
    pub serial_number: Option<String>,
}

/// A code of at least 20 random characters.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct OneTimeCode {
    /// Its hash, in hex.
    #[schemars(pattern("^[0-9a-f]{64}$"))]
    pub sha256: String,
    /// When it ends.
    pub expires: Time,
}

/// What the machine has done.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HSMMachineStatus {
    /// When it last got a token to join with.
    pub enrolled_time: Option<Time>,
    /// What its TPM last showed that was not approved.
    pub shown_pcrs: Option<BTreeMap<String, String>>,
    /// Where it applied from.
    pub address: Option<String>,
    /// The hash of the code that it has used.
    pub used_code: Option<String>,
    /// The last reenrolment for which it got a certificate.
    pub used_reenrolment: Option<String>,
}

/// One way in which machines may have booted.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, CustomResource, Deserialize, Serialize, JsonSchema,
)]
#[kube(
    group = "hsm.j5t.io",
    version = "v1alpha1",
    kind = "HSMMeasurement",
    plural = "hsmmeasurements",
    derive = "PartialEq",
    doc = "A whole set of PCR values, which HSMMachines can share. Deleting it withdraws it from all."
)]
#[non_exhaustive]
pub struct HSMMeasurementSpec {
    /// Values of the SHA-256 bank in hex, by their index from 0 to 15. All must match.
    #[schemars(extend(
        "minProperties" = 1,
        "maxProperties" = 16,
        "additionalProperties" = { "type": "string", "pattern": "^(0x)?[0-9a-fA-F]{64}$" },
        "x-kubernetes-validations" = [{ "rule": "self.all(k, k.matches('^([0-9]|1[0-5])$'))", "message": "a PCR's index is from 0 to 15" }],
    ))]
    pub pcrs: BTreeMap<String, String>,
}

impl HSMMachine {
    /// How far it has come. One that is being deleted counts as revoked.
    pub fn stage(&self) -> Stage {
        let has_enrolled = self.status.as_ref().is_some_and(|it| it.enrolled_time.is_some());
        if self.spec.revoked || self.metadata.deletion_timestamp.is_some() {
            Stage::Revoked
        } else if !self.spec.approved {
            Stage::Pending
        } else if has_enrolled {
            Stage::Enrolled
        } else {
            Stage::Approved
        }
    }

    /// Whether it may enrol, and fetch its secrets.
    pub fn is_admitted(&self) -> bool {
        matches!(self.stage(), Stage::Approved | Stage::Enrolled)
    }

    /// Its key's fingerprint, or its maker and serial number; `None` if it has no TPM.
    pub fn identity(&self) -> Option<String> {
        let key = self.spec.endorsement_key.clone()?;
        let certified = key.maker.zip(key.serial_number);
        key.fingerprint.or(certified.map(|(maker, serial)| format!("{maker} {serial}")))
    }
}

impl OneTimeCode {
    /// A code with this hash in hex, that ends then.
    pub fn new(sha256: String, expires: Time) -> Self {
        Self { sha256, expires }
    }
}
