//! The mark that says that a set is being restored.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use hsm_backup::Backup;
use ring::digest;
use serde_json::{Value, json};

use crate::{
    api::{Api, Guard, is_refusal},
    cli::Consent,
    output::{note, say, word},
};

const ROUTE: &str = "/hsm/restore";

/// The encoded length of each secret that is to be written.
pub(super) type Sizes<'a> = BTreeMap<&'a str, usize>;

/// What asking for the mark gives, or would give.
pub(super) enum Marking {
    /// The id is that of an earlier mark, if there was one.
    Marked { id: String, new_set: bool },
    /// Secrets can be written, but the set can't be marked, for this cause.
    Unavailable(String),
}

/// Names a restore by what it brings back, so that a later run knows the mark for its own. Anyone
/// who sees the devices sees the id, so it is not made from values, which could then be guessed.
pub(super) fn id_of(backup: &Backup) -> String {
    let mut hash = digest::Context::new(&digest::SHA256);
    for (path, saved) in &backup.secrets {
        hash.update(format!("{path} {} {}\n", saved.version, saved.written_at_ms).as_bytes());
    }
    hex::encode(&hash.finish().as_ref()[..16])
}

/// The id in the set's mark, if it has one.
pub(crate) async fn current(api: &mut Api) -> Result<Option<String>> {
    Ok(api.get("/hsm/devices").await?["set"]["restoring"].as_str().map(String::from))
}

/// Checks that the secrets fit and the set can be marked, and changes nothing.
pub(super) async fn rehearse(api: &mut Api, id: &str, sizes: Sizes<'_>) -> Result<Marking> {
    request(api, json!({ "id": id, "sizes": sizes, "dryRun": true })).await
}

pub(super) async fn set(api: &mut Api, id: &str, sizes: Sizes<'_>) -> Result<Marking> {
    request(api, json!({ "id": id, "sizes": sizes })).await
}

async fn request(api: &mut Api, mut body: Value) -> Result<Marking> {
    let mut answer = api.call("POST", ROUTE, Guard::None, body.clone()).await;
    if answer.as_ref().is_err_and(|error| is_refusal(error, "too_large")) {
        note("the room is not checked, as the names of the secrets don't fit one request");
        body["sizes"] = json!({});
        answer = api.call("POST", ROUTE, Guard::None, body).await;
    }
    let obstacle = match answer {
        Ok(data) => {
            return Ok(Marking::Marked { id: word(&data["id"]), new_set: data["newSet"] == true });
        }
        Err(error) if is_refusal(&error, "route_not_found") => {
            anyhow!("the operator is older than this plugin; upgrade it")
        }
        Err(error) if is_refusal(&error, "older_member") => error,
        Err(error) => return Err(error),
    };
    // With no set, the first write would form one and wake the generators on an empty store.
    match api.get("/hsm/devices").await?["set"].is_null() {
        true => Err(obstacle),
        false => Ok(Marking::Unavailable(obstacle.to_string())),
    }
}

pub(super) async fn remove(api: &mut Api) -> Result<()> {
    api.call("DELETE", ROUTE, Guard::None, Value::Null).await.map(drop)
}

/// Takes off any restore's mark.
pub(super) async fn finish(api: &mut Api, consent: Consent) -> Result<()> {
    let report = api.get("/hsm/devices").await?;
    if report["set"]["restoring"].is_null() {
        anyhow::ensure!(
            report["readable"] == true,
            "too few devices answer to tell whether a restore is under way; see `kubectl hsm doctor`"
        );
        say!("No restore is under way.");
        return Ok(());
    }
    say!(
        "A restore has not ended, so the store may lack secrets. Without its mark they count as absent:"
    );
    say!(
        "generators make new values for them, pushes go on, and Secrets with deleteWithSource are deleted,\nunless the Secret came from another set."
    );
    if consent.given("Take the mark off?")? {
        remove(api).await?;
        say!("The set is no longer marked as restoring.");
    }
    Ok(())
}
