//! The key of the API's tokens.

use hsm_core::{SecretValue, random_bytes};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, Client, api::ObjectMeta};

use crate::{Error, runtime::error::describe};

pub(crate) const SESSION_SECRET: &str = "hsm-api-session-key";
const SESSION_FIELD: &str = "key";

/// The key of the API's tokens, which replicas share through a Secret. The first one makes it.
pub async fn session_key(client: &Client, namespace: &str) -> Result<SecretValue, Error> {
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    let obtain = async {
        if let Some(found) = secrets.get_opt(SESSION_SECRET).await? {
            return Ok(found);
        }
        let fresh = Secret {
            metadata: ObjectMeta { name: Some(SESSION_SECRET.into()), ..ObjectMeta::default() },
            data: Some([(SESSION_FIELD.into(), ByteString(random_bytes::<32>().into()))].into()),
            ..Secret::default()
        };
        match secrets.create(&Default::default(), &fresh).await {
            Err(kube::Error::Api(status)) if status.code == 409 => {
                secrets.get(SESSION_SECRET).await
            }
            created => created,
        }
    };
    let failed = |cause| Error::SessionKey(format!("{namespace}/{SESSION_SECRET}"), cause);
    let key = obtain
        .await
        .map_err(|error| failed(describe(&error)))?
        .data
        .and_then(|mut data| data.remove(SESSION_FIELD));
    key.filter(|key| key.0.len() >= 32)
        .map(|key| key.0.into())
        .ok_or_else(|| failed("it holds no key; delete it".into()))
}
