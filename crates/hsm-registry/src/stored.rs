//! A credential that is kept on the devices.

use async_trait::async_trait;
use hsm_core::Secret;
use jiff::Timestamp;

use crate::{Credential, Error, Source};

/// Two keys of a secret, for a registry that offers nothing short-lived.
#[derive(Clone, Debug)]
pub struct Stored(Credential);

impl Stored {
    /// Checks that the keys hold what a registry can take.
    pub fn new(secret: &Secret, username_key: &str, password_key: &str) -> Result<Self, Error> {
        let text = |key: &str| {
            let value = secret
                .get(key)
                .ok_or_else(|| Error::Invalid(format!("the stored secret has no key {key:?}")))?;
            let text = str::from_utf8(value.expose())
                .ok()
                .filter(|it| !it.is_empty() && !it.contains(char::is_control));
            text.ok_or_else(|| {
                Error::Invalid(format!(
                    "the key {key:?} must hold one line of text, with no line end"
                ))
            })
        };
        let username = text(username_key)?;
        if username.contains(':') {
            return Err(Error::Invalid(format!(
                "the key {username_key:?} holds a ':', which no user name may"
            )));
        }
        Ok(Self(Credential::new(username, text(password_key)?, None)))
    }
}

#[async_trait]
impl Source for Stored {
    async fn fetch(&self, _: Timestamp) -> Result<Credential, Error> {
        Ok(self.0.clone())
    }
}
