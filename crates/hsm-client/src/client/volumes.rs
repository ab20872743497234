//! The CSI plugin's calls. They are no part of the public API.

use hsm_core::SecretPath;
use hyper::Method;

use super::{Call, Client};
use crate::{Error, wire::volumes::Reading};

#[doc(hidden)]
impl Client {
    /// Reads a secret with a pod's own token.
    pub async fn read_for_volume(&self, path: &SecretPath) -> Result<Reading, Error> {
        let call = Call::outside_the_api(Method::GET, "/volumes/v1/secrets").segment(path.as_str());
        self.send(&call, self.token(None).await?.as_ref()).await
    }

    /// Waits a while for a change, and gives the tickets whose secrets should be read again.
    pub async fn outdated_tickets(&self, tickets: &[String]) -> Result<Vec<String>, Error> {
        let call = Call::outside_the_api(Method::POST, "/volumes/v1/changes").body(&tickets);
        self.send(&call, None).await
    }
}
