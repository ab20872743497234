//! The token service of self-hosted registries, with its keys on the devices.

use std::sync::Arc;

use async_trait::async_trait;
use axum::Router;
use hsm_registry::{SIGNER_PATH, Signer, SignerSource, token_service};
use hsm_store::Store;

struct OnDevices(Store);

#[async_trait]
impl SignerSource for OnDevices {
    async fn signer(&self) -> Option<Signer> {
        let stored = self.0.get(&SIGNER_PATH.parse().ok()?).await.ok()?.secret?;
        Signer::from_secret(&stored.secret).ok()
    }
}

pub(crate) fn routes(store: &Store) -> Router {
    token_service(Arc::new(OnDevices(store.clone())))
}
