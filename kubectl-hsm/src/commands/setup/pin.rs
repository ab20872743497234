//! Getting a PIN, and putting it into its Secret.

use std::{
    io::{IsTerminal, stdout},
    iter::repeat_with,
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use hsm_resources::PinSecret;
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{Api, Client, api::ObjectMeta};
use zeroize::{Zeroize, Zeroizing};

use crate::{
    cluster::in_time,
    input,
    output::{note, say},
    prompt,
};

/// The most that a card takes. So many letters and digits are 89 bits.
const LENGTH: usize = 15;

/// A shorter one can be guessed from a copy of a stick's flash, or of a software token.
const GOOD_LENGTH: usize = 12;

const FILE_LIMIT: u64 = 1 << 20;

pub(super) type Pin = Zeroizing<String>;

/// A wrong guess would cost each stick a try, so anything doubtful is refused.
fn checked(text: &str) -> Result<Pin> {
    let pin = text.trim_matches(['\r', '\n']);
    ensure!(!pin.is_empty(), "it is empty; give the PIN");
    ensure!(!pin.contains(char::is_control), "it has more than one line; give the PIN alone");
    ensure!(pin.trim() == pin, "it has a blank before or after the PIN; remove that");
    ensure!(pin.len() <= 64, "it is too long for a PIN; give the PIN alone");
    Ok(pin.to_owned().into())
}

pub(super) fn check_for_sticks(pin: &Pin) -> Result<()> {
    ensure!(
        (6..=16).contains(&pin.len()),
        "no stick takes a PIN of {} bytes; give one of 6 to 15",
        pin.len()
    );
    Ok(())
}

pub(super) fn read(file: &Path) -> Result<Pin> {
    let text = hsm_input::text_of(&input::read(file, FILE_LIMIT)?).map_err(Into::into);
    text.and_then(|text| checked(&text)).with_context(|| format!("{file:?} can't be the PIN"))
}

/// `None` if the user wants a new one made.
pub(super) fn ask() -> Result<Option<Pin>> {
    let first = prompt::hidden("The devices' PIN, or nothing to have a new one made: ")?;
    if first.is_empty() {
        return Ok(None);
    }
    if first != prompt::hidden("The PIN, again: ")? {
        bail!("the two entries differ, so no PIN was set; run this again");
    }
    checked(&first).map(Some).context("that can't be the PIN")
}

fn generate() -> Pin {
    let bytes = repeat_with(|| char::from(hsm_core::random_bytes::<1>()[0]));
    let mut pin = Zeroizing::new(String::with_capacity(LENGTH));
    pin.extend(bytes.filter(char::is_ascii_alphanumeric).take(LENGTH));
    pin
}

pub(super) async fn has_a_set(client: &Client, namespace: &str) -> Result<bool> {
    let maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    Ok(in_time(maps.get_opt("hsm-secrets-set")).await?.is_some())
}

/// Where the agents get their PIN.
pub(super) struct Place<'a> {
    pub(super) client: &'a Client,
    pub(super) namespace: &'a str,
    pub(super) secret: &'a PinSecret,
}

impl Place<'_> {
    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), self.namespace)
    }

    /// Whether it has a PIN. One that differs from `given` is never replaced.
    pub(super) async fn is_filled(&self, given: Option<&Pin>) -> Result<bool> {
        let PinSecret { name, key, .. } = self.secret;
        let Some(secret) = in_time(self.secrets().get_opt(name)).await? else { return Ok(false) };
        let held = secret.data.unwrap_or_default().remove(key).map(|it| Zeroizing::new(it.0));
        let held = held.with_context(|| {
            format!("the Secret {name} has no key {key}; add it, or delete the Secret")
        })?;
        ensure!(
            given.is_none_or(|pin| pin.as_bytes() == held.trim_ascii()),
            "the Secret {name} holds another PIN. To change the devices' PIN, use `kubectl hsm rotate-pin`; \
             if the Secret is wrong, delete it and run this again"
        );
        Ok(true)
    }

    /// With `None`, it makes a PIN, and says where to find it.
    pub(super) async fn fill(&self, given: Option<Pin>) -> Result<()> {
        let (PinSecret { name, key, .. }, namespace) = (self.secret, self.namespace);
        ensure!(
            given.is_some() || !has_a_set(self.client, namespace).await?,
            "this installation has a set already, which a new PIN would not open; give its PIN"
        );
        let pin = given.clone().unwrap_or_else(generate);
        let mut secret = Secret {
            metadata: ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() },
            data: Some([(key.clone(), ByteString(pin.as_bytes().into()))].into()),
            ..Secret::default()
        };
        let mut created = in_time(self.secrets().create(&Default::default(), &secret)).await?;
        for data in [&mut secret.data, &mut created.data].into_iter().flatten() {
            data.values_mut().for_each(|it| it.0.zeroize());
        }
        say!("Created Secret {namespace}/{name}.");
        if given.is_none() {
            say!(
                "Keep a copy of the new PIN outside the cluster. It is in no backup, and the devices are of no use without it:"
            );
            // Any other output may be a log.
            match stdout().is_terminal() {
                true => say!("  {}", *pin),
                false => say!(
                    "  kubectl -n {namespace} get secret {name} -o go-template='{{{{index .data \"{key}\" | base64decode}}}}'"
                ),
            }
        } else if pin.len() < GOOD_LENGTH {
            note(
                "whoever copies a token can guess so short a PIN; `kubectl hsm rotate-pin` changes it",
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_end_is_no_part_of_a_pin_and_a_doubtful_one_is_refused() {
        for saved in ["a b1", "a b1\n", "\r\na b1\r\n\r\n"] {
            assert_eq!(*checked(saved).unwrap(), "a b1");
        }
        for doubtful in ["", "\n", "1234 ", " 1234", "1234\n5678", &"1".repeat(65)] {
            assert!(checked(doubtful).is_err(), "{doubtful:?}");
        }
        let made = generate();
        assert!(made.len() == 15 && checked(&made).is_ok() && made != generate());
    }
}
