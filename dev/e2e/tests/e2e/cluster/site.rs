//! A cluster to install into: a node of our own, or the one that `--cluster` names.

use std::{cell::Cell, env, ops::Deref, path::Path};

use anyhow::{Context, Result, ensure};
use hsm_testkit::{Cluster, Node, eventually};
use serde_json::{Value, json};

use super::{
    AGENTS, DEPLOY, NAMESPACE, OPERATORS, PIN, RELEASE, condition, image, is_ready, items, name,
    ours, step, text,
};
use crate::scratch;

/// Where applications run. It is not the operator's namespace, so it needs a policy.
pub(super) const APPS: &str = "hsm-test-apps";
/// The account that may do everything with the secrets, and read the metrics.
pub(super) const ADMIN: &str = "kubectl-hsm";

pub(super) struct Site {
    cluster: Cluster,
    node: Option<Node>,
    /// As `REPOSITORY:TAG`.
    pub(super) image: String,
    /// Whether the chart is run by Helm 3, and not 4.
    pub(super) has_helm3: Cell<bool>,
    passed: Cell<bool>,
}

/// Runs steps on a cluster that holds only our namespaces and account, and describes it if they fail.
/// On a node of our own, the tokens are kept in `state`.
pub(super) fn on_site(state: &Path, steps: impl FnOnce(&Site) -> Result<()>) -> Result<()> {
    on_nodes(|| Node::start(&[("hsm-secrets", state)]), steps)
}

/// The same, on nodes that this starts.
pub(super) fn on_nodes(
    start: impl FnOnce() -> Result<Node>,
    steps: impl FnOnce(&Site) -> Result<()>,
) -> Result<()> {
    let home = scratch()?;
    let site = step("a cluster is up", || match env::var_os("HSM_TEST_KUBECONFIG") {
        Some(kubeconfig) => Site::borrow(Cluster::new(kubeconfig, home.path())),
        None => Site::start(start),
    })?;
    for namespace in [NAMESPACE, APPS] {
        site.kubectl(&["create", "namespace", namespace])?;
    }
    site.here(&["create", "serviceaccount", ADMIN])?;
    site.plugin(&["auth", "config", "--service-account", ADMIN, "--namespace", NAMESPACE], "")?;
    steps(&site)?;
    site.passed.set(true);
    println!();
    Ok(())
}

impl Site {
    fn start(start: impl FnOnce() -> Result<Node>) -> Result<Self> {
        let (product, node) = (image::assemble()?, start()?);
        let [image, changed] =
            ["test", "changed"].map(|tag| format!("{}:{tag}", image::REPOSITORY));
        node.import(&product, &[&image, &changed])?;
        Ok(Self {
            cluster: node.clone(),
            node: Some(node),
            image,
            has_helm3: Cell::new(false),
            passed: Cell::new(false),
        })
    }

    fn borrow(cluster: Cluster) -> Result<Self> {
        let found = ["get", "--ignore-not-found", "-o", "name", "crd/hsmsecrets.hsm.j5t.io"];
        let namespaces = [NAMESPACE, APPS].map(|it| format!("namespace/{it}"));
        let found = cluster.kubectl(&[&found[..], &[&namespaces[0], &namespaces[1]]].concat())?;
        ensure!(
            found.is_empty(),
            "the tests remove the product, so give a cluster without: {found}"
        );
        let image = env::var("HSM_TEST_IMAGE").context("give --image too")?;
        Ok(Self {
            cluster,
            node: None,
            image,
            has_helm3: Cell::new(false),
            passed: Cell::new(false),
        })
    }

    /// Our own node, for a test that can't do without.
    pub(super) fn node(&self) -> Result<&Node> {
        self.node.as_ref().context("this needs a node of its own; leave out --cluster")
    }

    /// A step that can't be taken on another's cluster.
    pub(super) fn node_step(
        &self,
        name: &str,
        work: impl FnOnce(&Node) -> Result<()>,
    ) -> Result<()> {
        let Some(node) = &self.node else {
            print!("\n  LEFT OUT, as it needs a node of its own: {name}");
            return Ok(());
        };
        step(name, || work(node))
    }

    /// Runs kubectl in the operator's namespace.
    pub(super) fn here(&self, arguments: &[&str]) -> Result<String> {
        self.kubectl(&[&["-n", NAMESPACE], arguments].concat())
    }

    /// Runs `kubectl hsm`, which finds the operator and forwards a port by itself.
    pub(super) fn plugin(&self, arguments: &[&str], input: &str) -> Result<String> {
        self.run(crate::program("kubectl-hsm"), arguments, input)
    }

    pub(super) fn apply_pin(&self, pin: &str) -> Result<()> {
        let metadata = json!({ "name": "hsm-pin", "namespace": NAMESPACE });
        self.apply(&json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": { "pin": pin } }))
    }

    /// The chart's values for two replicas of our image, with no device.
    pub(super) fn values(&self) -> Result<Value> {
        let (repository, tag) = self.image.rsplit_once(':').context("give --image with a tag")?;
        let admins = json!([{ "name": ADMIN, "namespace": NAMESPACE }]);
        let mut values = json!({
            "image": { "repository": repository, "tag": tag },
            "controllerManager": { "replicas": 2 },
            "rbac": { "admins": admins, "metricsReaders": admins },
        });
        if self.node.is_none() {
            // An uninstall keeps the tokens, and the next run needs blank ones.
            let state = format!("/var/tmp/hsm-test-{}", hex::encode(hsm_core::random_bytes::<4>()));
            values["cluster"]["hostPaths"]["state"] = state.into();
        }
        Ok(values)
    }

    /// The spec of an `HSMDevice` with three SoftHSM tokens.
    pub(super) fn three_tokens(&self) -> Result<Value> {
        let mut nodes = self.list("nodes", "default", "")?;
        nodes.retain(|node| node["spec"]["taints"].is_null());
        let tokens = ["a", "b", "c"].iter().zip(nodes.iter().cycle());
        let tokens = tokens.map(|(token, node)| json!({ "name": token, "nodeName": name(node) }));
        Ok(json!({
            "deviceType": "Generic",
            "tokens": Vec::from_iter(tokens),
            "pkcs11": { "pinSecret": { "name": "hsm-pin", "key": "pin" }, "autoProvision": true },
        }))
    }

    /// Installs the chart with the `HSMDevice` `soft`, waits for all of it, and gives the values.
    pub(super) fn install_three_tokens(&self) -> Result<Value> {
        let (mut values, mut device) = (self.values()?, self.three_tokens()?);
        device["name"] = "soft".into();
        values["hsmdevice"] = json!({ "enabled": true, "devices": [device] });
        self.apply_pin(PIN)?;
        self.chart("install", &values)?;
        self.await_installed()?;
        self.await_pods(AGENTS, 3)?;
        self.await_present("soft", 3)?;
        Ok(values)
    }

    /// Runs `helm install` or `helm upgrade`.
    pub(super) fn chart(&self, verb: &str, values: &Value) -> Result<()> {
        let chart = format!("{DEPLOY}/chart");
        let helm = if self.has_helm3.get() { Cluster::helm3 } else { Cluster::helm };
        helm(self, &[verb, RELEASE, &chart, "-n", NAMESPACE, "--values=-"], &values.to_string())
            .map(drop)
    }

    /// Waits until something holds of an object in the operator's namespace, and gives the object.
    pub(super) fn await_object(
        &self,
        kind: &str,
        name: &str,
        what: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        eventually(&format!("the {kind} {name} {what}"), || {
            let object = self.get(kind, &ours(name))?;
            ensure!(holds(&object), "its status is {}", object["status"]);
            Ok(object)
        })
    }

    /// Waits until a condition of the installation has this reason, for its current spec.
    pub(super) fn await_reason(&self, kind: &str, reason: &str) -> Result<Value> {
        self.await_object("hsmcluster", RELEASE, &format!("has {kind} {reason}"), |it| {
            let condition = condition(it, kind);
            condition["reason"] == reason
                && condition["observedGeneration"] == it["metadata"]["generation"]
        })
    }

    pub(super) fn await_installed(&self) -> Result<()> {
        self.await_pods(OPERATORS, 2)?;
        let installation = self.await_reason("Installed", "Installed")?;
        ensure!(condition(&installation, "Installed")["status"] == "True");
        Ok(())
    }

    /// Waits until so many devices of an `HSMDevice` answer, and gives its pool.
    pub(super) fn await_present(&self, device: &str, count: usize) -> Result<Value> {
        self.await_object(
            "hsmpool",
            &format!("{device}-pool"),
            &format!("has {count} present"),
            |pool| {
                let devices = items(&pool["status"]["aggregatedDevices"]).iter();
                devices.filter(|it| it["present"] == true).count() == count
            },
        )
    }

    /// Waits until there are exactly so many such pods, all ready.
    pub(super) fn await_pods(&self, selector: &str, count: usize) -> Result<Vec<Value>> {
        eventually(&format!("{count} pods with {selector:?} are ready"), || {
            let pods = self.list("pods", NAMESPACE, selector)?;
            let states = Vec::from_iter(pods.iter().map(|pod| (name(pod), is_ready(pod))));
            ensure!(pods.len() == count && pods.iter().all(is_ready), "there are {states:?}");
            Ok(pods)
        })
    }

    /// Each container's id. It changes when a pod is replaced or restarted.
    pub(super) fn containers(&self, selector: &str) -> Result<Vec<String>> {
        let id = |pod: &Value| {
            format!("{} {}", name(pod), pod["status"]["containerStatuses"][0]["containerID"])
        };
        Ok(self.list("pods", NAMESPACE, selector)?.iter().map(id).collect())
    }

    /// The pod that holds the Lease.
    pub(super) fn holder(&self) -> Result<String> {
        let lease = self.get("lease", &ours("64b68d60.j5t.io"))?;
        Ok(text(&lease["spec"]["holderIdentity"])
            .split_once('@')
            .context("nobody holds the Lease")?
            .0
            .into())
    }

    /// The owner's pod, and the other replica's.
    pub(super) fn replicas(&self) -> Result<(Value, Value)> {
        eventually("one of two replicas holds the Lease", || {
            let (mut pods, holder) = (self.await_pods(OPERATORS, 2)?, self.holder()?);
            let at = pods.iter().position(|pod| name(pod) == holder).context("it has gone")?;
            Ok((pods.remove(at), pods.remove(0)))
        })
    }

    fn clear_away(&self) -> Result<()> {
        self.helm(&["uninstall", RELEASE, "-n", NAMESPACE, "--ignore-not-found"], "")?;
        let delete = ["delete", "--ignore-not-found", "--timeout=2m"];
        self.kubectl(&[&delete[..], &["namespace", NAMESPACE, APPS]].concat())?;
        self.kubectl(&[&delete[..], &["-f", &format!("{DEPLOY}/chart/crds")]].concat()).map(drop)
    }
}

impl Deref for Site {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if !self.passed.get() {
            let status =
                "jsonpath={range .items[*]}{.kind} {.metadata.name} {.status}{\"\\n\"}{end}";
            let statuses =
                self.kubectl(&["get", "hsmclusters,hsmpools,hsmsecrets", "-A", "-o", status]);
            println!(
                "\n{}{}{}",
                self.dump(NAMESPACE),
                self.dump(APPS),
                statuses.unwrap_or_default()
            );
            self.node.iter().for_each(|node| println!("{}", node.log("kubelet")));
        }
        if self.node.is_none()
            && let Err(error) = self.clear_away()
        {
            println!("the cluster is not cleared: {error:#}");
        }
    }
}
