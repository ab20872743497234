//! Running a command with secrets in its environment.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    os::unix::{ffi::OsStrExt, process::CommandExt},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use hsm_client::Staleness;

use crate::api::Api;

pub(super) async fn run(api: &Api, names: &[String], command: &[OsString]) -> Result<()> {
    let mut variables = BTreeMap::new();
    for name in names {
        for (key, value) in api.fetch(name, Staleness::BySet).await?.secret.iter() {
            ensure!(
                !key.contains(['=', '\0']) && !value.expose().contains(&0),
                "the key {key:?} of '{name}' can't be an environment variable"
            );
            let clash = variables
                .insert(key.to_owned(), value.clone())
                .is_some_and(|other| other != *value);
            ensure!(
                !clash,
                "the key {key:?} is in several of the secrets, with different values; name fewer"
            );
        }
    }
    let (program, arguments) = command.split_first().context("name a command after --")?;
    let mut child = Command::new(program);
    // The command is meant to get these secrets, and not the means to all others.
    child.args(arguments).env_remove("HSM_API_TOKEN");
    child.envs(variables.iter().map(|(key, value)| (key, OsStr::from_bytes(value.expose()))));
    Err(child.exec()).with_context(|| format!("{program:?} can't be run"))
}
