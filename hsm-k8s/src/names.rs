//! What Kubernetes accepts as a name, and the names that several controllers share.

// A name goes into a URL, so it is checked here and not left to the API server.
pub(crate) use hsm_core::is_dns_name as is_object_name;
use ring::digest::{SHA256, digest};

/// The key, beside the PIN, of the PIN before it.
pub(crate) const PREVIOUS_PIN: &str = "previousPin";

/// A stored label, so that the schedule moves with the devices. Its '/' keeps it off the Secret.
pub(crate) const GENERATED_AT: &str = "hsm.j5t.io/generated-at";

/// On the Secret: the names of the resources that may write into it, with commas.
pub(crate) const CONSENT: &str = "hsm.j5t.io/accept-from";

/// On a Secret: the id of the set that it was last written from.
pub(crate) const SET: &str = "hsm.j5t.io/set";

/// On each Secret that we deliver.
pub(crate) const MANAGED_BY: (&str, &str) = ("managed-by", "hsm-secrets-operator");

pub(crate) const SERVICE_ACCOUNT_TOKEN: &str = "kubernetes.io/service-account-token";

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.".contains(c)
}

pub(crate) fn is_label_text(text: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.chars().all(is_plain)
        && text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
}

pub(crate) fn is_secret_key(key: &str) -> bool {
    !key.is_empty() && key.chars().all(is_plain) && key != "." && !key.starts_with("..")
}

/// Sixteen hex digits. Not for a secret, which they would let anyone guess.
pub(crate) fn short_hash(text: &str) -> String {
    hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..8])
}

/// Any text as letters, digits and '-', with at most `limit` of them. A cut one ends in a hash.
pub(crate) fn slug(text: &str, limit: usize) -> String {
    let plain: String =
        text.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    let plain = plain.trim_matches('-');
    if plain.len() <= limit {
        return plain.into();
    }
    format!("{}-{}", &plain[..limit - 9], &short_hash(text)[..8])
}
