//! Google Artifact Registry.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use zeroize::Zeroizing;

use super::{
    Http, Workload,
    http::{Call, at},
    segment, text,
};
use crate::{Credential, Error, Source};

const USER: &str = "oauth2accesstoken";
const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

/// An access token by workload identity federation. It has all the rights of its identity.
pub struct ArtifactRegistry {
    http: Http,
    workload: Arc<dyn Workload>,
    audience: String,
    urls: [String; 2],
    provider: String,
    impersonate: Option<String>,
}

impl ArtifactRegistry {
    /// The URLs are those of STS and of IAM Credentials. An empty `audience` means the provider's usual one.
    pub fn new(
        http: Http,
        workload: Arc<dyn Workload>,
        audience: &str,
        urls: [&str; 2],
        provider: &str,
        impersonate: Option<&str>,
    ) -> Self {
        let provider = format!("//iam.googleapis.com/{provider}");
        let audience =
            if audience.is_empty() { format!("https:{provider}") } else { audience.into() };
        Self {
            http,
            workload,
            audience,
            urls: urls.map(Into::into),
            provider,
            impersonate: impersonate.map(Into::into),
        }
    }
}

#[async_trait]
impl Source for ArtifactRegistry {
    async fn fetch(&self, now: Timestamp) -> Result<Credential, Error> {
        let ([sts, iam], subject) = (&self.urls, self.workload.token(&self.audience).await?);
        let exchange = Call::form(
            "Google's STS",
            at(sts, "/v1/token"),
            &[
                ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
                ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
                ("subject_token_type", "urn:ietf:params:oauth:token-type:jwt"),
                ("subject_token", text(&subject)),
                ("scope", SCOPE),
                ("audience", &self.provider),
            ],
        );
        let answer = self.http.send(exchange, now).await?;
        let federated = answer.token("/access_token")?;
        let Some(account) = &self.impersonate else {
            let expires = answer.field("/expires_in", |it| {
                now.checked_add(SignedDuration::from_secs(it.as_i64()?)).ok()
            })?;
            return Ok(Credential::new(USER, federated, Some(expires)));
        };
        let url = at(
            iam,
            &format!(
                "/v1/projects/-/serviceAccounts/{}:generateAccessToken",
                segment("impersonate", account)?
            ),
        );
        let call = Call::post(
            "Google's IAM",
            url,
            "application/json",
            json!({ "scope": [SCOPE], "lifetime": "3600s" }).to_string(),
        );
        let bearer = Zeroizing::new(format!("Bearer {}", text(&federated)));
        let answer = self.http.send(call.header("Authorization", &bearer), now).await?;
        let expires = answer.field("/expireTime", |it| it.as_str()?.parse().ok())?;
        Ok(Credential::new(USER, answer.token("/accessToken")?, Some(expires)))
    }
}
