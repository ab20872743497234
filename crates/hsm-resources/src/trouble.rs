//! What is wrong with a resource. `doctor` names these, and the metrics count them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use crate::{HSMCluster, HSMPullBinding, HSMPushSecret, HSMSecret, HSMSharedSecret};

/// A resource whose status can say that it fails.
pub trait Troubled {
    /// Each cause, with its way out. There is none before the first status.
    fn troubles(&self) -> Vec<&str>;
}

fn unmet<'a>(conditions: &'a [Condition], types: &[&str]) -> Vec<&'a str> {
    let of_type = |type_: &&str| conditions.iter().find(|it| it.type_ == *type_);
    types
        .iter()
        .filter_map(of_type)
        .filter(|it| it.status != "True")
        .map(|it| &*it.message)
        .collect()
}

macro_rules! troubled {
    ($($kind:ty),+ => $types:expr) => {$(
        impl Troubled for $kind {
            fn troubles(&self) -> Vec<&str> {
                self.status.as_ref().map(|it| unmet(&it.conditions, &$types)).unwrap_or_default()
            }
        }
    )+};
}

troubled!(HSMSecret, HSMPushSecret, HSMSharedSecret, HSMPullBinding => ["Ready"]);
// Causes come before what follows from them. The quorum is the set's, and is told apart.
troubled!(HSMCluster => ["Authorization", "Devices", "CertificatesReady", "Installed"]);
