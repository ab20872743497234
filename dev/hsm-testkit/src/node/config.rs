//! The files that a node starts from.

use std::{fs, os::unix::fs::symlink, path::Path};

use anyhow::{Context, Result};
use serde_json::json;

use super::Node;
use crate::{
    control_plane::{ADMIN, write_credentials},
    tools,
};

pub(super) fn write(directory: &Path, kept: &[(&str, &Path)]) -> Result<()> {
    let file = |name: &str| directory.join(name);
    let node = ["node.kubeconfig", &format!("system:node:{}", Node::NAME), "system:nodes"];
    write_credentials(directory, &format!("https://{}:6443", Node::ADDRESS), &[ADMIN, node])?;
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
    let network = json!({
        "cniVersion": "1.0.0",
        "name": "pods",
        "plugins": [{
            "type": "bridge",
            "bridge": "cni0",
            "isDefaultGateway": true,
            "hairpinMode": true,
            "ipam": { "type": "host-local", "subnet": "10.244.0.0/24" },
        }],
    });
    fs::write(file("cni/10.conflist"), network.to_string())?;
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": Node::ADDRESS,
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
