//! Making generated keys anew.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use hsm_client::Condition;

use super::{retention, uses::Users, writing::unless_overtaken};
use crate::{
    api::{Api, path_of},
    cli::Consent,
    output::{notes, say},
};

pub(super) async fn run(api: &Api, name: &str, keys: &[String], consent: Consent) -> Result<()> {
    let path = path_of(name)?;
    let users = Users::known(api, &path).await?;
    let generated = BTreeSet::from_iter(users.all().iter().flat_map(|it| it.generates.clone()));
    let list = |keys: &BTreeSet<String>| Vec::from_iter(keys.iter().cloned()).join(", ");
    ensure!(
        !generated.is_empty(),
        "no HSMSecret generates keys at {name}; add `generate` to one whose namespace may write it, or give a value with `kubectl hsm update`"
    );
    if let Some(key) = keys.iter().find(|key| !generated.contains(*key)) {
        bail!("{key:?} is not generated; choose among {}", list(&generated));
    }
    let Some(revision) = api.current(&path).await? else {
        bail!(
            "there is no secret at {name} yet; `kubectl hsm uses {name}` says why it is not generated"
        );
    };
    let keys = if keys.is_empty() { generated } else { keys.iter().cloned().collect() };
    say!("These keys of '{name}' would get NEW values: {}.", list(&keys));
    users.show_on_change()?;
    say!("{}", retention::after_a_change(api, name).await);
    if consent.given("Rotate?")? {
        let written = api.rotate(&path, &Vec::from_iter(keys), Condition::Revision(revision)).await;
        notes(&unless_overtaken(written, &path)?.warnings);
        say!("Secret '{name}' rotated successfully.");
    }
    Ok(())
}
