//! The CSI plugin's DaemonSet and its CSIDriver.

use hsm_core::access::VOLUME_AUDIENCE;
use k8s_openapi::api::{apps::v1::DaemonSet, storage::v1::CSIDriver};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};

use super::{
    InstallOptions, Installer,
    parts::{self, APPLIED, Part},
    pods::{COMPONENT_LABEL, HEALTH_PORT, PRODUCT, flag, host_path},
    rollout::is_rolled_out,
};
use crate::{HSMCluster, runtime::error::ReconcileError};

pub(super) const DRIVER: &str = crate::names::CSI_DRIVER;
pub(super) const DAEMON_SET: &str = "hsm-csi";

impl Installer {
    /// Fails while the plugin is not as wanted and ready. The agents' rollout does not depend on it.
    pub(super) async fn keep_csi(&self, cluster: &HSMCluster) -> Result<(), ReconcileError> {
        let drivers = Api::<CSIDriver>::all(self.client.clone());
        let sets = Api::<DaemonSet>::namespaced(self.client.clone(), &self.options.namespace);
        let live_driver = self.caches.csi_drivers.as_ref().and_then(|it| it.state().pop());
        let live_set = self.caches.csi_plugins.state().pop();
        if !cluster.spec.csi.enabled {
            if let Some(live) = live_driver.filter(|it| it.annotations().contains_key(APPLIED)) {
                parts::remove(&drivers, &*live).await?;
            }
            if let Some(live) = live_set.filter(|it| it.annotations().contains_key(APPLIED)) {
                parts::remove(&sets, &*live).await?;
            }
            return Ok(());
        }
        let service = self.options.api_service.as_ref();
        let service = service.ok_or_else(|| {
            ReconcileError::blocked("the CSI plugin needs the API; give the operator --api-service")
        })?;
        if self.caches.csi_drivers.is_none() {
            return Err(ReconcileError::blocked(format!(
                "the operator may not watch the CSIDriver {DRIVER}; grant it as the chart does, and restart it"
            )));
        }
        let (driver, set) = (driver(cluster), daemon_set(cluster, &self.options, service));
        let driver_is_met = live_driver.as_deref().is_some_and(|it| driver.is_met_by(it));
        match live_driver.as_deref() {
            _ if driver_is_met => {}
            Some(live) if !can_be_updated(live) => parts::remove(&drivers, live).await?,
            live => driver.write(&drivers, live).await?,
        }
        match live_set.as_deref() {
            Some(live) if set.is_met_by(live) && is_rolled_out(live) && driver_is_met => {
                return Ok(());
            }
            Some(live) if set.is_met_by(live) => {}
            live => set.write(&sets, live).await?,
        }
        Err(ReconcileError::blocked(format!("waiting for the DaemonSet {DAEMON_SET}")))
    }
}

/// These two fields are immutable.
fn can_be_updated(live: &CSIDriver) -> bool {
    let spec = &json!(live)["spec"];
    spec["attachRequired"] == false && spec["volumeLifecycleModes"] == json!(["Ephemeral"])
}

fn owners(cluster: &HSMCluster) -> Value {
    json!(Vec::from_iter(cluster.controller_owner_ref(&())))
}

fn driver(cluster: &HSMCluster) -> Part {
    Part::new(json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "CSIDriver",
        "metadata": {
            "name": DRIVER,
            // Without it, OpenShift admits the volumes only in privileged namespaces.
            "labels": { "security.openshift.io/csi-ephemeral-volume-profile": "restricted" },
            "ownerReferences": owners(cluster),
        },
        "spec": {
            "attachRequired": false,
            "podInfoOnMount": true,
            "volumeLifecycleModes": ["Ephemeral"],
            "fsGroupPolicy": "File",
            "tokenRequests": [{ "audience": VOLUME_AUDIENCE, "expirationSeconds": 3600 }],
            // It is how the plugin gets fresh tokens, and its volumes back after a restart.
            "requiresRepublish": true,
        },
    }))
}

fn daemon_set(cluster: &HSMCluster, options: &InstallOptions, service: &str) -> Part {
    let labels = json!({ "app.kubernetes.io/name": PRODUCT, COMPONENT_LABEL: "csi" });
    Part::new(json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": { "name": DAEMON_SET, "namespace": options.namespace, "labels": labels, "ownerReferences": owners(cluster) },
        "spec": {
            "selector": { "matchLabels": labels },
            "updateStrategy": { "type": "RollingUpdate", "rollingUpdate": { "maxUnavailable": "25%" } },
            "template": { "metadata": { "labels": labels }, "spec": pod(cluster, options, service) },
        },
    }))
}

fn pod(cluster: &HSMCluster, options: &InstallOptions, service: &str) -> Value {
    let (spec, settings) = (&cluster.spec, &cluster.spec.csi.pod);
    let kubelet = spec.host_paths.kubelet.trim_end_matches('/');
    let [pods, registry] = ["pods", "plugins_registry"].map(|it| format!("{kubelet}/{it}"));
    let on_host = |name: &str, path: &str| {
        let mut volume = host_path(path.into(), "Directory");
        volume["name"] = name.into();
        volume
    };
    let link = service.to_uppercase().replace('-', "_");
    let probe = |path, period| json!({ "httpGet": { "path": path, "port": HEALTH_PORT }, "periodSeconds": period, "timeoutSeconds": 5 });
    let modest = json!({ "requests": { "cpu": "10m", "memory": "32Mi" } });
    let everywhere = json!([{ "operator": "Exists" }]);
    json!({
        "automountServiceAccountToken": false,
        "enableServiceLinks": true,
        "imagePullSecrets": spec.image_pull_secrets,
        "serviceAccountName": settings.service_account_name,
        "securityContext": { "seLinuxOptions": settings.se_linux_options },
        "nodeSelector": { "kubernetes.io/os": "linux" },
        "tolerations": if settings.tolerations.is_empty() { everywhere } else { json!(settings.tolerations) },
        "volumes": [
            on_host("pods", &pods),
            on_host("registry", &registry),
            // The Secret's private key stays out of the pod.
            { "name": "ca", "secret": { "secretName": spec.certificates.server_secret_name, "items": [{ "key": "ca.crt", "path": "ca.crt" }] } },
        ],
        "containers": [{
            "name": "csi",
            "image": options.csi_image.as_ref().unwrap_or(&options.agent_image),
            "imagePullPolicy": settings.image_pull_policy.as_ref().or(spec.agent.image_pull_policy.as_ref()),
            "command": ["hsm-agent"],
            "args": [
                "csi",
                "--node-name=$(NODE_NAME)",
                flag("kubelet-dir", kubelet),
                // The address needs no DNS, and the name still holds if the Service is made anew.
                format!("--api-host=$({link}_SERVICE_HOST)"),
                flag("api-host", format!("{service}.{}.svc", options.namespace)),
                format!("--api-port=$({link}_SERVICE_PORT)"),
                "--api-ca-file=/etc/hsm/ca/ca.crt",
                flag("health-listen", format!("[::]:{HEALTH_PORT}")),
            ],
            "env": [{ "name": "NODE_NAME", "valueFrom": { "fieldRef": { "fieldPath": "spec.nodeName" } } }],
            "livenessProbe": probe("/healthz", 20),
            "readinessProbe": probe("/readyz", 3),
            "resources": settings.resources.as_ref().map_or(modest, |it| json!(it)),
            // Kubernetes lets only a privileged container's mounts reach the node.
            "securityContext": { "privileged": true, "runAsUser": 0, "runAsGroup": 0, "readOnlyRootFilesystem": true },
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [
                { "name": "pods", "mountPath": pods, "mountPropagation": "Bidirectional" },
                { "name": "registry", "mountPath": registry },
                { "name": "ca", "mountPath": "/etc/hsm/ca", "readOnly": true },
            ],
        }],
    })
}
