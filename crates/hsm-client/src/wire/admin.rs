//! What administrators ask for.

use std::collections::BTreeMap;

use hsm_core::SecretPath;
use jiff::{Span, SpanRelativeTo};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DeviceResult, Entries, Policy, Text};

/// A change of the set. Give exactly one field.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Settings {
    /// How many members must store a write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<Policy>,
    /// How many earlier revisions of a path to keep.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<u32>,
    /// How long to keep a deleted secret. What was deleted longer ago is erased at once.
    #[serde(default, rename = "trashSeconds", skip_serializing_if = "Option::is_none")]
    pub trash_seconds: Option<u32>,
    /// The patterns of all paths whose values the sticks may leave to their nodes' disks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub annex: Option<Vec<String>>,
}

/// Text that is no time for the trash.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("write it like 30d or 12h, or 0 for no trash")]
#[non_exhaustive]
pub struct InvalidTime;

impl Settings {
    /// The seconds in a time such as `30d`, for [`Settings::trash_seconds`].
    pub fn parse_time(text: &str) -> Result<u32, InvalidTime> {
        let span = if text == "0" { Ok(Span::new()) } else { text.parse() };
        let time = span.and_then(|it| it.to_duration(SpanRelativeTo::days_are_24_hours()));
        time.ok().and_then(|it| it.as_secs().try_into().ok()).ok_or(InvalidTime)
    }
}

/// How far moving values to the annex, or back, has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Relocated {
    /// The secrets that are not yet where the set's patterns say.
    pub remaining: usize,
}

/// Asks for the set to be marked as restoring.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BeginRestore {
    /// Names the restore, in 1 to 64 letters and digits.
    pub id: String,
    /// The bytes of each record that is to be written, by its path, so that the room is checked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sizes: Option<Entries<u64>>,
    /// Patterns to add to the set's own for the annex.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub annex: Vec<String>,
    /// Only check.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
}

/// The set's mark.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RestoreBegun {
    /// The id in it, which is an earlier restore's if that has not ended.
    pub id: String,
    /// Whether blank devices form a new set for it.
    pub new_set: bool,
}

/// The set is not marked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct RestoreEnded {
    /// Always false.
    pub restoring: bool,
}

/// The devices have read their storage again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Scrubbed {
    /// Each, by its name.
    pub device_results: BTreeMap<String, DeviceResult>,
}

/// Asks for the devices to be compared now.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Compare {
    /// Accepted, and no different.
    #[serde(default)]
    pub force: bool,
}

/// The devices are compared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Compared {
    /// Always true.
    pub triggered: bool,
    /// As it was asked for.
    pub force: bool,
    /// `manual_api` or `manual_api_force`.
    pub reason: String,
    /// What was done.
    pub message: String,
}

/// Asks for another PIN on the set's devices.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ChangePin {
    /// The current PIN.
    #[serde(default)]
    #[schemars(!default)]
    pub old_pin: Text,
    /// The new one.
    #[serde(default)]
    #[schemars(!default)]
    pub new_pin: Text,
}

/// How far a change of the PIN has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct PinChanged {
    /// The devices that have the new PIN.
    pub success_count: usize,
    /// The devices that need it.
    pub total_count: usize,
    /// What was done, and what is left.
    pub message: String,
    /// A sentence for each device that still needs it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<String>,
    /// A sentence for each device that keeps its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// What a migration from the Go operator's layout would do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct MigrationPlan {
    /// Whether there is anything to migrate.
    pub needed: bool,
    /// The secrets that would be moved.
    #[serde(with = "super::values::paths")]
    #[schemars(with = "Vec<String>")]
    pub secrets: Vec<SecretPath>,
    /// What is special about some.
    pub notes: Vec<MigrationNote>,
    /// Why it can't begin.
    pub blockers: Vec<String>,
    /// The devices that it would cover.
    #[serde(default)]
    pub devices: Vec<MigrationDevice>,
    /// What to check first.
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// What is special about one of the Go operator's secrets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct MigrationNote {
    /// Its name there.
    pub name: String,
    /// What happens to it.
    pub note: String,
}

/// A device that a migration would cover.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct MigrationDevice {
    /// Its name.
    pub name: String,
    /// Its serial number, if it answers.
    pub serial: Option<String>,
    /// How many secrets it holds in the old layout, if that can be told.
    pub secrets: Option<usize>,
}

/// Asks for a few seconds of a migration.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Migrate {
    /// The serial number of each device by its name. It stops unless these are exactly the devices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub devices: Option<Entries<Option<String>>>,
}

/// How far a migration has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct MigrationProgress {
    /// Whether it has ended.
    pub done: bool,
    /// How many secrets are left.
    pub remaining: usize,
}
