//! A machine's bootstrap token, as a Secret.

use hsm_core::random_bytes;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ObjectMeta, Preconditions},
};
use ring::digest::{SHA256, digest};
use zeroize::Zeroizing;

use super::record_of;
use crate::{HSMMachine, runtime::status::unless_overtaken};

/// It may ask for a certificate, but none is approved for it unless we do.
pub(super) const GROUP: &str = "system:bootstrappers:hsm-secrets";
pub(super) const LABEL: &str = "hsm.j5t.io/bootstrap-token";
pub(super) const MACHINE: &str = "hsm.j5t.io/machine";

/// The state of the machine that it was issued for. Any edit of the spec ends the token.
pub(super) const RECORD: &str = "hsm.j5t.io/record";

/// The one certificate request that it has bought.
pub(super) const SPENT_ON: &str = "hsm.j5t.io/spent-on";

const LIFE: SignedDuration = SignedDuration::from_mins(10);

pub(super) struct Token {
    pub(super) secret: Secret,
    pub(super) text: Zeroizing<String>,
    pub(super) expires: Timestamp,
}

pub(super) fn api(client: &Client) -> Api<Secret> {
    Api::namespaced(client.clone(), "kube-system")
}

pub(super) fn secret_name(id: &str) -> String {
    format!("bootstrap-token-{id}")
}

pub(super) fn field<'a>(token: &'a Secret, key: &str) -> Option<&'a str> {
    str::from_utf8(&token.data.as_ref()?.get(key)?.0).ok()
}

pub(super) fn expiry(token: &Secret) -> Timestamp {
    field(token, "expiration").and_then(|text| text.parse().ok()).unwrap_or_default()
}

fn base36(mut number: u128, digits: usize) -> String {
    let digit = |_| {
        let last = u32::try_from(number % 36).ok().and_then(|it| char::from_digit(it, 36));
        number /= 36;
        last
    };
    (0..digits).filter_map(digit).collect()
}

impl Token {
    /// A machine's id is always the same, so it can't have two tokens, however requests overlap.
    pub(super) fn new(machine: &HSMMachine, now: Timestamp) -> Self {
        let hash = digest(&SHA256, machine.uid().unwrap_or_default().as_bytes());
        let id = base36(hash.as_ref().first_chunk().copied().map_or(0, u128::from_be_bytes), 6);
        let private = Zeroizing::new(base36(u128::from_ne_bytes(random_bytes()), 16));
        let expires = Timestamp::from_second((now + LIFE).as_second()).unwrap_or(now);
        let data = [
            ("token-id", &*id),
            ("token-secret", &private),
            ("expiration", &expires.to_string()),
            ("usage-bootstrap-authentication", "true"),
            ("auth-extra-groups", GROUP),
        ];
        let secret = Secret {
            metadata: ObjectMeta {
                name: Some(secret_name(&id)),
                labels: Some([(LABEL.into(), "true".into())].into()),
                annotations: Some(
                    [(MACHINE.into(), machine.name_any()), (RECORD.into(), record_of(machine))]
                        .into(),
                ),
                owner_references: Some(Vec::from_iter(machine.owner_ref(&()))),
                ..ObjectMeta::default()
            },
            type_: Some("bootstrap.kubernetes.io/token".into()),
            data: Some(data.map(|(key, text)| (key.into(), ByteString(text.into()))).into()),
            ..Secret::default()
        };
        Self { secret, text: format!("{id}.{}", *private).into(), expires }
    }
}

/// Deletes this very version, and not one that has taken its place.
pub(super) async fn delete(client: &Client, token: &Secret) -> kube::Result<()> {
    let this_one = Preconditions { resource_version: token.resource_version(), uid: token.uid() };
    unless_overtaken(
        api(client)
            .delete(&token.name_any(), &DeleteParams::default().preconditions(this_one))
            .await,
    )
    .map(drop)
}
