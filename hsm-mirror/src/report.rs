//! What the mirror says about the set and its devices.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use hsm_core::{Capacity, DeviceError, DeviceId, RecordFormat, Renewal, SetConfig, Wear};

use crate::Error;

/// The set and its devices, as last heard.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The set, if one is in sight.
    pub set: Option<Arc<SetConfig>>,
    /// Whether enough devices answer to prove what a path holds, and if not, why.
    pub reads: Result<(), Error>,
    /// Whether enough devices answer to take a write, and if not, why.
    pub writes: Result<(), Error>,
    /// The members that don't answer, and were not given up.
    pub missing: BTreeSet<DeviceId>,
    /// The members when a quorum last answered, those that are away now included.
    pub last_members: BTreeMap<DeviceId, Member>,
    /// Each device, in the order of their links.
    pub devices: Vec<DeviceReport>,
}

impl Report {
    /// Whether each device has answered or failed. Until then, the rest says little.
    pub fn is_complete(&self) -> bool {
        self.devices.iter().all(|device| device.present || device.error.is_some())
    }
}

/// What was known of a member when it last answered.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Member {
    /// Its name in the configuration; empty if it was never heard.
    pub name: String,
    /// The latest format of records that it kept.
    pub format: RecordFormat,
}

impl Member {
    /// A member with this name that keeps this format.
    pub fn new(name: impl Into<String>, format: RecordFormat) -> Self {
        Self { name: name.into(), format }
    }
}

/// One device, as last heard.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceReport {
    /// Its name in the configuration.
    pub name: String,
    /// The id in its header.
    pub id: Option<DeviceId>,
    /// Whether it answers.
    pub present: bool,
    /// What it is to the set.
    pub standing: Standing,
    /// Why it does not answer, or why its last change failed.
    pub error: Option<DeviceError>,
    /// Whether another device in reach has the same id. The two count once.
    pub twin: bool,
    /// The records that it holds, tombstones and the set's own included.
    pub records: usize,
    /// The records that it holds but can't read; `None` if it can't even count them.
    pub unreadable: Option<usize>,
    /// Whether it may have lost a record, and waits for the set to vouch for it.
    pub in_doubt: bool,
    /// Its room, unless it has no limit.
    pub capacity: Option<Capacity>,
    /// Whether it should be renewed, or is being.
    pub renewal: Renewal,
    /// How worn its flash is, if that is counted.
    pub wear: Option<Wear>,
}

/// Something that the set can't mend by itself. Devices are given by their names.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Advice {
    /// Bring these members back, or give them up with
    /// [`SetChange::RemoveLost`](crate::SetChange::RemoveLost).
    GiveUp(BTreeSet<DeviceId>),
    /// These devices may have lost a record, and the others can't vouch for them. See
    /// [`SetChange::AcceptLoss`](crate::SetChange::AcceptLoss).
    AcceptLoss(Vec<String>),
    /// A member is too small for what the others hold. Delete secrets, or add a larger device and
    /// then remove this one.
    #[non_exhaustive]
    Replace {
        /// The member.
        device: String,
        /// The objects of the secrets that don't fit it.
        objects: u64,
    },
    /// The joining device is too small. Remove it.
    Withdraw(String),
    /// The joining device does not answer. Bring it back, or remove it.
    AwayWhileJoining(DeviceId),
    /// A restore has begun and not ended. Run it again, or end it.
    FinishRestore,
    /// No set can be served, but these devices hold secrets. Export them, and restore that onto
    /// blank devices.
    Salvage(Vec<String>),
    /// The set's only stick must be renewed, and meanwhile its secrets are only on its node's disk.
    /// Make a backup, and start that.
    Renew(String),
}

/// What a device is to the set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Standing {
    /// Nothing has been heard from it.
    Unknown,
    /// It holds nothing.
    Blank,
    /// It votes.
    Member,
    /// It is approved, and being filled.
    Joining,
    /// It was a member once.
    Removed,
    /// It was given up for lost, and may hold writes that the set lacks.
    Lost,
    /// It belongs to another set.
    Stranger,
    /// It holds records, but can't say who or whose it is.
    Damaged,
    /// It holds the Go operator's layout.
    Legacy,
    /// Its agent is of a release that can't keep the set's records.
    Outdated,
}

/// How far one device is from the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// The records in which it differs.
    pub records: usize,
    /// Those of them that are being written just now.
    pub in_flight: usize,
    /// The secrets that it holds without their history, which its annex has lost.
    pub incomplete: usize,
}

/// How one member stands with the newest copy of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CopyState {
    /// It holds it.
    Current,
    /// A change is on its way.
    Pending,
    /// It holds something else.
    Behind,
    /// It does not answer.
    Away,
}

impl fmt::Display for Standing {
    /// Completes a sentence that begins with the device.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unknown => "does not answer",
            Self::Blank => "is blank",
            Self::Member => "is a member",
            Self::Joining => "is joining",
            Self::Removed => "was removed",
            Self::Lost => "was given up for lost",
            Self::Stranger => "belongs to another set",
            Self::Damaged => "is damaged",
            Self::Outdated => "has an agent that is too old for this set",
            Self::Legacy => "holds secrets in the Go operator's layout",
        })
    }
}
