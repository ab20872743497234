//! What the mirror knows of devices that are out of reach, and that must outlast it.

use std::collections::{BTreeMap, BTreeSet};

use hsm_core::{DeviceId, RecordFormat, SetConfig};

use super::{Mirror, survivors::survivors};
use crate::Member;

impl Mirror {
    /// The devices that this mirror knows to have been given up. Only the members' records say so,
    /// and those may be out of reach when the others return. So keep this beside the pinned set
    /// before making another [`Call::Change`](crate::Call::Change), and hand it to each new mirror.
    pub fn given_up(&self) -> &BTreeSet<DeviceId> {
        &self.seed.given_up
    }

    /// The members when a quorum last answered. A survivor that was away while they changed does
    /// not know them all, so keep this too.
    pub fn last_members(&self) -> &BTreeMap<DeviceId, Member> {
        &self.seed.last_members
    }

    /// Takes what [`Mirror::last_members`] and [`Mirror::given_up`] said in an earlier mirror, or
    /// in another replica.
    pub fn recall(&mut self, members: &BTreeMap<DeviceId, Member>, given_up: &BTreeSet<DeviceId>) {
        self.seed.last_members.clone_from(members);
        self.seed.given_up.extend(given_up);
        self.review_standings();
        (self.repair.rescan, self.stirred) = (true, true);
    }

    /// The name and the format of a device, as it was last heard.
    fn last_heard(&self, id: DeviceId) -> (&str, RecordFormat) {
        let heard = self.links.iter().filter(|link| link.id() == Some(id));
        let heard = heard.filter_map(|link| Some((link.name.as_str(), link.view.as_ref()?.format)));
        let recalled = || self.seed.last_members.get(&id).map(|it| (it.name.as_str(), it.format));
        heard.min_by_key(|(_, format)| *format).or_else(recalled).unwrap_or(("", RecordFormat::V1))
    }

    pub(super) fn note_members(&mut self) {
        let Some(config) = self.config() else { return };
        let noted = &self.seed.last_members;
        // This runs at every poll, so the usual case allocates nothing.
        let is_noted = noted.keys().eq(&config.voters.members)
            && config.previous.is_none()
            && noted.iter().all(|(id, it)| self.last_heard(*id) == (&it.name, it.format));
        if !is_noted && self.check_read_quorum(config, |_, _| true).is_ok() {
            let heard = survivors(config).map(|id| (id, self.last_heard(id)));
            self.seed.last_members =
                heard.map(|(id, (name, format))| (id, Member::new(name, format))).collect();
        }
    }

    /// A member, present or away, that is not known to keep a record of format 2.
    pub(super) fn older_member(&self, config: &SetConfig) -> Option<String> {
        let members = survivors(config).chain(config.joining);
        let mut heard = members.map(|id| (id, self.last_heard(id)));
        let (id, (name, _)) =
            heard.find(|(_, (_, format))| config.format.max(*format) < RecordFormat::V2)?;
        Some(if name.is_empty() { id.to_string() } else { name.into() })
    }
}
