//! A device: the real [`Ledger`], over storage that a test can restart and corrupt.

use std::num::NonZeroU64;

use hsm_core::{
    Blindspots, Capacity, DeviceError, DeviceId, DeviceState, Doubt, Fence, Inventory, Ledger,
    Record, RecordKey, SessionId, Tagger,
};

use super::model::Rule;
use crate::{Call, Change};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Device {
    number: u8,
    restarts: u8,
    ledger: Ledger,
}

/// What a device has lost of the record under a key.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Loss {
    Value(RecordKey),
    /// The label too, so that any record may be the lost one.
    Label(RecordKey),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Answer {
    Polled(Result<Inventory, DeviceError>),
    Fetched(RecordKey, Result<Option<Record>, DeviceError>),
    Changed(Result<(), DeviceError>),
}

pub(super) fn id_of(number: usize) -> DeviceId {
    DeviceId::from_bytes([number as u8; 16])
}

fn session(number: u8, restarts: u8) -> SessionId {
    SessionId::from_bytes([number * 16 + restarts; 16])
}

impl Answer {
    pub(super) fn none_to(call: &Call) -> Self {
        let error = DeviceError::Unavailable(String::new());
        match call {
            Call::Poll(_) => Self::Polled(Err(error)),
            Call::Fetch(key) => Self::Fetched(key.clone(), Err(error)),
            Call::Change(..) => Self::Changed(Err(error)),
        }
    }
}

impl Device {
    pub(super) fn new(number: usize, short_of_room: bool) -> Self {
        let number = number as u8;
        let mut ledger = Ledger::new(session(number, 0), DeviceState::Blank, [], Blindspots::None);
        let mut room = Capacity::new(100, NonZeroU64::MAX, 0);
        room.free = 20;
        ledger.set_capacity(short_of_room.then_some(room));
        Self { number, restarts: 0, ledger }
    }

    pub(super) fn holds(&self, key: &RecordKey) -> bool {
        matches!(self.ledger.read(key), Ok(Some(_)))
    }

    pub(super) fn is_sound(&self) -> bool {
        self.ledger.inventory(None).blindspots == Blindspots::None
    }

    /// Begins a new session, in which a record may be lost.
    pub(super) fn restart(&mut self, loss: Option<&Loss>) {
        let corrupt = loss.map(|(Loss::Value(key) | Loss::Label(key))| key);
        let Inventory { state, entries, mut blindspots, capacity, .. } =
            self.ledger.inventory(None);
        let kept = entries.iter().filter(|entry| Some(&entry.key) != corrupt);
        let records: Vec<_> =
            kept.filter_map(|entry| Some((self.ledger.read(&entry.key).ok()??, 1))).collect();
        let tagger = Tagger::new("key".into());
        match loss {
            Some(Loss::Value(key)) => {
                blindspots = Blindspots::Tags(tagger.clone(), [tagger.tag(key)].into());
            }
            Some(Loss::Label(_)) => blindspots = Blindspots::All,
            None => {}
        }
        self.restarts += 1;
        self.ledger = Ledger::new(session(self.number, self.restarts), state, records, blindspots);
        self.ledger.set_capacity(capacity);
        self.ledger.set_doubt(Doubt::Damage);
    }

    pub(super) fn query(&self, call: &Call, without: Option<Rule>) -> Option<Answer> {
        match call {
            Call::Poll(since) => {
                let mut inventory = self.ledger.inventory(*since);
                if without == Some(Rule::UnknownIsNotAbsent) {
                    inventory.blindspots = Blindspots::None;
                }
                Some(Answer::Polled(Ok(inventory)))
            }
            Call::Fetch(key) => Some(Answer::Fetched(key.clone(), self.ledger.read(key))),
            Call::Change(..) => None,
        }
    }

    pub(super) fn change(
        &mut self,
        fence: Fence,
        change: &Change,
        without: Option<Rule>,
    ) -> Result<(), DeviceError> {
        let ledger = &mut self.ledger;
        match change {
            Change::Promise => {
                if let Some(id) = ledger.admit_promise(fence, id_of(self.number.into()))? {
                    ledger.promised(fence, id);
                }
            }
            Change::Store(record) => {
                let newer = || {
                    ledger
                        .read(record.key())
                        .ok()
                        .flatten()
                        .is_none_or(|held| held.stamp() < record.stamp())
                };
                let unfenced = without == Some(Rule::Fence) && newer();
                match ledger.admit_store(fence, record, 1) {
                    Err(DeviceError::Fenced(_)) if unfenced => {}
                    admitted => admitted?,
                }
                ledger.stored(record.clone(), 1);
            }
            Change::Purge(key, stamp) => {
                if ledger.admit_purge(fence, key, *stamp)? {
                    ledger.purged(key);
                }
            }
        }
        Ok(())
    }
}
