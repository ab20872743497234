//! One pass over the installation: each plan is made from the caches, and carried out.

use std::{sync::Arc, time::Duration};

use hsm_store::{SetChange, Standing, Store};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Api, Resource, ResourceExt, runtime::reflector::ObjectRef};

use super::{
    Installer,
    choice::{INSTALLED, NOT_UNIQUE, the_one},
    health::Health,
    nodes::Nodes,
    parts::{self, Kind, Part, posting},
    pods::{self, Blueprint},
    pools::{self, PoolPlan, Taken},
    rollout::{self, Step, Wanted},
    spec::check_cluster,
};
use crate::{
    HSMCluster, HSMClusterStatus, HSMDevice, HSMPool, HSMPoolSpec,
    runtime::{
        error::ReconcileError,
        events::Notice,
        status::{Verdict, unless_overtaken, write_status},
    },
};

pub(super) const RETRY: Duration = Duration::from_secs(5);

/// Timers run on a clock that may leap, and a pass that finds nothing to do calls nobody.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// What a pass has run into.
struct Outcome {
    /// Why the installation is not ready.
    obstacles: Vec<String>,
    pause: Duration,
}

impl Outcome {
    fn note<T>(&mut self, result: Result<T, ReconcileError>) -> Option<T> {
        result.map_err(|error| self.hinder(error.report())).ok()
    }

    fn hinder(&mut self, obstacle: String) {
        if !self.obstacles.contains(&obstacle) {
            self.obstacles.push(obstacle);
        }
        self.pause = self.pause.min(RETRY);
    }
}

impl Installer {
    /// Says how long the next may wait if nothing changes.
    pub(super) async fn pass(
        &self,
        store: &Store,
        nodes: &Nodes,
        health: Option<&Health>,
    ) -> Duration {
        let clusters = self.caches.clusters.state();
        let is_ours =
            |it: &Arc<HSMCluster>| ["", &self.options.namespace].contains(&&*it.spec.namespace);
        let Some(cluster) = the_one(clusters.clone()).filter(is_ours) else { return LONGEST_PAUSE };
        let mut outcome = Outcome { obstacles: Vec::new(), pause: LONGEST_PAUSE };
        let mut status = cluster.status.clone().unwrap_or_default();
        let installed = if cluster.metadata.deletion_timestamp.is_some() {
            Verdict::no(
                "Uninstalling",
                "the parts are being removed; tokens and synced Secrets stay",
            )
        } else if let Err(cause) = check_cluster(&cluster.spec) {
            Verdict::no("Invalid", cause.to_string())
        } else {
            let Some(certificates) = self.keep_certificates(&cluster).await else { return RETRY };
            outcome.pause = outcome.pause.min(certificates.next_look);
            outcome.obstacles.extend(
                (!certificates.verdict.holds).then(|| certificates.verdict.message.clone()),
            );
            certificates.verdict.record(
                &mut status.conditions,
                "CertificatesReady",
                &*cluster,
                Timestamp::now(),
            );
            let expiry = certificates.authority_expiry.and_then(|it| Timestamp::try_from(it).ok());
            status.ca_expiry =
                expiry.and_then(|it| Timestamp::from_second(it.as_second()).ok()).map(Time);
            outcome.note(self.keep_webhook(&cluster, certificates.bundle).await);
            self.keep_devices(&cluster, nodes, health, &mut outcome).await;
            outcome.note(self.keep_csi(&cluster).await);
            if let Some(health) = health.filter(|_| cluster.spec.auto_join) {
                outcome.note(join_a_blank_device(store, health).await);
            }
            match &outcome.obstacles[..] {
                [] => Verdict::yes(INSTALLED, "every part is ready"),
                obstacles => Verdict::no("Installing", obstacles.join("; ")),
            }
        };
        if let Some(health) = health {
            [status.members, status.present_members, status.write_quorum] = health.counts();
            status.set_id = health.report.set.as_ref().map(|set| set.id.to_string());
            health.quorum().record(&mut status.conditions, "Quorum", &*cluster, Timestamp::now());
        }
        outcome.note(self.report(&cluster, status, installed).await);
        for other in clusters.iter().filter(|it| it.uid() != cluster.uid()) {
            let message = format!(
                "the older HSMCluster {} is the installation; delete this one",
                cluster.name_any()
            );
            outcome.note(
                self.report(
                    other,
                    other.status.clone().unwrap_or_default(),
                    Verdict::no(NOT_UNIQUE, message),
                )
                .await,
            );
        }
        outcome.pause
    }

    async fn report(
        &self,
        cluster: &HSMCluster,
        mut status: HSMClusterStatus,
        installed: Verdict,
    ) -> Result<(), ReconcileError> {
        let notice = match installed.reason {
            "Invalid" | NOT_UNIQUE => Notice::warning(installed.reason, &installed.message),
            _ => Notice::normal(installed.reason, &installed.message),
        };
        let is_news = !status
            .conditions
            .iter()
            .any(|it| it.type_ == INSTALLED && it.reason == installed.reason);
        installed.record(&mut status.conditions, INSTALLED, cluster, Timestamp::now());
        if cluster.status.as_ref() == Some(&status) {
            return Ok(());
        }
        let written = write_status(&Api::all(self.client.clone()), cluster, &status).await;
        let written = written
            .map_err(|error| {
                ReconcileError::failed("an HSMCluster's status can't be written", error)
            })
            .inspect_err(|error| tracing::warn!(error = error.report(), "a status is behind"))?;
        if written.is_some() && is_news {
            notice.publish(&self.client, cluster).await;
        }
        Ok(())
    }

    async fn keep_devices(
        &self,
        cluster: &HSMCluster,
        nodes: &Nodes,
        health: Option<&Health>,
        outcome: &mut Outcome,
    ) {
        let mut devices = self.caches.devices.state();
        devices.retain(|it| it.metadata.deletion_timestamp.is_none());
        devices.sort_by_key(|it| (it.creation_timestamp(), it.name_any()));
        let (mut taken, mut wanted, mut pools) = (Taken::default(), Wanted::default(), Vec::new());
        for device in &devices {
            let pool = outcome.note(self.pool_of(device).await).flatten();
            pool.iter().for_each(|pool| taken.reserve(device, pool));
            pools.push(pool);
        }
        for (device, pool) in devices.iter().zip(pools) {
            let name = device.name_any();
            wanted.undecided.insert(name.clone());
            let Some(pool) = pool else { continue };
            let mut reports = nodes.reports(&name, &self.caches.pods.state());
            for report in &mut reports {
                if let Err(refusal) = self.caches.check_node(cluster, &report.node) {
                    report.sticks = Some(Err(refusal.report()));
                }
            }
            let plan = pools::plan(device, &pool, &reports, &mut taken, Timestamp::now());
            let (refusal, mut entries) =
                (plan.refusal.clone(), plan.status.aggregated_devices.clone());
            entries.retain(|it| {
                outcome.note(self.caches.check_node(cluster, &it.node_name)).is_some()
            });
            outcome.obstacles.extend(
                refusal.as_ref().map(|cause| format!("the HSMDevice {name} is refused: {cause}")),
            );
            if entries.iter().any(|it| !it.available) {
                outcome.pause = outcome.pause.min(RETRY);
            }
            // An agent gets a name only once the pool remembers it.
            let is_stored =
                outcome.note(self.store_pool(device, &pool, plan, health).await) == Some(true);
            if let (Ok(pin), None, true) = (device.check(), refusal, is_stored) {
                let blueprint = Blueprint { options: &self.options, cluster, device };
                wanted.undecided.remove(&name);
                wanted.discovery.extend(blueprint.discovery().map(Part::new));
                wanted.agents.extend(
                    entries.iter().map(|it| (Part::new(blueprint.agent(it, pin)), it.available)),
                );
            }
        }
        let (daemon_sets, deployments) =
            (self.caches.daemon_sets.state(), self.caches.deployments.state());
        // Whatever else is wrong with its HSMDevice, an agent leaves a node that is no longer enrolled.
        let (deployments, banished): (Vec<_>, Vec<_>) = deployments.into_iter().partition(|it| {
            rollout::node_of(it).is_none_or(|node| self.caches.check_node(cluster, node).is_ok())
        });
        self.carry_out(banished.into_iter().map(Step::Remove).collect(), outcome).await;
        let rollout = rollout::plan(&wanted, &daemon_sets, &deployments);
        self.carry_out(rollout.discovery, outcome).await;
        self.carry_out(rollout.agents, outcome).await;
        if !rollout.awaited.is_empty() {
            outcome.hinder(format!(
                "waiting for {}; the HSMPools say more",
                rollout.awaited.join(", ")
            ));
        }
    }

    async fn carry_out<K: Kind + Resource<Scope = k8s_openapi::NamespaceResourceScope>>(
        &self,
        steps: Vec<Step<K>>,
        outcome: &mut Outcome,
    ) {
        let api = Api::namespaced(self.client.clone(), &self.options.namespace);
        for step in steps {
            outcome.note(match step {
                Step::Write(part, live) => part.write(&api, live.as_deref()).await,
                Step::Remove(live) => parts::remove(&api, &*live).await,
            });
        }
    }

    fn pools(&self) -> Api<HSMPool> {
        Api::namespaced(self.client.clone(), &self.options.namespace)
    }

    async fn pool_of(&self, device: &HSMDevice) -> Result<Option<Arc<HSMPool>>, ReconcileError> {
        let name = format!("{}-pool", device.name_any());
        if let Some(pool) =
            self.caches.pools.get(&ObjectRef::new(&name).within(&self.options.namespace))
        {
            return Ok(Some(pool));
        }
        let mut pool = HSMPool::new(&name, HSMPoolSpec::default());
        pool.metadata.labels = Some(pods::labels(device, "pool"));
        pool.metadata.owner_references = Some(Vec::from_iter(device.controller_owner_ref(&())));
        let created = match self.pools().create(&posting(), &pool).await {
            Err(error) if crate::runtime::status::is_overtaken(&error) => {
                self.pools().get(&name).await
            }
            created => created,
        };
        let created = unless_overtaken(created).map_err(|error| {
            ReconcileError::failed(format!("the HSMPool {name} can't be made"), error)
        });
        Ok(created?.map(Arc::new))
    }

    /// Says whether the pool now has this status.
    async fn store_pool(
        &self,
        device: &HSMDevice,
        pool: &HSMPool,
        plan: PoolPlan,
        health: Option<&Health>,
    ) -> Result<bool, ReconcileError> {
        let PoolPlan { mut status, mut notices, .. } = plan;
        if let Some(health) = health {
            [status.members, status.present_members, status.write_quorum] = health.counts();
            notices
                .extend(status.aggregated_devices.iter_mut().filter_map(|it| health.describe(it)));
        }
        if pool.status.as_ref() == Some(&status) {
            return Ok(true);
        }
        let written = write_status(&self.pools(), pool, &status).await;
        let written = written.map_err(|error| {
            ReconcileError::failed(
                format!("the HSMPool {} can't be written", pool.name_any()),
                error,
            )
        })?;
        for notice in notices.into_iter().filter(|_| written.is_some()) {
            notice.publish(&self.client, device).await;
        }
        Ok(written.is_some())
    }
}

async fn join_a_blank_device(store: &Store, health: &Health) -> Result<(), ReconcileError> {
    let may_grow = health.report.writes.is_ok()
        && health.report.set.as_ref().is_some_and(|set| !set.is_changing());
    let mut devices = health.report.devices.iter().filter(|_| may_grow);
    let Some(blank) = devices.find(|it| it.present && it.standing == Standing::Blank) else {
        return Ok(());
    };
    tracing::info!(device = blank.name, "a blank device joins, as autoJoin is set");
    store
        .configure(SetChange::Add(blank.name.clone()))
        .await
        .map_err(|error| ReconcileError::failed(format!("{} can't join", blank.name), error))
}
