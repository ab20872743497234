//! Amazon Elastic Container Registry.

use std::sync::Arc;

use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use zeroize::Zeroizing;

use super::{
    Http, Workload,
    http::{Call, at},
    signature::Signing,
    text,
};
use crate::{Credential, Error, Source};

const JSON: &str = "application/x-amz-json-1.1";
const TARGET: &str = "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken";

/// A token for a region's registries, by workload identity. It has all of the role's rights there.
pub struct Ecr {
    http: Http,
    workload: Arc<dyn Workload>,
    audience: String,
    urls: [String; 2],
    region: String,
    role_arn: String,
    session: String,
}

impl Ecr {
    /// The URLs are those of STS and of ECR's API. `session` is any text that names who asks.
    pub fn new(
        http: Http,
        workload: Arc<dyn Workload>,
        audience: &str,
        urls: [&str; 2],
        region: &str,
        role_arn: &str,
        session: &str,
    ) -> Self {
        let fit =
            session.chars().map(|c| if c.is_ascii_alphanumeric() || c == '.' { c } else { '-' });
        let session = "hsm-".chars().chain(fit).take(64).collect();
        Self {
            http,
            workload,
            audience: audience.into(),
            urls: urls.map(Into::into),
            region: region.into(),
            role_arn: role_arn.into(),
            session,
        }
    }
}

#[async_trait]
impl Source for Ecr {
    async fn fetch(&self, now: Timestamp) -> Result<Credential, Error> {
        let ([sts, ecr], identity) = (&self.urls, self.workload.token(&self.audience).await?);
        let assume = Call::form(
            "AWS STS",
            at(sts, "/"),
            &[
                ("Action", "AssumeRoleWithWebIdentity"),
                ("Version", "2011-06-15"),
                ("RoleArn", &self.role_arn),
                ("RoleSessionName", &self.session),
                ("WebIdentityToken", text(&identity)),
                ("DurationSeconds", "900"),
            ],
        );
        let role = self.http.send(assume, now).await?;
        let (key_id, secret_key, session) =
            (role.xml("AccessKeyId")?, role.xml("SecretAccessKey")?, role.xml("SessionToken")?);

        let call = Call::post("ECR", at(ecr, "/"), JSON, "{}".into());
        let host = call
            .request
            .uri_ref()
            .and_then(|it| it.authority())
            .map(ToString::to_string)
            .unwrap_or_default();
        let signing = Signing {
            key_id: &key_id,
            secret_key: &secret_key,
            region: &self.region,
            service: "ecr",
            time: now,
        };
        let date = signing.date();
        let headers = [
            ("content-type", JSON),
            ("host", &host),
            ("x-amz-date", &date),
            ("x-amz-security-token", &session),
            ("x-amz-target", TARGET),
        ];
        let call = call.header("authorization", &signing.authorization("POST", &headers, "{}"));
        let answer = self
            .http
            .send(
                headers[1..].iter().fold(call, |call, (name, value)| call.header(name, value)),
                now,
            )
            .await?;

        let expires = answer.field("/authorizationData/0/expiresAt", |it| {
            Timestamp::from_duration(jiff::SignedDuration::try_from_secs_f64(it.as_f64()?).ok()?)
                .ok()
        })?;
        answer.field("/authorizationData/0/authorizationToken", |it| {
            let pair = Zeroizing::new(STANDARD.decode(it.as_str()?).ok()?);
            let (user, password) = str::from_utf8(&pair).ok()?.split_once(':')?;
            Some(Credential::new(user, password, Some(expires)))
        })
    }
}
