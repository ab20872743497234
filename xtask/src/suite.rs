//! Which tests make up each suite, and what they need.

use anyhow::Result;
use clap::ValueEnum;
use hsm_testkit::tools;

/// What the names of the operator's tests on a node hold.
pub(crate) const ON_A_NODE: &str = "cluster::";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Suite {
    /// The mirror, the store and the tokens, with their proofs
    Mirror,
    /// The REST API
    Api,
    /// Sync into a real kube-apiserver
    Kubernetes,
    /// Who may do what, against a real kube-apiserver, and the Go operator's transcript
    Access,
    /// `kubectl hsm`, backups, and tokens of the Go operator
    Plugin,
    /// The binaries, their flags and `dev`
    Programs,
    /// The chart, and the whole product on a real kubelet. Needs root and Linux
    Cluster,
    /// The examples in the documentation
    Docs,
}

impl Suite {
    /// Which tests of a package belong to the suite: those whose names hold one of these texts.
    fn filters(self, package: &str) -> &'static [&'static str] {
        match (self, package) {
            (
                Self::Mirror,
                "hsm-core" | "hsm-mirror" | "hsm-store" | "hsm-pkcs11" | "hsm-remote" | "hsm-agent",
            )
            | (Self::Api, "hsm-api")
            | (Self::Kubernetes, "hsm-k8s")
            | (Self::Plugin, "kubectl-hsm" | "hsm-backup" | "hsm-legacy")
            | (Self::Cluster, "hsm-node" | "hsm-testkit")
            | (Self::Programs, "hsm-daemon" | "hsm-trust") => &[""],
            (Self::Cluster, "hsm-operator") => &["chart::", ON_A_NODE],
            (Self::Mirror, "hsm-operator") => &["mirror::"],
            (Self::Access, "hsm-operator") => &["access::"],
            (Self::Plugin, "hsm-operator") => &["plugin::"],
            (Self::Api, "hsm-operator") => &["api::"],
            (Self::Kubernetes, "hsm-operator") => &["kubernetes::"],
            (Self::Programs, "hsm-agent") => &["startup::"],
            (Self::Programs, "hsm-operator") => &["programs::"],
            _ => &[],
        }
    }

    /// Installs what it needs, but for a node.
    pub(crate) fn install(self) -> Result<()> {
        tools::install(&[tools::SOFTHSM, tools::PKCS11_TOOL, tools::AGE])?;
        let control_plane = ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl"];
        match self {
            Self::Mirror => tools::install(&[
                tools::OPENCRYPTOKI,
                tools::TPM2_PKCS11,
                tools::SWTPM_TCTI,
                tools::SWTPM,
            ]),
            Self::Kubernetes | Self::Access | Self::Plugin => {
                tools::install_kubernetes(&control_plane)
            }
            Self::Cluster => {
                tools::install(&[tools::PROMTOOL, tools::CURL, tools::PCSCD])?;
                tools::install_kubernetes(&[&control_plane[..], &["helm"]].concat())
            }
            Self::Api | Self::Programs | Self::Docs => Ok(()),
        }
    }
}

/// The arguments that make a package's test program run its part of these suites, if it has one.
/// The tests on a node are left out, since they run alone.
pub(crate) fn selection(suites: &[Suite], package: &str) -> Option<Vec<&'static str>> {
    let filters = |suites: &[Suite]| {
        Vec::from_iter(suites.iter().flat_map(|it| it.filters(package)).copied())
    };
    let others = Suite::value_variants().iter().copied().filter(|it| !suites.contains(it));
    let (mut wanted, mut unwanted) = (filters(suites), filters(&Vec::from_iter(others)));
    if suites.len() > 1 && !unwanted.contains(&"") {
        // So that a test which no suite names is still run.
        wanted = vec![""];
    } else {
        unwanted.clear();
    }
    if package == "hsm-operator" && !unwanted.contains(&ON_A_NODE) {
        unwanted.push(ON_A_NODE);
    }
    let skips = unwanted.into_iter().flat_map(|filter| ["--skip", filter]);
    (!wanted.is_empty() && package != "hsm-testkit")
        .then(|| wanted.into_iter().chain(skips).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skipping_a_suite_leaves_out_its_tests_and_no_others() {
        let all = Suite::value_variants();
        let without = |suite| Vec::from_iter(all.iter().copied().filter(|it| *it != suite));
        assert_eq!(selection(all, "hsm-operator").unwrap(), ["", "--skip", "cluster::"]);
        assert_eq!(
            selection(&without(Suite::Cluster), "hsm-operator").unwrap(),
            ["", "--skip", "chart::", "--skip", "cluster::"]
        );
        assert_eq!(selection(&without(Suite::Cluster), "hsm-node"), None);
        assert_eq!(selection(&without(Suite::Cluster), "xtask").unwrap(), [""]);
        assert_eq!(selection(&without(Suite::Mirror), "hsm-agent").unwrap(), ["startup::"]);
        assert_eq!(selection(&[Suite::Api], "hsm-core"), None);
    }
}
