//! The clouds' registries. Every URL is given by the caller: there is no default host here.

mod aws;
mod azure;
mod google;
mod http;
mod signature;

use async_trait::async_trait;
use hsm_core::SecretValue;

pub use self::{
    aws::Ecr,
    azure::{Acr, AzureLogin},
    google::ArtifactRegistry,
    http::Http,
};
use crate::Error;

/// Proves to a cloud which workload asks.
#[async_trait]
pub trait Workload: Send + Sync {
    /// A short JWT for this audience, which is never empty.
    async fn token(&self, audience: &str) -> Result<SecretValue, Error>;
}

fn text(value: &SecretValue) -> &str {
    str::from_utf8(value.expose()).unwrap_or_default()
}

/// A binding's text that goes into a URL's path must not lead elsewhere.
fn segment<'a>(what: &str, text: &'a str) -> Result<&'a str, Error> {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c));
    is_plain.then_some(text).ok_or_else(|| {
        Error::Invalid(format!("{what} may hold only letters, digits, '-', '_', '.' and '@'"))
    })
}
