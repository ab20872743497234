//! Checking and setting up logging in.

use std::{fs, io::ErrorKind};

use anyhow::{Context, Result};

use crate::{
    api::Api,
    cluster::{Login, kube_file},
    output::say,
};

pub(super) async fn status(api: &Api) -> Result<()> {
    let me = api.whoami().await?;
    let rights: Vec<_> = me.rights.iter().map(|it| format!("{} {}", it.verb, it.paths)).collect();
    say!("Logged in as:  {}", me.name);
    say!("Rights:        {}", if rights.is_empty() { "none".into() } else { rights.join(", ") });
    super::devices::show_health(&api.health().await?)
}

pub(super) fn clear() -> Result<()> {
    let cache = kube_file("hsm-cache")?;
    match fs::remove_file(&cache) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            return Err(error).with_context(|| format!("{cache:?} can't be removed"));
        }
        _ => say!("No token is cached."),
    }
    Ok(())
}

pub(super) fn configure(service_account: Option<String>, namespace: Option<String>) -> Result<()> {
    let login = Login { service_account, namespace };
    let file = login.save()?;
    let account = login.service_account.as_deref().unwrap_or("kubectl-hsm, or else default,");
    say!(
        "Logging in as {account} of {}. Saved in {file:?}.",
        login.namespace.as_deref().unwrap_or("the context's namespace")
    );
    Ok(())
}
