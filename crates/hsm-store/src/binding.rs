//! What an installation remembers of its set, apart from the devices.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::future::BoxFuture;
use hsm_core::{DeviceId, RecordFormat, SetId};
use hsm_mirror::Mirror;
use tokio::task::JoinSet;

use crate::{Error, Member, Store, driver::Command};

/// The set that an installation serves. It holds no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Binding {
    /// Blank or foreign devices in its place are an error, and not an empty store.
    pub set: SetId,
    /// Former members, which would pass for the set if they returned while the others are away.
    pub given_up: BTreeSet<DeviceId>,
    /// The members when a quorum last answered. A survivor that was away may not know them all.
    pub members: BTreeMap<DeviceId, Member>,
}

impl Binding {
    /// To this set, with none of its devices known.
    pub fn new(set: SetId) -> Self {
        Self { set, given_up: BTreeSet::new(), members: BTreeMap::new() }
    }

    /// The devices as text, one on each line: `member ID FORMAT NAME` or `given-up ID`.
    pub fn devices_as_text(&self) -> String {
        let members = self.members.iter().map(|(id, Member { name, format, .. })| {
            format!("member {id} {} {}\n", *format as u8, name.replace(char::is_control, " "))
        });
        members.chain(self.given_up.iter().map(|id| format!("given-up {id}\n"))).collect()
    }

    /// The inverse of [`Binding::devices_as_text`]; `None` if a line is malformed.
    pub fn from_text(set: SetId, devices: &str) -> Option<Self> {
        let mut binding = Self::new(set);
        for line in devices.lines().map(str::trim).filter(|line| !line.is_empty()) {
            match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
                ["given-up", id] => drop(binding.given_up.insert(id.parse().ok()?)),
                ["member", id, format, ref name @ ..] => {
                    let format = RecordFormat::from_number(format.parse().ok()?);
                    let member = Member::new(name.concat(), format.unwrap_or(RecordFormat::LATEST));
                    binding.members.insert(id.parse().ok()?, member);
                }
                _ => return None,
            }
        }
        Some(binding)
    }

    pub(crate) fn of(set: SetId, mirror: &Mirror) -> Self {
        Self { set, given_up: mirror.given_up().clone(), members: mirror.last_members().clone() }
    }
}

/// Stores a binding durably, or says why it can't.
pub(crate) type Keep = Arc<dyn Fn(Binding) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

/// Has the binding stored whenever it changes.
pub(crate) struct Keeper {
    keep: Option<Keep>,
    pub(crate) kept: Option<Binding>,
    pub(crate) keeping: JoinSet<Result<Binding, String>>,
    /// Set by a failure, so that the next attempt waits for a heartbeat.
    pub(crate) resting: bool,
}

impl Keeper {
    pub(crate) fn new(kept: Option<Binding>, keep: Option<Keep>) -> Self {
        Self { keep, kept, keeping: JoinSet::new(), resting: false }
    }

    /// Whether a restart would forget one of these devices.
    pub(crate) fn lacks(&self, given_up: &BTreeSet<DeviceId>) -> bool {
        let is_kept = |id| self.kept.as_ref().is_some_and(|kept| kept.given_up.contains(id));
        self.keep.is_some() && !given_up.iter().all(is_kept)
    }

    pub(crate) fn catch_up(&mut self, set: SetId, mirror: &Mirror) {
        let is_current = |it: &Binding| it.set == set && it.members == *mirror.last_members();
        let is_behind =
            !self.kept.as_ref().is_some_and(is_current) || self.lacks(mirror.given_up());
        if let Some(keep) = &self.keep
            && is_behind
            && !self.resting
            && self.keeping.is_empty()
        {
            let binding = Binding::of(set, mirror);
            let keeping = keep(binding.clone());
            self.keeping.spawn(async { keeping.await.map(|()| binding) });
        }
    }
}

impl Store {
    /// Takes a binding that another replica has stored. If it names another set, this store goes
    /// on with that one.
    pub async fn follow(&self, binding: Binding) -> Result<(), Error> {
        self.driver.commands.send(Command::Follow(binding)).await.map_err(|_| Error::Timeout)?;
        self.look(|_| ()).await
    }
}
