//! The token service of self-hosted registries, with its keys on the devices.

use std::sync::Arc;

use async_trait::async_trait;
use axum::Router;
use hsm_registry::{SIGNER_PATH, Signer, SignerSource, token_service};
use hsm_store::{Staleness, Store};

struct OnDevices(Store);

#[async_trait]
impl SignerSource for OnDevices {
    async fn signer(&self) -> Option<Signer> {
        // A stale signer could be one that was deleted to end its passwords.
        let found = self.0.get_with(&SIGNER_PATH.parse().ok()?, Staleness::Refuse).await;
        let found =
            found.inspect_err(|error| tracing::warn!(%error, "no registry token is issued"));
        Signer::from_secret(&found.ok()?.secret?.secret).ok()
    }
}

pub(crate) fn routes(store: &Store) -> Router {
    token_service(Arc::new(OnDevices(store.clone())))
}
