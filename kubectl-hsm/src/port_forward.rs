//! The way to the operator through the API server.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::{FutureExt, future::select_ok};
use hsm_client::http::{Connector, Stream};
use k8s_openapi::api::core::v1::Pod;
use tokio::time::{sleep, timeout};

use crate::cluster::brief;

const PORT: u16 = 8090;
const DEADLINE: Duration = Duration::from_secs(10);

/// A pod on a dead node looks ready for most of a minute, so the next is tried beside it.
const HEAD_START: Duration = Duration::from_secs(2);

/// The stream stays inside this process, so no local port is taken.
pub(crate) struct PortForward {
    pods: kube::Api<Pod>,
    /// The replicas, the best first. There is at least one.
    names: Vec<String>,
    /// The one that answered last.
    first: AtomicUsize,
}

impl PortForward {
    pub(crate) fn new(pods: kube::Api<Pod>, names: Vec<String>) -> Self {
        Self { pods, names, first: AtomicUsize::new(0) }
    }

    async fn open(&self, pod: &str) -> Result<Box<dyn Stream>> {
        let mut forward =
            timeout(DEADLINE, self.pods.portforward(pod, &[PORT])).await?.map_err(brief)?;
        Ok(Box::new(forward.take_stream(PORT).context("it gives no stream")?))
    }
}

#[async_trait]
impl Connector for PortForward {
    async fn connect(&self) -> Result<Box<dyn Stream>, hsm_client::Error> {
        let order = self.names.iter().enumerate().cycle().skip(self.first.load(Relaxed));
        let attempts = (0..).zip(order.take(self.names.len())).map(|(turn, (at, pod))| {
            let attempt = async move {
                sleep(turn * HEAD_START).await;
                let failed = || format!("the port-forward to the pod {pod} has failed");
                anyhow::Ok((at, self.open(pod).await.with_context(failed)?))
            };
            attempt.boxed()
        });
        let opened = select_ok(Vec::from_iter(attempts)).await;
        let ((at, stream), _) = opened
            .map_err(|cause| hsm_client::Error::Unreachable("the operator".into(), cause.into()))?;
        self.first.store(at, Relaxed);
        Ok(stream)
    }
}
