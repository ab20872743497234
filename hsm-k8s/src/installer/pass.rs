//! One pass over the installation: each plan is made from the caches, and carried out.

use std::{sync::Arc, time::Duration};

use hsm_store::{SetChange, Standing, Store};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Api, ResourceExt};

use super::{
    Installer,
    choice::{INSTALLED, NOT_UNIQUE, the_one},
    health::Health,
    nodes::Nodes,
    spec::check_cluster,
};
use crate::{
    HSMCluster, HSMClusterStatus,
    runtime::{
        error::ReconcileError,
        events::Notice,
        status::{Verdict, write_status},
    },
};

pub(super) const RETRY: Duration = Duration::from_secs(5);

/// Timers run on a clock that may leap, and a pass that finds nothing to do writes nothing.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// What a pass has run into.
pub(super) struct Outcome {
    /// Why the installation is not ready.
    pub(super) obstacles: Vec<String>,
    pub(super) pause: Duration,
}

impl Outcome {
    pub(super) fn note<T>(&mut self, result: Result<T, ReconcileError>) -> Option<T> {
        result.map_err(|error| self.hinder(error.report())).ok()
    }

    pub(super) fn hinder(&mut self, obstacle: String) {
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
            let devices = self.keep_devices(&cluster, nodes, health, &mut outcome).await;
            devices.record(&mut status.conditions, "Devices", &*cluster, Timestamp::now());
            if let Some(verdict) = self.judge_authorization().await {
                verdict.record(
                    &mut status.conditions,
                    "Authorization",
                    &*cluster,
                    Timestamp::now(),
                );
            }
            if let Some(health) = health {
                outcome.note(self.keep_budget(&cluster, health).await);
            }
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
