//! What is wrong with the set, each with the command and the request that mend it.

use hsm_core::{Policy, Renewal};
use hsm_store::{Absence, Advice, DeviceReport, Error, Health, Report, Standing};

/// Causes come first, and what may lose a secret comes last.
pub(super) fn advice(report: &Report, health: &Health, of_the_set: &[Advice]) -> Vec<String> {
    let mut advice =
        Vec::from_iter(health.missing.iter().map(|Absence { name, cause, .. }| {
            format!("device {name} is missing: {cause}; once it is back, it catches up by itself")
        }));
    let outage = report.writes.as_ref().and(report.reads.as_ref()).err();
    advice.extend(outage.filter(|error| **error != Error::Restoring).map(Error::to_string));
    let (last, safe): (Vec<_>, Vec<_>) =
        of_the_set.iter().partition(|it| matches!(it, Advice::GiveUp(_) | Advice::AcceptLoss(_)));
    advice.extend(safe.into_iter().filter_map(|it| in_words(it, report, health)));
    if let Some(set) = &report.set {
        match (set.voters.members.len(), set.voters.policy) {
            (1, _) => advice.push("a set of one has no second copy; add two devices".into()),
            (2, Policy::Majority) => {
                advice.push("a set of two needs both devices for every write; add a third".into())
            }
            _ => {}
        }
        let is_covered = last.iter().any(|it| matches!(it, Advice::AcceptLoss(_)));
        let present = report.devices.iter().filter(|device| device.present);
        advice.extend(present.filter_map(|device| about_a_device(device, is_covered)));
    }
    advice.extend(last.into_iter().filter_map(|it| in_words(it, report, health)));
    advice
}

fn in_words(advice: &Advice, report: &Report, health: &Health) -> Option<String> {
    Some(match advice {
        Advice::GiveUp(_) => {
            let names = Vec::from_iter(health.missing.iter().map(|it| it.name.as_str())).join(",");
            let cost = match report.reads {
                Ok(()) if report.writes.is_ok() => "",
                _ => ", and any write that no other device holds is LOST",
            };
            format!(
                "only if the missing devices are gone for good, give them up. They can then never \
                 return unless they are erased{cost}: `kubectl hsm device remove --lost {names}`, or: DELETE /api/v1/hsm/devices/{names}?lost=true"
            )
        }
        Advice::AcceptLoss(devices) => format!(
            "records may be lost on {}, and no other device can tell which; {}{}go on with what is \
             left: `kubectl hsm device accept-loss`, or: POST /api/v1/hsm/accept-loss",
            devices.join(", "),
            match report.set.as_ref().is_some_and(|set| !set.annex.is_empty()) {
                true =>
                    "if a stick lacks its annex, put its agent's state directory back; if not, ",
                false => "",
            },
            if report.writes.is_ok() { "restore a backup if you have one, and then " } else { "" },
        ),
        Advice::AwayWhileJoining(id) => format!(
            "a device that was joining does not answer; bring it back, or withdraw it: `kubectl hsm device remove {id}`"
        ),
        Advice::Replace { device, objects, .. } => format!(
            "device {device} is too small for what the others hold, by {objects} objects; plug in a \
             larger one, `kubectl hsm device add` it, and then `kubectl hsm device remove {device}`; \
             or make room with `kubectl hsm delete`"
        ),
        Advice::Withdraw(device) => format!(
            "device {device} is too small to join; withdraw it: `kubectl hsm device remove {device}`"
        ),
        Advice::FinishRestore => {
            "a restore has begun and not ended, so nothing is written, generated, \
             pushed or deleted; run `kubectl hsm restore` again, or go on with what is there: \
             `kubectl hsm restore --finish`"
                .into()
        }
        Advice::Salvage(_) if let Some(device) = cut_off(report) => format!(
            "device {device} was moved in mid-renewal, and its secrets are in the state directory of \
             its former agent; plug it back in there, or bring that directory. Don't erase it"
        ),
        Advice::Salvage(devices) => format!(
            "what is on {} can't be served; if no member can be brought back, save it with \
             `hsm-agent export`, and `kubectl hsm restore` that onto blank devices",
            devices.join(", ")
        ),
        Advice::Renew(device) => format!(
            "device {device} must be emptied and written anew, and meanwhile its secrets are only on \
             its node's disk; make a backup, and then: `kubectl hsm device renew {device}`, or: POST /api/v1/hsm/devices/{device}/renew"
        ),
        _ => return None,
    })
}

fn cut_off(report: &Report) -> Option<&str> {
    Some(&report.devices.iter().find(|device| device.renewal == Renewal::CutOff)?.name)
}

fn about_a_device(device: &DeviceReport, doubt_is_covered: bool) -> Option<String> {
    let DeviceReport { name, standing, .. } = device;
    Some(match standing {
        _ if device.twin => format!(
            "device {name} has the id of another, and the two count once; unplug one, or stop one of two agents on a token"
        ),
        Standing::Member if device.in_doubt && !doubt_is_covered => format!(
            "device {name} may have lost a record; the others refill it and vouch for it, once enough of them answer"
        ),
        Standing::Member | Standing::Joining => return None,
        Standing::Removed => format!(
            "device {name} was removed, and still holds the secrets of that time; erase it, or \
             take it back: `kubectl hsm device add {name}`, or: POST /api/v1/hsm/devices/{name}"
        ),
        Standing::Blank => format!(
            "device {name} {standing}; to give it every secret: `kubectl hsm device add {name}`, or: POST /api/v1/hsm/devices/{name}"
        ),
        Standing::Outdated => format!("device {name} {standing}; upgrade its agent"),
        _ => format!(
            "device {name} {standing}, and is left alone; it may hold writes that the set lacks, so \
             save them with `hsm-agent export` before you erase it by initialising it again"
        ),
    })
}
