//! Who uses a secret, and what a command would do to each.

use anyhow::Result;
use hsm_client::{
    Code, Error,
    wire::{Use, Uses},
};
use hsm_core::SecretPath;

use crate::{
    api::{Api, path_of},
    cli::{Consent, Format},
    output::{say, structured},
};

/// The users of a path, or why they can't be told. That must not keep anyone from a change.
pub(super) struct Users(Result<Uses, Error>);

fn title(user: &Use) -> String {
    let namespace = user.namespace.as_ref().map(|it| format!("{it}/")).unwrap_or_default();
    format!("{} {namespace}{}", user.kind, user.name)
}

impl Users {
    pub(super) async fn of(api: &Api, path: &SecretPath) -> Self {
        Self(api.uses(path).await)
    }

    /// For a command that can't do without them.
    pub(super) async fn known(api: &Api, path: &SecretPath) -> Result<Self> {
        Ok(Self(Ok(api.uses(path).await?)))
    }

    pub(super) fn all(&self) -> &[Use] {
        self.0.as_ref().map_or(&[], |it| &it.uses)
    }

    pub(super) fn is_of_the_first_release(&self) -> bool {
        self.0.as_ref().is_err_and(|error| error.is(Code::RouteNotFound))
    }

    /// An operator of the first release can't tell, and nothing was asked under it.
    fn are_none(&self) -> bool {
        self.is_of_the_first_release() || self.0.as_ref().is_ok_and(|it| it.uses.is_empty())
    }

    pub(super) fn show_on_change(&self) -> Result<()> {
        self.show(|user| &user.on_change)
    }

    pub(super) fn show_on_delete(&self) -> Result<()> {
        self.show(|user| &user.on_delete)
    }

    fn show(&self, fate: fn(&Use) -> &String) -> Result<()> {
        if let Err(error) = &self.0 {
            say!("Who uses it can't be told: {error}");
        }
        for user in self.all() {
            say!("  {}: {}", title(user), fate(user));
            if let Some(trouble) = &user.trouble {
                say!("    It is failing now, so that may wait: {trouble}");
            }
        }
        Ok(())
    }
}

/// For a change that scripts make with no flag. On a terminal it asks, if anything uses the path.
pub(super) async fn may_change(api: &Api, path: &SecretPath, consent: Consent) -> Result<bool> {
    let consent = consent.on_a_terminal();
    // A first write replaces nothing.
    if !consent.wants_a_preview() || !consent.dry_run && matches!(api.current(path).await, Ok(None))
    {
        return Ok(true);
    }
    let users = Users::of(api, path).await;
    if !users.are_none() {
        say!("If '{path}' changes:");
        users.show_on_change()?;
    }
    Consent { yes: consent.yes || users.are_none(), ..consent }.given("Change it?")
}

pub(super) async fn list(api: &Api, name: &str, format: Option<Format>) -> Result<()> {
    let found = api.uses(&path_of(name)?).await?;
    if structured(format, &found)? {
        return Ok(());
    }
    match found.has_cluster {
        false => say!("This operator runs without a cluster, so no resource uses '{name}'."),
        true if found.uses.is_empty() => say!("No resource or pod names '{name}'."),
        true => {}
    }
    for user in &found.uses {
        say!("{} {}", title(user), user.purpose);
        say!("  On a change:  {}", user.on_change);
        say!("  On a delete:  {}", user.on_delete);
        if let Some(trouble) = &user.trouble {
            say!("  Failing:      {trouble}");
        }
    }
    Ok(())
}
