//! Where the renewal of one device stands.

use hsm_core::{DeviceError, Renewal};

use crate::link::{Link, Mark};

/// The heartbeats after a first failure, and the most after any. Each attempt wears the flash.
const FIRST_REST: u32 = 4;
const LONGEST_REST: u32 = 3600;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Renewing {
    is_called: bool,
    /// Where the link stood when the last call ended. What was heard before that is outdated.
    ended: Option<Mark>,
    failures: u32,
    pub(crate) failure: Option<DeviceError>,
    rest: u32,
}

impl Renewing {
    pub(crate) fn is_called(&self) -> bool {
        self.is_called
    }

    pub(crate) fn is_resting(&self) -> bool {
        self.rest > 0
    }

    pub(crate) fn begin(&mut self) {
        self.is_called = true;
    }

    pub(crate) fn await_heartbeat(&mut self) {
        self.rest = self.rest.max(1);
    }

    pub(crate) fn heartbeat(&mut self) {
        self.rest = self.rest.saturating_sub(1);
    }
}

impl Link {
    /// What the device says of its renewal, or that ours is running until it has said otherwise.
    pub(crate) fn renewal(&self) -> Renewal {
        let is_unheard = self.renewing.ended.is_some_and(|mark| !self.was_tried_since(mark));
        match &self.view {
            _ if self.renewing.is_called || is_unheard => Renewal::Running,
            Some(view) if self.is_up() => view.renewal,
            _ => Renewal::Needless,
        }
    }

    pub(crate) fn renewed(&mut self, answer: Result<(), DeviceError>) {
        let failures = if answer.is_ok() { 0 } else { self.renewing.failures.saturating_add(1) };
        let rest = failures.checked_sub(1).map_or(0, |it| FIRST_REST << it.min(16));
        if answer.is_ok() {
            self.end_rest();
        }
        self.renewing = Renewing {
            is_called: false,
            ended: Some(self.mark()),
            failures,
            failure: answer.err(),
            rest: rest.min(LONGEST_REST),
        };
        self.poll_again();
    }
}
