//! The way to the operator through the API server.

use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use hsm_client::http::{Connector, Stream};
use k8s_openapi::api::core::v1::Pod;
use tokio::time::timeout;

use crate::cluster::brief;

const PORT: u16 = 8090;
const DEADLINE: Duration = Duration::from_secs(10);

/// The stream stays inside this process, so no local port is taken.
pub(crate) struct PortForward {
    pub(crate) pods: kube::Api<Pod>,
    pub(crate) pod: String,
}

impl PortForward {
    async fn open(&self) -> Result<Box<dyn Stream>> {
        let mut forward =
            timeout(DEADLINE, self.pods.portforward(&self.pod, &[PORT])).await?.map_err(brief)?;
        Ok(Box::new(forward.take_stream(PORT).context("it gives no stream")?))
    }
}

#[async_trait]
impl Connector for PortForward {
    async fn connect(&self) -> Result<Box<dyn Stream>, hsm_client::Error> {
        self.open().await.map_err(|error| {
            let cause =
                error.context(format!("the port-forward to the pod {} has failed", self.pod));
            hsm_client::Error::Unreachable("the operator".into(), cause.into())
        })
    }
}
