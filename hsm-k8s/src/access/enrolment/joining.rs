//! What an admitted machine gets: a token to join with, or a secret.

use async_trait::async_trait;
use hsm_core::SecretPath;
use hsm_enrol::{
    Admission, Grants, Refusal,
    wire::{Blob, Bootstrap, Values},
};
use hsm_resources::rules::is_label_text;
use hsm_store::Staleness;
use jiff::Timestamp;
use k8s_openapi::{
    api::{
        authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
        core::v1::{Node, Secret},
    },
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::json;
use tokio::{
    sync::oneshot,
    time::{Duration, timeout},
};

use super::{
    Machines, note, record_of,
    token::{self, Token},
    unavailable,
};
use crate::{
    HSMMachine,
    runtime::{error::describe, status::is_overtaken},
};

/// For the writes, and again for taking them back.
const PATIENCE: Duration = Duration::from_secs(20);

#[async_trait]
impl Grants for Machines {
    async fn join(&self, admission: &Admission) -> Result<Bootstrap, Refusal> {
        let machine = self.check_joining(admission).await?;
        let (this, once, (reply, answer)) =
            (self.clone(), admission.once.clone(), oneshot::channel());
        // It outlives a request that is cut off, to take back what nobody will get.
        tokio::spawn(async move {
            let (token, mut has_spent) = (Token::new(&machine, Timestamp::now()), false);
            let issued =
                timeout(PATIENCE, this.issue(&machine, &token, once.as_deref(), &mut has_spent))
                    .await;
            let issued = issued
                .unwrap_or(Err(Refusal::Unavailable("Kubernetes does not answer in time".into())));
            let has_failed = issued.is_err();
            if reply.send(issued).is_err() || has_failed {
                let undone =
                    timeout(PATIENCE, this.take_back(&machine, &token.secret, has_spent)).await;
                if let Ok(Err(error)) = undone {
                    tracing::warn!(
                        error = describe(&error),
                        "a token that nobody got is left to expire"
                    );
                }
            }
        });
        answer.await.unwrap_or(Err(Refusal::Unavailable("the operator is stopping".into())))
    }

    async fn secret(&self, _: &Admission, path: &SecretPath) -> Result<Values, Refusal> {
        // The machine could not tell a stale value, which may have been replaced or deleted.
        let found = self.store.get_with(path, Staleness::Refuse).await;
        let found = found.map_err(|error| Refusal::Unavailable(error.to_string()))?;
        let stored = found
            .secret
            .ok_or_else(|| Refusal::Denied(format!("no secret is stored at {path}")))?;
        Ok(Values {
            data: stored
                .secret
                .iter()
                .map(|(key, value)| (key.into(), Blob(value.clone())))
                .collect(),
        })
    }
}

impl Machines {
    async fn check_joining(&self, admission: &Admission) -> Result<HSMMachine, Refusal> {
        let name = &admission.name;
        let machine =
            Api::<HSMMachine>::all(self.client.clone()).get_opt(name).await.map_err(unavailable)?;
        let machine = machine
            .filter(HSMMachine::is_admitted)
            .ok_or_else(|| Refusal::Denied(format!("no approved HSMMachine is named {name}")))?;
        if admission.record.as_ref().is_some_and(|judged| *judged != record_of(&machine)) {
            return Err(Refusal::Unavailable("the machine's record has just changed".into()));
        }
        let status = machine.status.clone().unwrap_or_default();
        if admission.once.is_some() && admission.once == status.used_code {
            return Err(Refusal::Denied("the code has been used; ask for a new one".into()));
        }
        let may_return = machine.spec.reenrolment != status.used_reenrolment.unwrap_or_default()
            && !machine.spec.reenrolment.is_empty();
        if !may_return && self.is_registered(name).await.map_err(unavailable)? {
            let cause = format!(
                "a Node named {name} is registered; to enrol it anyway, run `kubectl hsm machine approve {name} --again`"
            );
            return Err(Refusal::Denied(cause));
        }
        if self.any_token_buys_any_name().await.map_err(unavailable)? {
            let cause = "the cluster approves any node certificate for our bootstrap tokens, so none is issued; take \
                         certificatesigningrequests/nodeclient from the group system:bootstrappers";
            return Err(Refusal::Unavailable(cause.into()));
        }
        Ok(machine)
    }

    async fn is_registered(&self, name: &str) -> kube::Result<bool> {
        let nodes = Api::<Node>::all(self.client.clone());
        let labelled =
            ListParams::default().labels(&format!("kubernetes.io/hostname={name}")).limit(1);
        Ok(nodes.get_metadata_opt(name).await?.is_some()
            || is_label_text(name) && !nodes.list_metadata(&labelled).await?.items.is_empty())
    }

    async fn any_token_buys_any_name(&self) -> kube::Result<bool> {
        let attributes = ResourceAttributes {
            group: Some("certificates.k8s.io".into()),
            resource: Some("certificatesigningrequests".into()),
            subresource: Some("nodeclient".into()),
            verb: Some("create".into()),
            ..ResourceAttributes::default()
        };
        let groups = Some(
            ["system:bootstrappers", "system:authenticated", token::GROUP].map(String::from).into(),
        );
        let spec = SubjectAccessReviewSpec {
            groups,
            resource_attributes: Some(attributes),
            ..Default::default()
        };
        let review = Api::all(self.client.clone())
            .create(&Default::default(), &SubjectAccessReview { spec, ..Default::default() })
            .await?;
        Ok(review.status.is_some_and(|it| it.allowed))
    }

    async fn issue(
        &self,
        machine: &HSMMachine,
        token: &Token,
        once: Option<&str>,
        has_spent: &mut bool,
    ) -> Result<Bootstrap, Refusal> {
        let (name, tokens) = (machine.name_any(), token::api(&self.client));
        let failed = |error: kube::Error| match is_overtaken(&error) {
            true => Refusal::Unavailable("another request for this machine came between".into()),
            false => Refusal::Unavailable(format!(
                "Kubernetes did not take the token: {}",
                crate::runtime::error::Refusal::from(error)
            )),
        };
        if let Some(code) = once {
            let version = machine.metadata.resource_version.as_deref();
            note(&self.client, &name, version, json!({ "usedCode": code }))
                .await
                .map_err(failed)?;
            *has_spent = true;
        }
        if let Some(earlier) = tokens.get_opt(&token.secret.name_any()).await.map_err(failed)? {
            if earlier.annotations().get(token::MACHINE) != Some(&name) {
                return Err(Refusal::Denied("another's token has this machine's id; delete its HSMMachine, and make it anew".into()));
            }
            token::delete(&self.client, &earlier).await.map_err(failed)?;
        }
        tokens.create(&Default::default(), &token.secret).await.map_err(failed)?;
        let enrolled = json!({ "enrolledTime": Time(Timestamp::now()), "shownPcrs": null });
        let now = note(&self.client, &name, None, enrolled).await.map_err(failed)?;
        // The earlier token may have used up the reenrolment since that was checked.
        let used = |it: &HSMMachine| it.status.clone().and_then(|status| status.used_reenrolment);
        if used(&now) != used(machine) {
            return Err(Refusal::Unavailable("the machine's record has just changed".into()));
        }
        Ok(Bootstrap {
            token: token.text.as_bytes().to_vec().into(),
            expires: token.expires.to_string(),
            certificate_authority: self.certificate_authority.clone(),
        })
    }

    async fn take_back(
        &self,
        machine: &HSMMachine,
        ours: &Secret,
        has_spent: bool,
    ) -> kube::Result<()> {
        let live = token::api(&self.client).get_opt(&ours.name_any()).await?;
        if let Some(live) = live.filter(|live| live.data == ours.data) {
            token::delete(&self.client, &live).await?;
        }
        if has_spent {
            note(&self.client, &machine.name_any(), None, json!({ "usedCode": null })).await?;
        }
        Ok(())
    }
}
