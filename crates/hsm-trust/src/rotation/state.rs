//! The authority's data, and the steps of a rotation.
//!
//! At rest there is only `tls.crt` and `tls.key`, as the Go operator has it, and `rotation` if set.

use super::{CERTIFICATE, Data, KEY, RECHECK, field, policy::Times, set, signer::Signer, text};
use crate::{
    Error,
    certificate::{Bundle, Seconds},
};

const ROTATION: &str = "rotation";
const PREVIOUS_CERTIFICATES: &str = "previous.crt";
const PREVIOUS_KEY: &str = "previous.key";
const STEP: &str = "step";
const SINCE: &str = "since";

const PUBLISH: &str = "publish";
const SWITCH: &str = "switch";

pub(super) struct State {
    newest: Signer,
    /// The policy's text when `newest` was made.
    rotation: String,
    change: Option<Change>,
}

/// A rotation under way.
struct Change {
    previous: Bundle,
    step: Step,
    /// When the step's writes were first seen everywhere.
    since: Option<Seconds>,
}

enum Step {
    /// Not everyone trusts the newest authority yet. The old one signs, unless its key is lost.
    Publish(Option<Box<Signer>>),
    /// The newest signs, but old leaves may still be in use.
    Switch,
}

impl Change {
    fn new(previous: Bundle, step: Step, since: Option<Seconds>) -> Option<Self> {
        (!previous.is_empty()).then_some(Self { previous, step, since })
    }
}

impl State {
    /// A new authority, which takes over from those that are `trusted` now.
    pub(super) fn new(
        trusted: Bundle,
        rotation: &str,
        times: &Times,
        now: Seconds,
    ) -> Result<Self, Error> {
        Ok(Self {
            newest: Signer::generate(now..now + times.authority)?,
            rotation: rotation.into(),
            change: Change::new(trusted, Step::Publish(None), None),
        })
    }

    /// `None` if there is no authority that works. A damaged step starts over, which is always safe.
    pub(super) fn read(data: &Data, now: Seconds) -> Option<Self> {
        let load = |certificate, key| Signer::load(text(data, certificate), text(data, key), now);
        let newest = load(CERTIFICATE, KEY)?;
        let previous = Bundle::salvage(field(data, PREVIOUS_CERTIFICATES), now).collect();
        let step = match text(data, STEP) {
            SWITCH => Step::Switch,
            _ => Step::Publish(load(PREVIOUS_CERTIFICATES, PREVIOUS_KEY).map(Box::new)),
        };
        let since = text(data, SINCE).parse().ok().filter(|since| *since > 0);
        let change = Change::new(previous, step, since);
        Some(Self { newest, rotation: text(data, ROTATION).into(), change })
    }

    /// `data` with this state in it.
    pub(super) fn write(&self, mut data: Data) -> Data {
        set(&mut data, CERTIFICATE, &self.newest.pem.0);
        set(&mut data, KEY, &self.newest.pem.1);
        set(&mut data, ROTATION, &self.rotation);
        for name in [PREVIOUS_CERTIFICATES, PREVIOUS_KEY, STEP, SINCE] {
            data.remove(name);
        }
        let Some(change) = &self.change else { return data };
        set(&mut data, PREVIOUS_CERTIFICATES, &change.previous.pem());
        set(&mut data, STEP, if matches!(change.step, Step::Switch) { SWITCH } else { PUBLISH });
        if let Step::Publish(Some(signer)) = &change.step {
            set(&mut data, PREVIOUS_KEY, &signer.pem.1);
        }
        if let Some(since) = change.since {
            set(&mut data, SINCE, &since.to_string());
        }
        data
    }

    /// Takes the next step once this one's writes have `arrived` and stayed for an overlap.
    pub(super) fn advance(&mut self, arrived: bool, times: &Times, now: Seconds) {
        let Some(change) = &mut self.change else { return };
        if !arrived {
            change.since = None;
            return;
        }
        // `now` is rounded down. A time far ahead is from a wrong clock, and would stall the step.
        let since =
            change.since.filter(|since| *since <= now + 1 + times.overlap).unwrap_or(now + 1);
        match change.step {
            _ if now < since + times.overlap => change.since = Some(since),
            Step::Publish(_) => (change.step, change.since) = (Step::Switch, None),
            Step::Switch => self.change = None,
        }
    }

    /// One rotation ends before the next begins.
    pub(super) fn rotate_if_due(
        &mut self,
        rotation: &str,
        times: &Times,
        now: Seconds,
    ) -> Result<(), Error> {
        if self.is_rotating() || (self.rotation == rotation && now < self.due(times)) {
            return Ok(());
        }
        let next = Signer::generate(now..now + times.authority)?;
        let old = std::mem::replace(&mut self.newest, next);
        self.change = Change::new(old.bundle(), Step::Publish(Some(old.into())), None);
        self.rotation = rotation.into();
        Ok(())
    }

    fn due(&self, times: &Times) -> Seconds {
        self.newest.certificate.end - times.rotate_before
    }

    pub(super) fn next_look(&self, times: &Times, now: Seconds) -> Seconds {
        let Some(change) = &self.change else { return self.due(times) };
        let step = change.since.map_or(now + RECHECK, |since| since + times.overlap);
        self.bundle().iter().map(|authority| authority.end).fold(step, Seconds::min)
    }

    pub(super) fn is_rotating(&self) -> bool {
        self.change.is_some()
    }

    pub(super) fn newest(&self) -> &Signer {
        &self.newest
    }

    /// The authority whose leaves everyone accepts, if we have its key.
    pub(super) fn trusted_signer(&self) -> Option<&Signer> {
        match &self.change {
            Some(Change { step: Step::Publish(old), .. }) => old.as_deref(),
            _ => Some(&self.newest),
        }
    }

    /// The authorities that everyone is to trust.
    pub(super) fn bundle(&self) -> Bundle {
        let previous = self.change.iter().flat_map(|change| change.previous.iter());
        previous.chain([&self.newest.certificate]).cloned().collect()
    }

    /// The authorities whose leaves may stay.
    pub(super) fn issuers(&self) -> Bundle {
        match &self.change {
            Some(Change { step: Step::Publish(_), .. }) => self.bundle(),
            _ => self.newest.bundle(),
        }
    }
}
