//! The pull secret. Its annotations decide when it is renewed, so a restart loses nothing.

use hsm_registry::Credential;
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{ResourceExt, api::ObjectMeta};
use serde_json::json;
use zeroize::Zeroizing;

use crate::{names::short_hash, runtime::known::Key};

pub(super) const LABEL: &str = "hsm.j5t.io/pull-secret";
const BINDING: &str = "hsm.j5t.io/pull-binding";
const ACCOUNT: &str = "hsm.j5t.io/service-account";
const REFRESHED: &str = "hsm.j5t.io/refreshed";
const EXPIRES: &str = "hsm.j5t.io/expires";
const SEAL: &str = "hsm.j5t.io/inputs";
const FIELD: &str = ".dockerconfigjson";

/// What a Secret says of its credential.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Held {
    pub(super) account: String,
    pub(super) refreshed: Option<Timestamp>,
    pub(super) expires: Option<Timestamp>,
}

pub(super) fn name(binding: &str) -> String {
    let name = format!("hsm-pull-{binding}");
    match name.get(..236).filter(|_| name.len() > 253) {
        Some(start) => format!("{}-{}", start.trim_end_matches('.'), short_hash(binding)),
        None => name,
    }
}

/// A copy under another name is not ours.
pub(super) fn binding_of(secret: &Secret) -> Option<Key> {
    let binding = secret.annotations().get(BINDING).filter(|it| name(it) == secret.name_any())?;
    Some(Key { namespace: secret.namespace()?, name: binding.clone() })
}

pub(super) fn held(secret: &Secret) -> Held {
    let time = |name| secret.annotations().get(name)?.parse().ok();
    Held {
        account: secret.annotations().get(ACCOUNT).cloned().unwrap_or_default(),
        refreshed: time(REFRESHED),
        expires: time(EXPIRES),
    }
}

fn config(secret: &Secret) -> &[u8] {
    secret.data.as_ref().and_then(|data| data.get(FIELD)).map_or(&[], |value| &value.0)
}

/// A credential that ends is random, so its hash allows no guessing. A stored one is left out.
fn seal(inputs: &str, secret: &Secret) -> String {
    let Held { refreshed, expires, .. } = held(secret);
    let config = expires.map(|_| String::from_utf8_lossy(config(secret)));
    short_hash(&Zeroizing::new(format!("{inputs} {refreshed:?} {expires:?} {config:?}")))
}

/// Whether it was made from these inputs, and has not been edited since.
pub(super) fn is_from(secret: &Secret, inputs: &str) -> bool {
    secret.annotations().get(SEAL) == Some(&seal(inputs, secret))
        && secret.labels().contains_key(LABEL)
}

pub(super) fn holds_the_same(a: &Secret, b: &Secret) -> bool {
    config(a) == config(b)
}

pub(super) fn build(
    binding: &Key,
    account: &str,
    server: &str,
    credential: &Credential,
    inputs: &str,
    now: Timestamp,
) -> Secret {
    let password = String::from_utf8_lossy(credential.password.expose());
    let auth = ByteString(format!("{}:{password}", credential.username).into());
    let config = json!({ "auths": { server: { "username": credential.username, "password": password, "auth": auth } } });
    let seconds = |time: Timestamp| format!("{time:.0}");
    let annotations =
        [(BINDING, binding.name.clone()), (ACCOUNT, account.into()), (REFRESHED, seconds(now))];
    let annotations =
        annotations.into_iter().chain(credential.expires.map(|it| (EXPIRES, seconds(it))));
    let mut secret = Secret {
        metadata: ObjectMeta {
            name: Some(name(&binding.name)),
            namespace: Some(binding.namespace.clone()),
            labels: Some([(LABEL.into(), "true".into())].into()),
            annotations: Some(annotations.map(|(name, text)| (name.into(), text)).collect()),
            ..ObjectMeta::default()
        },
        type_: Some("kubernetes.io/dockerconfigjson".into()),
        data: Some([(FIELD.into(), ByteString(config.to_string().into()))].into()),
        ..Secret::default()
    };
    let seal = seal(inputs, &secret);
    secret.annotations_mut().insert(SEAL.into(), seal);
    secret
}
