//! The workloads that an `HSMDevice` asks for.

use std::collections::BTreeMap;

use hsm_resources::rules::{PREVIOUS_PIN, duration};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::InstallOptions;
use crate::{HSMCluster, HSMDevice, PinSecret, PodSettings, PoolDevice, TokenKind, names::slug};

pub(super) const DEVICE_LABEL: &str = "hsm.j5t.io/device";
pub(super) const AGENT_LABEL: &str = "hsm.j5t.io/agent";
pub(super) const COMPONENT_LABEL: &str = "app.kubernetes.io/component";
pub(super) const AGENT: &str = "hsm-agent";
pub(super) const DISCOVERY: &str = "discovery";

/// On an agent's pod. A running container never gets a new device node, so a change replaces it.
pub(super) const NODE_ANNOTATION: &str = "hsm.j5t.io/node";
pub(super) const PATH_ANNOTATION: &str = "hsm.j5t.io/device-path";

pub(super) const AGENT_PORT: u16 = 9090;
pub(super) const DISCOVERY_PORT: u16 = 9091;
pub(super) const TPM_PATH: &str = "/dev/tpmrm0";

pub(super) const HEALTH_PORT: u16 = 8093;
pub(super) const PRODUCT: &str = "hsm-secrets-operator";
const DEVICE_PLUGINS: &str = "/var/lib/kubelet/device-plugins";
const STATE: &str = "/var/lib/hsm-agent";
const NOBODY: i64 = 65532;

pub(super) struct Blueprint<'a> {
    pub(super) options: &'a InstallOptions,
    pub(super) cluster: &'a HSMCluster,
    pub(super) device: &'a HSMDevice,
}

pub(super) fn agent_name(device: &HSMDevice, name: &str) -> String {
    slug(&format!("hsm-agent-{}-{name}", device.name_any()).to_lowercase(), 63)
}

pub(super) fn tpm_resource(device: &HSMDevice) -> String {
    format!("hsm.j5t.io/{}-tpm", slug(&device.name_any(), 59))
}

fn tpm_nodes(device: &HSMDevice) -> Vec<&str> {
    let tpms = device.spec.tokens.iter().filter(|token| token.kind == TokenKind::TPM);
    tpms.map(|token| token.node_name.as_str()).collect()
}

pub(super) fn needs_discovery(device: &HSMDevice) -> bool {
    device.spec.usb_discovery().is_some() || !tpm_nodes(device).is_empty()
}

/// The labels of a pool or a DaemonSet.
pub(super) fn labels(device: &HSMDevice, component: &str) -> BTreeMap<String, String> {
    let labels = [
        ("app.kubernetes.io/name", PRODUCT),
        (COMPONENT_LABEL, component),
        (DEVICE_LABEL, &device.name_any()),
    ];
    labels.map(|(name, value)| (name.into(), value.into())).into()
}

/// A flag with its value. Kubernetes would expand `$(NAME)` in it.
pub(super) fn flag(name: &str, value: impl ToString) -> String {
    format!("--{name}={}", value.to_string().replace('$', "$$"))
}

fn on_node(name: &str) -> Value {
    json!({ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": [name] }] })
}

fn affinity(any_of: Vec<Value>) -> Value {
    let required = json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": any_of } });
    if any_of.is_empty() { Value::Null } else { json!({ "nodeAffinity": required }) }
}

pub(super) fn host_path(path: String, type_: &str) -> Value {
    json!({ "hostPath": { "path": path, "type": type_ } })
}

/// A pod with one container, which serves the operator on a port.
struct Pod<'a> {
    name: &'a str,
    image: &'a str,
    settings: &'a PodSettings,
    certificate: &'a str,
    port: u16,
    user: i64,
    args: Vec<String>,
    /// Each with its name, its place in the container, and whether it is read-only.
    volumes: Vec<(&'a str, &'a str, bool, Value)>,
}

impl Pod<'_> {
    fn spec(mut self, cluster: &HSMCluster) -> Value {
        self.volumes.push((
            "tls",
            "/etc/hsm/tls",
            true,
            json!({ "secret": { "secretName": self.certificate } }),
        ));
        self.args.extend([
            flag("listen", format!("[::]:{}", self.port)),
            flag("health-listen", format!("[::]:{HEALTH_PORT}")),
            flag("tls-cert-file", "/etc/hsm/tls/tls.crt"),
            flag("tls-key-file", "/etc/hsm/tls/tls.key"),
            flag("tls-client-ca-file", "/etc/hsm/tls/ca.crt"),
        ]);
        let (mut volumes, mut mounts) = (Vec::new(), Vec::new());
        for (name, path, read_only, mut volume) in self.volumes {
            volume["name"] = name.into();
            volumes.push(volume);
            mounts.push(
                json!({ "name": name, "mountPath": path, "readOnly": read_only.then_some(true) }),
            );
        }
        let probe = |path, seconds| json!({ "httpGet": { "path": path, "port": "health" }, "periodSeconds": seconds, "timeoutSeconds": 5 });
        let mut tolerations =
            vec![json!({ "key": "hsm-node", "operator": "Exists", "effect": "NoSchedule" })];
        tolerations.extend(self.settings.tolerations.iter().map(|it| json!(it)));
        let modest = json!({ "requests": { "cpu": "10m", "memory": "32Mi" } });
        json!({
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "imagePullSecrets": cluster.spec.image_pull_secrets,
            "tolerations": tolerations,
            "serviceAccountName": self.settings.service_account_name,
            "securityContext": { "seccompProfile": { "type": "RuntimeDefault" }, "seLinuxOptions": self.settings.se_linux_options },
            "volumes": volumes,
            "containers": [{
                "name": self.name,
                "image": self.image,
                "imagePullPolicy": self.settings.image_pull_policy,
                "command": ["hsm-agent"],
                "args": self.args,
                "ports": [{ "name": "grpc", "containerPort": self.port }, { "name": "health", "containerPort": HEALTH_PORT }],
                "livenessProbe": probe("/healthz", 20),
                "readinessProbe": probe("/readyz", 3),
                "resources": self.settings.resources.as_ref().map_or(modest, |it| json!(it)),
                "securityContext": confined(self.user),
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "volumeMounts": mounts,
            }],
        })
    }
}

fn confined(user: i64) -> Value {
    json!({
        "runAsUser": user,
        "runAsGroup": user,
        "runAsNonRoot": user != 0,
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": { "drop": ["ALL"] },
    })
}

impl Blueprint<'_> {
    fn metadata(&self, name: &str, labels: &BTreeMap<String, String>) -> Value {
        let owners = Vec::from_iter(self.cluster.controller_owner_ref(&()));
        json!({ "name": name, "namespace": self.options.namespace, "labels": labels, "ownerReferences": owners })
    }

    /// The DaemonSet, if there is anything to find.
    pub(super) fn discovery(&self) -> Option<Value> {
        let (spec, settings) = (&self.device.spec, &self.cluster.spec.discovery);
        let paths = &self.cluster.spec.host_paths;
        let rescan = duration("", &settings.rescan_interval).unwrap_or_default().as_secs().max(1);
        let mut args = vec![
            "discover".into(),
            flag("name", self.device.name_any()),
            flag("sys-root", "/host/sys"),
            flag("dev-root", "/host/dev"),
            flag("host-dev-root", &paths.dev),
            flag("plugin-dir", DEVICE_PLUGINS),
            flag("rescan-seconds", rescan),
        ];
        args.extend((spec.max_devices > 0).then(|| flag("max-devices", spec.max_devices)));
        let mut places: Vec<_> = tpm_nodes(self.device).into_iter().map(on_node).collect();
        if !places.is_empty() {
            args.push(flag("offer", format!("{}={TPM_PATH}", tpm_resource(self.device))));
        }
        if let Some(usb) = spec.usb_discovery() {
            args.extend(usb.auto_discovery.then(|| "--ccid".into()));
            args.extend(usb.device_path.map(|it| flag("path", it.path)));
            args.extend(usb.usb.iter().map(|it| {
                let serial = if it.serial_number.is_empty() {
                    String::new()
                } else {
                    format!(":{}", it.serial_number)
                };
                flag("usb", format!("{}:{}{serial}", it.vendor_id, it.product_id))
            }));
            let wanted = spec
                .node_selector
                .iter()
                .map(|(key, value)| json!({ "key": key, "operator": "In", "values": [value] }));
            places.push(json!({ "matchExpressions": wanted.collect::<Vec<_>>() }));
            places.retain(|_| !spec.node_selector.is_empty());
        }
        let pod = Pod {
            name: DISCOVERY,
            image: &self.options.discovery_image,
            settings: &settings.pod,
            certificate: &self.cluster.spec.certificates.node_secret_name,
            port: DISCOVERY_PORT,
            // Only root may put a socket beside the kubelet's.
            user: 0,
            args,
            volumes: vec![
                ("sys", "/host/sys", true, host_path(paths.sys.clone(), "Directory")),
                ("dev", "/host/dev", true, host_path(paths.dev.clone(), "Directory")),
                (
                    "plugins",
                    DEVICE_PLUGINS,
                    false,
                    host_path(
                        paths.device_plugins.clone().unwrap_or(DEVICE_PLUGINS.into()),
                        "Directory",
                    ),
                ),
            ],
        };
        let (mut pod, labels) = (pod.spec(self.cluster), labels(self.device, DISCOVERY));
        pod["affinity"] = affinity(places);
        needs_discovery(self.device).then(|| json!({
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "metadata": self.metadata(&format!("{}-discovery", self.device.name_any()), &labels),
            "spec": {
                "selector": { "matchLabels": labels },
                // Running agents don't need these pods, and one dead node must not hold up the rest.
                "updateStrategy": { "type": "RollingUpdate", "rollingUpdate": { "maxUnavailable": "100%" } },
                "template": { "metadata": { "labels": labels }, "spec": pod },
            },
        }))
    }

    /// The Deployment of one device's agent.
    pub(super) fn agent(&self, entry: &PoolDevice, pin: &PinSecret) -> Value {
        let name = agent_name(self.device, &entry.name);
        let labels = [
            ("app", name.clone()),
            ("app.kubernetes.io/instance", name.clone()),
            ("app.kubernetes.io/name", AGENT.into()),
            ("app.kubernetes.io/part-of", PRODUCT.into()),
            (COMPONENT_LABEL, AGENT.into()),
            (DEVICE_LABEL, self.device.name_any()),
            (AGENT_LABEL, entry.name.clone()),
            ("hsm.j5t.io/serial-number", slug(&entry.serial_number, 63)),
            ("hsm.j5t.io/device-path", slug(&entry.device_path, 63)),
        ];
        let labels = labels.into_iter().filter(|(_, value)| !value.is_empty());
        let labels = labels.map(|(name, value)| (name.into(), value)).collect();
        let place = json!({ NODE_ANNOTATION: entry.node_name, PATH_ANNOTATION: entry.device_path });
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": self.metadata(&name, &labels),
            "spec": {
                "replicas": 1,
                "revisionHistoryLimit": 1,
                // Two processes must never have one token.
                "strategy": { "type": "Recreate" },
                "selector": { "matchLabels": { "app": name } },
                "template": { "metadata": { "labels": labels, "annotations": place }, "spec": self.agent_pod(entry, pin) },
            },
        })
    }

    fn agent_pod(&self, entry: &PoolDevice, pin: &PinSecret) -> Value {
        let (spec, cluster) = (&self.device.spec, &self.cluster.spec);
        let token = spec.tokens.iter().find(|token| token.name == entry.name);
        let (module, user) = match token.map(|token| token.kind) {
            Some(TokenKind::SoftHSM) => ("libsofthsm2.so", NOBODY),
            Some(TokenKind::TPM) => ("libtpm2_pkcs11.so", spec.run_as_user.unwrap_or(0)),
            _ => ("opensc-pkcs11.so", spec.run_as_user.unwrap_or(0)),
        };
        let claim = token.map(|it| &it.persistent_volume_claim).filter(|it| !it.is_empty());
        let folder = format!("{}/devices/{}", cluster.host_paths.state, entry.name);
        // None of the volumes is an emptyDir, for which a plain `kubectl drain` would stop.
        let state = match claim {
            Some(claim) => json!({ "persistentVolumeClaim": { "claimName": claim } }),
            None => host_path(folder.clone(), "DirectoryOrCreate"),
        };
        // No other device's PIN comes into the pod. A missing Secret is left to the agent to report.
        let keys = [&pin.key, PREVIOUS_PIN]
            .into_iter()
            .flat_map(|key| [key.into(), format!("{key}.{}", entry.name)]);
        let items: Vec<_> = keys.map(|key: String| json!({ "key": key, "path": key })).collect();
        let mut volumes = vec![
            ("state", STATE, false, state),
            (
                "pin",
                "/etc/hsm/pin",
                true,
                json!({ "secret": { "secretName": pin.name, "optional": true, "items": items } }),
            ),
        ];
        let mut args = self.agent_args(entry, module, pin);
        if token.is_none() {
            let locks = format!("{}/locks/{user}", cluster.host_paths.state);
            volumes.push(("locks", "/run/hsm-locks", false, host_path(locks, "DirectoryOrCreate")));
            let socket = host_path(format!("{folder}/pcscd"), "DirectoryOrCreate");
            volumes.push(("pcscd", "/run/pcscd", false, socket));
            args.extend(["--pcscd".into(), flag("write-lock", "/run/hsm-locks/write")]);
        }
        let on_host = volumes.iter().filter(|it| user != 0 && it.3.get("hostPath").is_some());
        let on_host: Vec<_> = on_host.map(|it| (it.0, it.1)).collect();
        let image = &self.options.agent_image;
        let certificate = &cluster.certificates.agent_secret_name;
        let pod = Pod {
            name: "agent",
            image,
            settings: &cluster.agent,
            certificate,
            port: AGENT_PORT,
            user,
            args,
            volumes,
        };

        let mut pod = pod.spec(self.cluster);
        pod["affinity"] = affinity(Vec::from_iter(
            (!entry.node_name.is_empty()).then(|| on_node(&entry.node_name)),
        ));
        pod["securityContext"]["fsGroup"] = json!(claim.map(|_| user));
        if !entry.resource_name.is_empty() {
            pod["securityContext"]["supplementalGroups"] = json!(spec.supplemental_groups);
            pod["containers"][0]["resources"]["limits"][&entry.resource_name] = "1".into();
        }
        // A container's /dev/shm is writable, and in memory.
        let mut variables = vec![("TMPDIR", "/dev/shm".to_owned())];
        if token.is_some_and(|token| token.kind == TokenKind::TPM) {
            variables.push(("TPM2_PKCS11_STORE", format!("{STATE}/tokens")));
            variables.push(("TPM2_PKCS11_TCTI", format!("device:{TPM_PATH}")));
        }
        pod["containers"][0]["env"] =
            variables.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect();
        if !on_host.is_empty() {
            pod["initContainers"] = json!([hand_over(&pod["containers"][0], user, &on_host)]);
        }
        pod
    }

    fn agent_args(&self, entry: &PoolDevice, usual_module: &str, pin: &PinSecret) -> Vec<String> {
        let pkcs11 = &self.device.spec.pkcs11;
        let given = |text: &String| Some(text.clone()).filter(|it| !it.is_empty());
        let module =
            given(&pkcs11.library_path).unwrap_or(format!("/usr/lib/pkcs11/{usual_module}"));
        let mut args = vec![
            flag("device-name", &entry.name),
            flag("state-dir", STATE),
            flag("token-dir", format!("{STATE}/tokens")),
            flag("pkcs11-library", module),
            flag("pin-file", format!("/etc/hsm/pin/{}", pin.key)),
            "--wait-for-token".into(),
        ];
        let label = given(&pkcs11.token_label);
        args.extend(label.as_ref().map(|label| flag("token-label", label)));
        args.extend((pkcs11.slot_id > 0).then(|| flag("slot-id", pkcs11.slot_id)));
        let label = label.unwrap_or_else(|| slug(&self.device.name_any(), 32));
        args.extend(pkcs11.auto_provision.then(|| flag("provision", label)));
        args
    }
}

/// The kubelet makes a host's directory for root, so a first container gives it to the agent's user.
fn hand_over(agent: &Value, user: i64, directories: &[(&str, &str)]) -> Value {
    let mut rights = confined(0);
    rights["capabilities"]["add"] = json!(["CHOWN"]);
    let mut args = vec![format!("{user}:{user}")];
    args.extend(directories.iter().map(|(_, path)| (*path).into()));
    let mounts = directories.iter().map(|(name, path)| json!({ "name": name, "mountPath": path }));
    let mut resources = agent["resources"].clone();
    if let Some(limits) = resources["limits"].as_object_mut() {
        limits.retain(|name, _| !name.starts_with("hsm.j5t.io/"));
    }
    json!({
        "name": "chown",
        "image": agent["image"],
        "imagePullPolicy": agent["imagePullPolicy"],
        "command": ["chown"],
        "args": args,
        "resources": resources,
        "securityContext": rights,
        "volumeMounts": mounts.collect::<Vec<_>>(),
    })
}
