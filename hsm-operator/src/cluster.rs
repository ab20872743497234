//! The way to the Kubernetes API.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

pub(crate) struct Cluster {
    pub(crate) client: Client,
    /// Of the API server's certificate, as PEM.
    pub(crate) authority: String,
}

pub(crate) async fn connect(kubeconfig: Option<&Path>) -> Result<Cluster> {
    let mut config = match kubeconfig {
        Some(file) => {
            load(file).await.with_context(|| format!("the kubeconfig {file:?} can't be used"))?
        }
        // Its error may quote a kubeconfig, credentials and all.
        None => Config::infer()
            .await
            .ok()
            .context("no cluster was found; give --kubeconfig, or --no-sync")?,
    };
    if hsm_client::http::is_loopback(&config.cluster_url) {
        config.proxy_url = None;
    }
    let roots = config.root_cert.iter().flatten().map(|der| pem::Pem::new("CERTIFICATE", &**der));
    let authority = pem::encode_many(&roots.collect::<Vec<_>>());
    let client =
        hsm_trust::kubernetes_client(config).context("the Kubernetes client can't be set up")?;
    Ok(Cluster { client, authority })
}

async fn load(file: &Path) -> Result<Config> {
    let kubeconfig = Kubeconfig::read_from(file).map_err(|error| match error {
        KubeconfigError::ReadConfig(cause, _) => anyhow!(cause),
        // The parser would quote the file.
        _ => anyhow!("it is not a valid kubeconfig; check it with `kubectl config view`"),
    })?;
    Ok(Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?)
}
