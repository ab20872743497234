//! Our kinds of resource. Their doc comments are what `kubectl explain` shows.

mod cluster;
mod device;
mod generated;
mod machine;
mod policy;
mod pool;
mod pull;
mod push;
mod registry;
mod secret;
mod selector;
mod shared;

pub use cluster::{
    CertificateSource, Certificates, CsiSettings, DiscoverySettings, HSMCluster, HSMClusterSpec,
    HSMClusterStatus, HostPaths, PodSettings, WebhookSettings,
};
pub use device::{
    DevicePath, Discovery, HSMDevice, HSMDeviceSpec, Mirroring, PinSecret, Pkcs11, Token,
    TokenKind, UsbMatch,
};
pub use generated::*;
pub use machine::*;
pub use policy::{HSMAccessPolicy, HSMAccessPolicySpec, PolicyVerb, Subject, SubjectKind};
pub use pool::{HSMPool, HSMPoolSpec, HSMPoolStatus, PoolDevice, ReportingPod};
pub use pull::*;
pub use push::*;
pub use registry::*;
pub use secret::*;
pub use selector::*;
pub use shared::*;

/// As Go writes one: `90s`, `1h30m`.
const DURATION_PATTERN: &str = r"^(0|([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+)$";

/// The duration in a field, or what is wrong with it.
pub(crate) fn duration(field: &str, text: &str) -> Result<std::time::Duration, String> {
    const CENTURY: std::time::Duration = std::time::Duration::from_hours(24 * 36_525);
    let parsed = text.parse::<jiff::SignedDuration>().ok().or((text == "0").then(Default::default));
    parsed.and_then(|it| it.try_into().ok()).filter(|it| *it <= CENTURY).ok_or_else(|| {
        format!("{field} is no duration of up to 100 years; write it like 90s, 5m or 1h30m")
    })
}
