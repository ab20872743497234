//! Recipients and identities that a program `age-plugin-NAME` handles.

use std::{slice, sync::Arc};

use age::{
    plugin::{self, IdentityPluginV1, RecipientPluginV1},
    secrecy::SecretString,
};

use super::{Identity, Prompt, Recipient};
use crate::Error;

pub(super) fn recipient(text: &str, prompt: &Arc<dyn Prompt>) -> Result<Recipient, Error> {
    let key: plugin::Recipient = text.parse().map_err(|_| Error::Recipient)?;
    let callbacks = Callbacks(prompt.clone());
    let plugin = RecipientPluginV1::new(key.plugin(), slice::from_ref(&key), &[], callbacks);
    Ok(Box::new(plugin.map_err(|_| missing(key.plugin()))?))
}

pub(super) fn identity(text: &str, prompt: &Arc<dyn Prompt>) -> Result<Identity, Error> {
    let key: plugin::Identity = text.parse().map_err(|_| Error::Identity)?;
    let callbacks = Callbacks(prompt.clone());
    let plugin = IdentityPluginV1::new(key.plugin(), slice::from_ref(&key), callbacks);
    Ok(Box::new(plugin.map_err(|_| missing(key.plugin()))?))
}

fn missing(name: &str) -> Error {
    Error::MissingPlugin(format!("age-plugin-{name}"))
}

#[derive(Clone)]
struct Callbacks(Arc<dyn Prompt>);

impl age::Callbacks for Callbacks {
    fn display_message(&self, message: &str) {
        self.0.show(message);
    }

    fn confirm(&self, message: &str, yes: &str, no: Option<&str>) -> Option<bool> {
        let answer = self.0.ask(&format!("{message} [y: {yes}, N: {}]", no.unwrap_or("cancel")))?;
        Some(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
    }

    fn request_public_string(&self, description: &str) -> Option<String> {
        self.0.ask(description)
    }

    fn request_passphrase(&self, description: &str) -> Option<SecretString> {
        Some(self.0.ask_hidden(description)?.as_str().into())
    }
}
