//! Being the token service of a registry that runs Distribution.
//!
//! A pull secret holds a password for this service. The password states what it allows and when it
//! ends, under a MAC, so that nothing is stored and any replica can check it.

#[cfg(feature = "token-service")]
mod service;
#[cfg_attr(not(feature = "token-service"), allow(dead_code, reason = "only the service checks"))]
mod signer;

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;

#[cfg(feature = "token-service")]
pub use self::service::{SignerSource, token_service};
use self::signer::Rights;
pub use self::signer::Signer;
use crate::{Credential, Error, Source};

/// Where the signer is kept on the devices. Its key `certificate` is the registry's `rootcertbundle`.
pub const SIGNER_PATH: &str = "hsm-secrets/registry-signer";

/// A password for our own token service.
pub struct SelfHosted {
    signer: Signer,
    rights: Rights,
    lifetime: Duration,
}

impl SelfHosted {
    /// `service` is the registry's `auth.token.service`. The repositories' names are literal.
    pub fn new(
        signer: Signer,
        service: &str,
        username: &str,
        pull: &[String],
        push: &[String],
        lifetime: Duration,
    ) -> Self {
        let rights = Rights {
            service: service.into(),
            user: username.into(),
            pull: pull.into(),
            push: push.into(),
            expires: 0,
        };
        Self { signer, rights, lifetime }
    }
}

#[async_trait]
impl Source for SelfHosted {
    async fn fetch(&self, now: Timestamp) -> Result<Credential, Error> {
        let expires = now
            .checked_add(self.lifetime)
            .map_err(|_| Error::Invalid("the lifetime is too long".into()))?;
        let password =
            self.signer.password(&Rights { expires: expires.as_second(), ..self.rights.clone() });
        Ok(Credential::new(&self.rights.user, password, Some(expires)))
    }
}
