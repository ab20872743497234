//! From what is allowed to the source that gives it. Every host here is the administrator's, or the cloud's own.

use std::sync::Arc;

use async_trait::async_trait;
use hsm_core::{SecretPath, SecretValue, SetId, Versioned};
use hsm_registry::{
    Acr, ArtifactRegistry, AzureLogin, Ecr, Error, Http, SelfHosted, Signer, Source, Workload,
};
use hsm_store::{Condition, Edit, Found};
use k8s_openapi::api::{
    authentication::v1::{TokenRequest, TokenRequestSpec},
    core::v1::ServiceAccount,
};
use kube::Api;

use super::order::{self, Identity, Wish};
use crate::{
    AcrSource, AzureEnvironment, AzureSettings, HSMPullBindingSpec, HSMRegistrySpec,
    access::guarded_store::Writable,
    runtime::{
        error::{ReconcileError, describe},
        known::Key,
    },
};

/// The shortest that Kubernetes issues.
const TOKEN_SECONDS: i64 = 600;

struct Account(Api<ServiceAccount>, String);

#[async_trait]
impl Workload for Account {
    async fn token(&self, audience: &str) -> Result<SecretValue, Error> {
        // With no audience, the token would be good for the API server itself.
        if audience.is_empty() {
            return Err(Error::Invalid("no token is issued without an audience".into()));
        }
        let spec = TokenRequestSpec {
            audiences: vec![audience.into()],
            expiration_seconds: Some(TOKEN_SECONDS),
            ..Default::default()
        };
        let issued = self
            .0
            .create_token_request(
                &self.1,
                &Default::default(),
                &TokenRequest { spec, ..Default::default() },
            )
            .await;
        let issued = issued.map_err(|error| {
            Error::unavailable(
                format!("the ServiceAccount {} gets no token: {}", self.1, describe(&error)),
                None,
            )
        })?;
        Ok(issued.status.map(|it| it.token).unwrap_or_default().into())
    }
}

/// Everything that a credential is made from.
pub(super) struct Order<'a> {
    pub(super) binding: &'a Key,
    pub(super) spec: &'a HSMPullBindingSpec,
    pub(super) wish: Wish<'a>,
    pub(super) identity: Identity,
    pub(super) registry: HSMRegistrySpec,
    /// The stored credential, or the signer.
    pub(super) stored: Option<Stored>,
}

/// A secret, and the set that holds it.
pub(super) struct Stored {
    content: Arc<Versioned>,
    pub(super) set: Option<SetId>,
}

impl Order<'_> {
    /// JSON, so that no two differ only in where one field ends.
    pub(super) fn inputs(&self) -> String {
        let mut settings = self.registry.clone();
        settings.renew_at_percent = None;
        // A restore keeps the signer's version and second, and is no reason for new passwords.
        let revision =
            self.stored.as_ref().map(|Stored { content, .. }| match self.spec.self_hosted {
                Some(_) => format!("{} {}", content.version, content.written_at_ms / 1000),
                None => content.revision.to_string(),
            });
        crate::names::short_hash(
            &serde_json::json!([self.spec, self.identity, settings, revision]).to_string(),
        )
    }

    pub(super) fn source(&self, accounts: Api<ServiceAccount>) -> Result<Box<dyn Source>, Error> {
        let Self { spec, registry, .. } = self;
        let asker = format!("{}.{}", self.binding.namespace, self.binding.name);
        let stored = self.stored.as_ref().map(|it| &it.content.secret);
        if let Some((keys, secret)) = spec.stored.as_ref().zip(stored) {
            let (user, password) = (keys.username_key.as_deref(), keys.password_key.as_deref());
            return Ok(Box::new(hsm_registry::Stored::new(
                secret,
                user.unwrap_or("username"),
                password.unwrap_or("password"),
            )?));
        }
        if let (Some(asked), Some(settings), Some(secret)) =
            (&spec.self_hosted, &registry.self_hosted, stored)
        {
            let (service, lifetime) = (
                settings.service.as_ref().unwrap_or(&registry.server),
                order::lifetime(registry).map_err(|invalid| Error::Invalid(invalid.to_string()))?,
            );
            let push = if asked.push { &asked.repositories[..] } else { &[] };
            return Ok(Box::new(SelfHosted::new(
                Signer::from_secret(secret)?,
                service,
                &asker,
                &asked.repositories,
                push,
                lifetime,
            )));
        }
        let (http, workload) = (
            Http::new(&registry.ca_bundle)?,
            Arc::new(Account(accounts, self.wish.account.into())),
        );
        let or = |given: &Option<String>, usual: &str| given.clone().unwrap_or(usual.into());
        if let Some((asked, aws)) = spec.ecr.as_ref().zip(registry.aws.as_ref()) {
            let (region, domain) = (
                &aws.region,
                if aws.region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" },
            );
            let sts = or(&aws.sts_url, &format!("https://sts.{region}.{domain}"));
            let ecr = or(&aws.ecr_url, &format!("https://api.ecr.{region}.{domain}"));
            return Ok(Box::new(Ecr::new(
                http,
                workload,
                self.audience("sts.amazonaws.com"),
                [&sts, &ecr],
                region,
                &asked.role_arn,
                &asker,
            )));
        }
        if let Some((asked, google)) = spec.artifact_registry.as_ref().zip(registry.google.as_ref())
        {
            let (sts, iam) = (
                or(&google.sts_url, "https://sts.googleapis.com"),
                or(&google.iam_url, "https://iamcredentials.googleapis.com"),
            );
            return Ok(Box::new(ArtifactRegistry::new(
                http,
                workload,
                &registry.audience,
                [&sts, &iam],
                &google.provider,
                asked.impersonate.as_deref(),
            )));
        }
        let azure = spec
            .acr
            .as_ref()
            .zip(registry.azure.as_ref())
            .and_then(|(asked, azure)| self.acr(http, workload, asked, azure));
        Ok(Box::new(
            azure.ok_or(Error::Invalid("the HSMRegistry does not fit this binding".into()))?,
        ))
    }

    fn audience<'a>(&'a self, usual: &'a str) -> &'a str {
        if self.registry.audience.is_empty() { usual } else { &self.registry.audience }
    }

    fn acr(
        &self,
        http: Http,
        workload: Arc<dyn Workload>,
        asked: &AcrSource,
        azure: &AzureSettings,
    ) -> Option<Acr> {
        let (authority, resource, audience) = match azure.environment {
            AzureEnvironment::USGovernmentCloud => (
                "login.microsoftonline.us",
                "https://management.usgovcloudapi.net",
                "api://AzureADTokenExchangeUSGov",
            ),
            AzureEnvironment::ChinaCloud => (
                "login.chinacloudapi.cn",
                "https://management.chinacloudapi.cn",
                "api://AzureADTokenExchangeChina",
            ),
            AzureEnvironment::PublicCloud | AzureEnvironment::AirgappedCloud => (
                "login.microsoftonline.com",
                "https://management.azure.com",
                "api://AzureADTokenExchange",
            ),
            _ => return None,
        };
        let (authority, resource) =
            azure.cloud_config.as_ref().map_or((authority, resource), |it| {
                (&it.entra_authority_host, &it.resource_manager_audience)
            });
        let url = |host: &str| {
            if host.contains("://") { host.to_owned() } else { format!("https://{host}") }
        };
        let login = match self.identity.clone() {
            Identity::Workload { client, tenant } => AzureLogin::Workload {
                workload,
                audience: self.audience(audience).into(),
                authority_url: url(authority),
                tenant_id: tenant,
                client_id: client,
            },
            Identity::Managed(it) => {
                match (azure.managed_identity_url.clone()?, it.client_id.is_empty()) {
                    (metadata_url, true) => AzureLogin::ManagedByResourceId {
                        metadata_url,
                        resource_id: it.resource_id,
                    },
                    (metadata_url, false) => {
                        AzureLogin::ManagedByClientId { metadata_url, client_id: it.client_id }
                    }
                }
            }
            Identity::None | Identity::Named(_) => return None,
        };
        let server = &self.registry.server;
        Some(Acr::new(
            http,
            server,
            &url(azure.registry_url.as_ref().unwrap_or(server)),
            &asked.scope,
            resource,
            login,
        ))
    }
}

impl Stored {
    pub(super) fn of(
        path: &SecretPath,
        read: Result<Found, hsm_store::Error>,
    ) -> Result<Self, ReconcileError> {
        let found = read.map_err(|error| {
            ReconcileError::failed(format!("the devices can't tell what {path} holds"), error)
        })?;
        let absent = || ReconcileError::blocked(format!("no secret is stored at {path}"));
        Ok(Self {
            content: found.secret.ok_or_else(absent)?,
            set: found.set.map(|it| it.lineage()),
        })
    }
}

/// Makes it if its absence is proven and `may_make` agrees, once even among rivals.
pub(super) async fn signer(
    stored: &Writable<'_>,
    may_make: impl FnOnce(SetId) -> Result<(), ReconcileError>,
) -> Result<Stored, ReconcileError> {
    if let Ok(found) = stored.current().await
        && found.secret.is_none()
    {
        let set = found.set.ok_or_else(|| ReconcileError::blocked(
            "no signing key is made on devices that hold no set yet; restore a backup, or write any secret first",
        ))?;
        may_make(set.lineage())?;
        let signer = Signer::generate()
            .map_err(|error| ReconcileError::other("no signing key can be made", error))?;
        match stored.write(Edit::Put(signer), Condition::Absent).await {
            Ok(_) | Err(hsm_store::Error::ConditionFailed { .. }) => {}
            Err(error) => {
                return Err(ReconcileError::failed("the signing key can't be stored", error));
            }
        }
    }
    Stored::of(stored.path(), stored.current().await)
}
