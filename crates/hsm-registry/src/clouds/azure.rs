//! Azure Container Registry.

use std::sync::Arc;

use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use hsm_core::SecretValue;
use jiff::Timestamp;
use serde_json::Value;

use super::{
    Http, Workload,
    http::{Call, at, encoded},
    segment, text,
};
use crate::{Credential, Error, Source};

/// What the registry takes as the user of a token.
const USER: &str = "00000000-0000-0000-0000-000000000000";

/// A token for some repositories of an Azure Container Registry.
pub struct Acr {
    http: Http,
    server: String,
    registry_url: String,
    scope: String,
    resource: String,
    login: AzureLogin,
}

/// How to log in to Entra.
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields have Azure's own names")]
pub enum AzureLogin {
    /// With a federated credential.
    Workload {
        workload: Arc<dyn Workload>,
        audience: String,
        authority_url: String,
        tenant_id: String,
        client_id: String,
    },
    /// Through the machine's metadata service.
    ManagedByClientId { metadata_url: String, client_id: String },
    /// The same, by the identity's resource id.
    ManagedByResourceId { metadata_url: String, resource_id: String },
}

impl Acr {
    /// `scope` is a list of `repository:NAME:pull`, with blanks. `resource` is the audience to log in for.
    pub fn new(
        http: Http,
        server: &str,
        registry_url: &str,
        scope: &str,
        resource: &str,
        login: AzureLogin,
    ) -> Self {
        let [server, registry_url, scope, resource] =
            [server, registry_url, scope, resource].map(String::from);
        Self { http, server, registry_url, scope, resource, login }
    }

    async fn log_in(&self, now: Timestamp) -> Result<SecretValue, Error> {
        let managed = |url, id| {
            let query = encoded(&[("api-version", "2018-02-01"), ("resource", &self.resource), id]);
            let request =
                hyper::Request::get(at(url, &format!("/metadata/identity/oauth2/token?{query}")));
            Call {
                service: "Azure's metadata service",
                request,
                body: Default::default(),
                is_metadata: true,
            }
            .header("Metadata", "true")
        };
        let call = match &self.login {
            AzureLogin::ManagedByClientId { metadata_url, client_id } => {
                managed(metadata_url, ("client_id", client_id))
            }
            AzureLogin::ManagedByResourceId { metadata_url, resource_id } => {
                managed(metadata_url, ("msi_res_id", resource_id))
            }
            AzureLogin::Workload { workload, audience, authority_url, tenant_id, client_id } => {
                let url = at(
                    authority_url,
                    &format!("/{}/oauth2/v2.0/token", segment("the tenant's id", tenant_id)?),
                );
                let assertion = workload.token(audience).await?;
                Call::form(
                    "Entra",
                    url,
                    &[
                        ("grant_type", "client_credentials"),
                        ("client_id", client_id),
                        ("scope", &at(&self.resource, "/.default")),
                        (
                            "client_assertion_type",
                            "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
                        ),
                        ("client_assertion", text(&assertion)),
                    ],
                )
            }
        };
        self.http.send(call, now).await?.token("/access_token")
    }
}

fn claims(token: &SecretValue) -> Option<Value> {
    serde_json::from_slice(
        &URL_SAFE_NO_PAD.decode(text(token).split('.').nth(1)?.trim_end_matches('=')).ok()?,
    )
    .ok()
}

#[async_trait]
impl Source for Acr {
    async fn fetch(&self, now: Timestamp) -> Result<Credential, Error> {
        let ask = |path, fields: &[(&str, &str)]| {
            self.http.send(Call::form("the registry", at(&self.registry_url, path), fields), now)
        };
        let (login, service) = (self.log_in(now).await?, ("service", &*self.server));
        let mut exchange =
            vec![("grant_type", "access_token"), service, ("access_token", text(&login))];
        if let AzureLogin::Workload { tenant_id, .. } = &self.login {
            exchange.push(("tenant", tenant_id));
        }
        // This one has all of the identity's rights, and so goes no further.
        let refresh = ask("/oauth2/exchange", &exchange).await?.token("/refresh_token")?;
        let narrowing = [
            ("grant_type", "refresh_token"),
            service,
            ("scope", &self.scope),
            ("refresh_token", text(&refresh)),
        ];
        let answer = ask("/oauth2/token", &narrowing).await?;
        let token = answer.token("/access_token")?;
        let claims = claims(&token).unwrap_or_default();
        let expires = claims["exp"]
            .as_i64()
            .and_then(|it| Timestamp::from_second(it).ok())
            .ok_or_else(|| answer.lacks("expiry"))?;
        if claims["access"].as_array().is_some_and(Vec::is_empty) {
            return Err(Error::Refused(
                "the registry grants none of the scope; give the identity the right to pull".into(),
            ));
        }
        Ok(Credential::new(USER, token, Some(expires)))
    }
}
