//! The files that a node starts from.

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Node;
use crate::{
    cluster::output,
    control_plane::{ADMIN, write_credentials},
    tools,
};

/// Which node it is. The first has the control plane, and the workers are 2 to 4.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub(super) number: u8,
    /// See [`Node::start_unusual`].
    pub(super) is_unusual: bool,
}

impl Plan {
    pub(super) fn name(self) -> String {
        format!("node{}", self.number)
    }

    pub(super) fn address(self) -> String {
        if self.number == 1 { Node::ADDRESS.into() } else { format!("10.244.0.20{}", self.number) }
    }

    /// The first three numbers of its pods' addresses.
    pub(super) fn pods(self) -> String {
        format!("10.244.{}", if self.number == 1 { 0 } else { self.number })
    }

    /// The variables of `inside.sh`.
    pub(super) fn settings(self) -> [(&'static str, String); 6] {
        let (ipv6, root) = match self.is_unusual {
            true => ("fd00:244::1,", Node::UNUSUAL_ROOT),
            false => ("", "/var/lib/kubelet"),
        };
        [
            ("host", self.name()),
            ("role", if self.number == 1 { "first" } else { "worker" }.into()),
            ("address", self.address()),
            ("addresses", format!("{ipv6}{}", self.address())),
            ("gateway", format!("{}.1", self.pods())),
            ("root", root.into()),
        ]
    }
}

/// Writes the credentials of the administrator and of every node.
pub(super) fn write_users(directory: &Path, is_unusual: bool) -> Result<()> {
    let nodes =
        [1, 2, 3, 4].map(|it| (format!("node{it}.kubeconfig"), format!("system:node:node{it}")));
    let mut users = vec![ADMIN];
    users.extend(nodes.iter().map(|(file, user)| [file, user, "system:nodes"]));
    write_credentials(directory, &format!("https://{}:6443", Node::ADDRESS), &users)?;
    let openssl = |line: &str| {
        output(
            Command::new(tools::OPENSSL.locate()?).args(line.split(' ')).current_dir(directory),
            "",
        )
    };
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    openssl(&format!("req -x509 {key} -subj /CN=clients -keyout clients.key -out clients.crt"))?;
    if !is_unusual {
        return Ok(());
    }
    openssl(&format!(
        "req {key} -subj /O=system:masters/CN=admin -keyout admin.key -out admin.csr"
    ))?;
    // From 3.2 on, OpenSSL makes version 1 only with a flag that earlier ones lack.
    let signed = "-in admin.csr -CA clients.crt -CAkey clients.key -out admin.crt";
    openssl(&format!("req -x509v1 {signed}"))
        .or_else(|_| openssl(&format!("x509 -req {signed}")))?;
    ensure!(openssl("x509 -in admin.crt -noout -text")?.contains("Version: 1 "));
    let file = directory.join("kubeconfig");
    let mut kubeconfig: Value = serde_json::from_slice(&fs::read(&file)?)?;
    kubeconfig["users"][0]["user"] = json!({ "client-certificate": directory.join("admin.crt"), "client-key": directory.join("admin.key") });
    Ok(fs::write(file, kubeconfig.to_string())?)
}

pub(super) fn write(directory: &Path, plan: Plan, kept: &[(&str, &Path)]) -> Result<()> {
    let file = |name: &str| directory.join(name);
    fs::write(file("outside.sh"), include_str!("outside.sh"))?;
    fs::write(file("inside.sh"), include_str!("inside.sh"))?;
    ["bin", "cni", "kept"].into_iter().try_for_each(|name| fs::create_dir(file(name)))?;
    for program in tools::NODE_PROGRAMS {
        symlink(tools::conda_program(program)?, file("bin").join(program))?;
    }
    for (name, folder) in kept {
        symlink(folder.canonicalize()?, file("kept").join(name))?;
    }

    let bridge = tools::CNI_BRIDGE.locate()?;
    // The OOM scores and the limit of files are such that no CAP_SYS_RESOURCE is needed.
    let containerd = format!(
        r#"version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = {:?}, conf_dir = {:?} }}
"#,
        Node::BUSYBOX,
        bridge.parent().context("no directory")?,
        file("cni"),
    );
    fs::write(file("containerd.toml"), containerd)?;
    // The workers' own addresses are above the first node's pods.
    let mut ranges = vec![[
        json!({ "subnet": format!("{}.0/24", plan.pods()), "rangeEnd": format!("{}.199", plan.pods()) }),
    ]];
    ranges.extend(plan.is_unusual.then(|| [json!({ "subnet": "fd00:244::/64" })]));
    let network = json!({
        "cniVersion": "1.0.0",
        "name": "pods",
        "plugins": [{
            "type": "bridge",
            "bridge": "cni0",
            "isDefaultGateway": true,
            "hairpinMode": true,
            "ipam": { "type": "host-local", "ranges": ranges },
        }],
    });
    fs::write(file("cni/10.conflist"), network.to_string())?;
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        // Only the test and its own pods are on this network.
        "authentication": { "anonymous": { "enabled": true }, "webhook": { "enabled": false } },
        "authorization": { "mode": "AlwaysAllow" },
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": false,
        "failSwapOn": false,
        "protectKernelDefaults": true,
        "oomScoreAdj": 0,
        "maxOpenFiles": 20000,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": { "memory.available": "100Mi" },
        "volumePluginDir": "/var/lib/flex",
        // Nothing answers there, but with no address each pod would earn a warning.
        "clusterDNS": [Node::ADDRESS],
        "resolvConf": "",
        // A changed Secret reaches its volume in seconds, not in a minute.
        "syncFrequency": "3s",
    });
    Ok(fs::write(file("kubelet.json"), kubelet.to_string())?)
}
