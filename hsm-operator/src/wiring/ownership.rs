//! What the owner does, and how it hands over.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use hsm_api::{Owner, Replicas};
use hsm_daemon::Stop;
use hsm_k8s::{Election, Holder, Installer};
use hsm_store::State;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::Delivery;
use crate::run::ask_node;

/// How long changes in progress may hold up a hand-over.
const LAST_CHANGES: Duration = Duration::from_secs(8);

/// If the Lease can't be given up, it runs out.
const RELEASE: Duration = Duration::from_secs(3);

/// The store asks the devices as often.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Ownership {
    pub(super) installer: Arc<Installer>,
    pub(super) delivery: Delivery,
    /// Where the API sends changes.
    pub(super) owner: watch::Sender<Owner>,
    pub(super) replicas: Replicas,
}

/// A replica's name in the Lease, which tells the others where its API is.
pub(crate) fn identity(pod: &str, api: SocketAddr) -> String {
    format!("{pod}@{api}")
}

fn address_in(identity: &str) -> Option<SocketAddr> {
    identity.rsplit_once('@')?.1.parse().ok()
}

fn is_ours(holder: &Holder) -> bool {
    matches!(holder, Holder::Us(_))
}

impl Ownership {
    /// Ends only with an error. After `stop` it still follows who the owner is.
    pub(super) async fn run(
        &self,
        election: Election,
        stop: &Stop,
        handed_over: &Stop,
    ) -> Result<()> {
        let (holder, resigned) = (election.holder(), Stop::new());
        let serve_and_leave = async {
            stop.run_until_cancelled(self.serve_terms(holder.clone())).await.transpose()?;
            self.direct(&holder.borrow(), stop);
            drop(timeout(LAST_CHANGES, self.replicas.until_idle()).await);
            resigned.cancel();
            drop(timeout(RELEASE, holder.clone().wait_for(|it| !is_ours(it))).await);
            handed_over.cancel();
            std::future::pending().await
        };
        let direct = async {
            let mut holder = holder.clone();
            loop {
                self.direct(&holder.borrow_and_update(), stop);
                holder.changed().await?;
            }
        };
        tokio::select! {
            failed = self.tell_quorum(election.quorum()) => failed,
            never = election.run(resigned.cancelled()) => match never {},
            failed = serve_and_leave => failed,
            failed = direct => failed,
        }
    }

    async fn tell_quorum(&self, has_quorum: watch::Sender<Option<bool>>) -> Result<()> {
        let store = &self.delivery.store;
        loop {
            let report = store.last_report().await?;
            has_quorum.send_replace(match store.health(&report).state {
                State::Unavailable => report.is_complete().then_some(false),
                State::Unformed => report.writes.is_ok().then_some(true),
                _ => Some(true),
            });
            sleep(LOOK_EVERY).await;
        }
    }

    fn direct(&self, holder: &Holder, stop: &Stop) {
        let owner = match holder {
            Holder::Us(_) if !stop.is_cancelled() => Owner::Here,
            Holder::Other(identity) => address_in(identity).map_or(Owner::Nobody, Owner::At),
            _ => Owner::Nobody,
        };
        self.owner.send_if_modified(|known| std::mem::replace(known, owner) != owner);
    }

    async fn serve_terms(&self, mut holder: watch::Receiver<Holder>) -> Result<Infallible> {
        loop {
            drop(holder.wait_for(is_ours).await?);
            let identity = &self.installer.identities().client;
            let maintaining = self
                .installer
                .maintain(&self.delivery.store, holder.clone(), |at| ask_node(identity, at));
            tokio::select! {
                biased;
                lost = holder.wait_for(|it| !is_ours(it)) => drop(lost?),
                never = maintaining => match never {},
                failed = self.sync_secrets() => failed?,
            }
        }
    }

    /// Dropping it stops the controllers.
    async fn sync_secrets(&self) -> Result<()> {
        self.delivery.start().await?.run(std::future::pending()).await;
        anyhow::bail!("the controllers have ended")
    }
}
