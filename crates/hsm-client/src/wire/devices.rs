//! The set and its devices.

use std::collections::BTreeMap;

use hsm_core::SecretPath;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Whether the devices can serve.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Health {
    /// `healthy` or `degraded`.
    pub status: String,
    /// Whether reads can be proven.
    pub hsm_connected: bool,
    /// Whether there is more than one copy.
    pub replication_enabled: bool,
    /// How many devices answer.
    pub active_nodes: usize,
    /// When this was found, as in RFC 3339.
    pub timestamp: String,
}

/// Which devices answer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Presence {
    /// By their names.
    pub devices: BTreeMap<String, bool>,
    /// How many there are.
    pub total_devices: usize,
}

/// What the tokens in reach say of themselves.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TokenInfos {
    /// By their devices' names.
    pub device_infos: BTreeMap<String, TokenInfo>,
}

/// What a token says of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
#[non_exhaustive]
pub struct TokenInfo {
    /// Its label.
    pub label: String,
    /// Its maker.
    pub manufacturer: String,
    /// Its model.
    pub model: String,
    /// Its serial number.
    pub serial_number: String,
    /// The version of its firmware.
    pub firmware_version: String,
    /// Its slot in the PKCS#11 module.
    pub slot_id: u64,
}

/// The set, and each device's health, lag and room.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Report {
    /// The set, if one is in sight.
    pub set: Option<Set>,
    /// Whether enough devices answer to prove what a path holds.
    pub readable: bool,
    /// Whether a write would be taken.
    pub writable: bool,
    /// The ids of the members that don't answer.
    pub missing: Vec<String>,
    /// Each device, member or not.
    pub devices: Vec<Device>,
    /// How the set stands. The first release does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health: Option<SetHealth>,
    /// What is wrong, each with the command that mends it. What may lose something comes last.
    pub advice: Vec<String>,
    /// The secrets whose values are not on the sticks, of those that the caller may list.
    #[serde(default, skip_serializing_if = "Vec::is_empty", with = "super::values::paths")]
    #[schemars(with = "Vec<String>")]
    pub in_annex: Vec<SecretPath>,
}

/// How the set stands, as the statuses and the metrics also say.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SetHealth {
    /// `Healthy`, `AtRisk`, `Unavailable`, `Unformed`, `NotMigrated` or `Restoring`. More may be added.
    pub state: String,
    /// The same in a sentence.
    pub summary: String,
    /// The devices that vote. With none in reach, those that last did.
    pub members: usize,
    /// Those of them that answer.
    pub present: usize,
    /// How many must store a write.
    pub write_quorum: usize,
    /// The members that don't answer: why, by their names.
    pub missing: BTreeMap<String, String>,
}

/// The devices that hold the secrets together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Set {
    /// Its id.
    pub id: String,
    /// The ids of the devices that vote.
    pub members: Vec<String>,
    /// How many of them must store a write.
    pub policy: Policy,
    /// That number.
    pub write_quorum: usize,
    /// How many earlier revisions of a path are kept.
    pub history: u32,
    /// How long a deleted secret can be brought back.
    #[serde(default)]
    pub trash_seconds: u32,
    /// Whether a change of members or of the policy is under way.
    pub changing: bool,
    /// The id of a restore that has not ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restoring: Option<String>,
    /// The patterns of the paths whose values the sticks leave to their nodes' disks. Only an
    /// administrator sees them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub annex: Vec<String>,
}

/// One device, as last heard.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Device {
    /// Its name in the configuration.
    pub name: String,
    /// The id in its header.
    pub id: Option<String>,
    /// Whether it answers.
    pub present: bool,
    /// What it is to the set.
    pub standing: Standing,
    /// Why it does not answer, or why its last change failed.
    pub error: Option<String>,
    /// Whether another device in reach has the same id.
    pub twin: bool,
    /// The records that it holds.
    pub records: usize,
    /// The records that it can't read; null if it can't even count them.
    pub unreadable: Option<usize>,
    /// Whether it may have lost a record.
    #[serde(default)]
    pub in_doubt: bool,
    /// How many records it is behind.
    pub lag: Option<usize>,
    /// How many of those are being written just now.
    #[serde(default)]
    pub in_flight: usize,
    /// Its room, unless it has no limit.
    pub capacity: Option<Capacity>,
    /// The secrets that it holds without their history, which its annex has lost.
    #[serde(default)]
    pub incomplete: usize,
    /// Whether it should be written anew, or is being.
    #[serde(default)]
    pub renewal: Renewal,
    /// How worn its flash is, if that is counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wear: Option<Wear>,
    /// Its token, if it answers.
    pub token: Option<Token>,
}

/// The room on a device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Capacity {
    /// How many objects it can hold.
    pub objects: u64,
    /// How many more fit.
    pub free_objects: u64,
    /// How much each holds.
    pub bytes_per_object: u64,
    /// About how many more secrets of four keys and 100 bytes fit.
    #[serde(default)]
    pub small_secrets: u64,
    /// The largest secret that can be added, in bytes after compression.
    #[serde(default)]
    pub largest_secret_bytes: u64,
}

/// How much has been written to a stick whose flash wears out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Wear {
    /// The objects that were written to it, at least.
    pub writes: u64,
    /// About how many its flash lasts for.
    pub rated_writes: u64,
    /// How near its next renewal is. At 100 it is due.
    pub renewal_percent: u32,
}

/// The PKCS#11 token of a device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Token {
    /// Its model.
    pub model: String,
    /// Its serial number.
    pub serial: String,
    /// The profile that its agent has chosen for it.
    pub profile: String,
    /// Objects that can be neither read nor destroyed.
    pub ghosts: u64,
    /// Whether the records' key is `derived` by the token, `stored` on it, or `none`.
    pub key_protection: String,
    /// Whether it lost power in mid-change, so that its changes are verified in a new session.
    #[serde(default)]
    pub suspect: bool,
    /// Whether its module must be restarted to verify each change, which is slow.
    #[serde(default)]
    pub restarts_to_verify: bool,
}

words! {
    /// How many members must store a write.
    Policy {
        /// More than half.
        #[default]
        Majority = "majority",
        /// One.
        Any = "any",
    }
}

words! {
    /// What a device is to the set. More may be added.
    Standing {
        /// Nothing has been heard from it.
        #[default]
        Unknown = "unknown",
        /// It holds nothing.
        Blank = "blank",
        /// It votes.
        Member = "member",
        /// It is approved, and being filled.
        Joining = "joining",
        /// It was a member once.
        Removed = "removed",
        /// It was given up for lost.
        Lost = "lost",
        /// It belongs to another set.
        Stranger = "stranger",
        /// It holds records, but can't say who or whose it is.
        Damaged = "damaged",
        /// It holds the Go operator's layout.
        Legacy = "legacy",
        /// Its agent is too old for the set.
        Outdated = "outdated",
    }
}

words! {
    /// Whether a device should be written anew. More may be added.
    Renewal {
        /// There is no need.
        #[default]
        Needless = "needless",
        /// It has the first format, which holds far less.
        Conversion = "conversion",
        /// Its flash leaks, and most of that may be used up.
        Due = "due",
        /// It has failed a write that should fit.
        Stuck = "stuck",
        /// It is being renewed.
        Running = "running",
        /// Its renewal was cut short, and the copy of its records is not at hand.
        CutOff = "cutoff",
    }
}

impl Wear {
    /// How much of its life is used. It may be past 100.
    pub fn percent(&self) -> u64 {
        self.writes.saturating_mul(100) / self.rated_writes.max(1)
    }
}

impl Report {
    /// The device of this name.
    pub fn device(&self, name: &str) -> Option<&Device> {
        self.devices.iter().find(|device| device.name == name)
    }

    /// Whether a change of members or of the policy is under way.
    pub fn is_changing(&self) -> bool {
        self.set.as_ref().is_some_and(|set| set.changing)
    }

    /// The id of a restore that has not ended.
    pub fn restoring(&self) -> Option<&str> {
        self.set.as_ref()?.restoring.as_deref()
    }
}
