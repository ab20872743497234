//! What the set needs from its user, because it can't mend it by itself.

use hsm_core::Renewal;

use super::{Mirror, renewal::needs_the_user, survivors::survivors, votes::Grade};
use crate::{Advice, Standing};

impl Mirror {
    /// What the user must do for a healthy set, as last heard, in the order in which to do it. This
    /// looks at every record.
    pub fn advice(&self) -> Vec<Advice> {
        let Some(config) = self.config() else {
            let is_unusable = |it: &_| matches!(it, Standing::Damaged | Standing::Lost);
            let unusable = self.links.iter().filter(|it| it.is_up() && is_unusable(&it.standing));
            let devices: Vec<_> = unusable.map(|link| link.name.clone()).collect();
            return Vec::from_iter((!devices.is_empty()).then_some(Advice::Salvage(devices)));
        };
        let (missing, keys) = (self.missing(config), self.known_keys());
        // The last member can't be given up, but a former or a joining one has copies.
        let others = self.links.iter().filter(|link| {
            link.is_up() && matches!(link.standing, Standing::Joining | Standing::Removed)
        });
        let others: Vec<_> = others.map(|link| link.name.clone()).collect();
        if !others.is_empty() && survivors(config).all(|id| missing.contains(&id)) {
            return vec![Advice::Salvage(others)];
        }
        let mut advice = Vec::from_iter((!missing.is_empty()).then_some(Advice::GiveUp(missing)));
        // A stick that takes no change can't accept a loss either, so this comes first.
        let worn = self.links.iter().filter(|link| {
            matches!(link.renewal(), Renewal::Due | Renewal::Stuck | Renewal::CutOff)
                && needs_the_user(config, link)
        });
        advice.extend(worn.map(|link| Advice::Renew(link.name.clone())));
        // With a member away, what looks lost may only be out of sight.
        if advice.is_empty()
            && !self.repair.has_backlog()
            && self.doubters().any(|(at, link)| {
                !link.has_excuse()
                    && link.is_idle()
                    && !self.can_vouch_for(config, at, Grade::Heard)
            })
        {
            let devices = self.doubters().map(|(_, link)| link.name.clone());
            advice.push(Advice::AcceptLoss(devices.collect()));
        }
        let away = config.joining.filter(|id| self.twins(*id).next().is_none());
        advice.extend(away.map(Advice::AwayWhileJoining));
        // No other device can join before one that is too small is withdrawn.
        let first_about_room = advice.len();
        for link in &self.links {
            let (device, objects) = (link.name.clone(), self.shortfall(link, &keys));
            match link.id() {
                _ if objects == 0 => {}
                id if id == config.joining => {
                    advice.insert(first_about_room, Advice::Withdraw(device))
                }
                Some(id) if config.voters.members.contains(&id) => {
                    advice.push(Advice::Replace { device, objects });
                }
                _ => {}
            }
        }
        advice.extend(config.restoring.is_some().then_some(Advice::FinishRestore));
        advice
    }
}
