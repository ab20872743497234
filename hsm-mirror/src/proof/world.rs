//! Owners, devices and the network between them.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher},
    ops::Deref,
    sync::Arc,
};

use hsm_core::{Fence, Revision};
use stateright::semantics::{ConsistencyTester, LinearizabilityTester};

use super::{
    device::{Answer, Device},
    model::{Rule, Scenario},
    owner::{InFlight, Owner, Slot, Step, interpret},
    register::{Op, Register, Ret},
};
use crate::{Call, Change, LinkId, Reply};

pub(super) const NOT_LINEARIZABLE: &str = "the history is not that of one register";

/// Far more calls than any scenario needs to come to rest.
const LIVELOCK: usize = 1000;

/// A part of the world that is copied and hashed only when it changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Part<T>(Arc<T>, u64);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct World {
    pub(super) seats: Vec<Seat>,
    pub(super) devices: Vec<Part<Device>>,
    /// Changes whose senders have given up on them, and that may still arrive.
    pub(super) strays: Vec<(LinkId, Fence, Change)>,
    pub(super) faults: u64,
    pub(super) flaw: Option<&'static str>,
    pub(super) audited: bool,
    /// Each request is a thread of its own, named by its seat and its place in the script.
    history: Part<LinearizabilityTester<(usize, usize), Register>>,
    first_revision: Option<Revision>,
    without: Option<Rule>,
}

/// An owner, or its successor after a crash, and how far it is through its script.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Seat {
    pub(super) owner: Part<Owner>,
    pub(super) begun: usize,
    pub(super) open: Option<Step>,
    /// Whether its last request was answered, and not refused.
    served: bool,
    out_of_reach: Option<LinkId>,
    crashes: u8,
}

impl<T: Clone + Hash> Part<T> {
    fn new(value: T) -> Self {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&value);
        Self(Arc::new(value), hash)
    }

    pub(super) fn change<R>(&mut self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(Arc::make_mut(&mut self.0));
        self.1 = BuildHasherDefault::<DefaultHasher>::new().hash_one(&self.0);
        result
    }
}

impl<T> Deref for Part<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Hash for Part<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.1.hash(state);
    }
}

impl World {
    /// The world after the scenario's setup, with every owner up to date and at rest.
    pub(super) fn new(scenario: &Scenario) -> Self {
        let mut world = Self {
            seats: Vec::new(),
            devices: (0..scenario.devices)
                .map(|at| Part::new(Device::new(at, scenario.short_of_room)))
                .collect(),
            strays: Vec::new(),
            faults: 0,
            flaw: None,
            audited: false,
            history: Part::new(LinearizabilityTester::default()),
            first_revision: None,
            without: scenario.without,
        };
        world.add_seat(scenario.members);
        for &step in &scenario.setup {
            world.begin(0, step);
            world.run_to_rest();
        }
        if scenario.members < scenario.devices {
            world.crash(0);
        }
        while world.seats.len() < scenario.scripts.len() {
            world.add_seat(scenario.devices);
        }
        for (seat, link) in world.seats.iter_mut().zip(&scenario.out_of_reach) {
            seat.out_of_reach = Some(*link);
        }
        (0..world.seats.len()).for_each(|at| world.drive(at, |_| {}));
        world.run_to_rest();
        world
    }

    fn add_seat(&mut self, links: usize) -> usize {
        let owner = Part::new(Owner::new(self.seats.len() as u8, links, self.without));
        self.seats.push(Seat {
            owner,
            begun: 0,
            open: None,
            served: false,
            out_of_reach: None,
            crashes: 0,
        });
        self.seats.len() - 1
    }

    pub(super) fn begin(&mut self, at: usize, step: Step) {
        let seat = &mut self.seats[at];
        (seat.begun, seat.open) = (seat.begun + 1, Some(step));
        if let Step::Do(op) = step {
            self.history
                .change(|history| history.on_invoke((at, seat.begun), op).map(drop))
                .unwrap();
        }
        let first = self.first_revision;
        self.drive(at, |owner| owner.submit(step, first));
    }

    /// The outcome of its open request stays unknown, and its changes stay in the network.
    pub(super) fn crash(&mut self, at: usize) {
        for (&(link, _), in_flight) in &self.seats[at].owner.in_flight {
            if let InFlight::Call(Call::Change(fence, change)) = in_flight {
                self.strays.push((link, *fence, change.clone()));
            }
        }
        let seat = &mut self.seats[at];
        (seat.open, seat.crashes) = (None, seat.crashes + 1);
        seat.owner =
            Part::new(Owner::new(at as u8 + 16 * seat.crashes, self.devices.len(), self.without));
        self.drive(at, |_| {});
    }

    /// Has the device act on a call, unless it has already.
    pub(super) fn reach(&mut self, at: usize, slot @ (link, _): Slot) -> Answer {
        match self.seats[at].owner.in_flight[&slot].clone() {
            InFlight::Answer(answer) => answer,
            InFlight::Call(Call::Change(fence, change)) => self.change_device(link, fence, &change),
            InFlight::Call(query) => self.devices[link].query(&query, self.without).unwrap(),
        }
    }

    pub(super) fn change_device(&mut self, link: LinkId, fence: Fence, change: &Change) -> Answer {
        Answer::Changed(
            self.devices[link].change(|device| device.change(fence, change, self.without)),
        )
    }

    pub(super) fn answer(&mut self, at: usize, slot: Slot, answer: Answer) {
        self.drive(at, |owner| {
            owner.in_flight.remove(&slot);
            owner.hear(slot.0, answer);
        });
    }

    fn drive(&mut self, at: usize, input: impl FnOnce(&mut Owner)) {
        let seat = &mut self.seats[at];
        let Some(result) = seat.owner.change(|owner| {
            input(owner);
            owner.collect(seat.out_of_reach)
        }) else {
            return;
        };
        if let (Some(Step::Do(Op::Put(1))), Ok(Reply::Written(written))) = (seat.open, &result) {
            self.first_revision = written.secret.as_ref().map(|it| it.revision);
        }
        if let (Some(Step::Do(_)), Some(ret)) = (seat.open.take(), interpret(&result)) {
            if !self
                .history
                .change(|history| history.on_return((at, seat.begun), ret).unwrap().is_consistent())
            {
                self.flaw = Some(NOT_LINEARIZABLE);
            }
            seat.served = ret != Ret::Refused;
        }
    }

    pub(super) fn next_in_flight(&self) -> Option<(usize, Slot)> {
        let mut seats = self.seats.iter().enumerate();
        seats.find_map(|(at, seat)| Some((at, *seat.owner.in_flight.keys().next()?)))
    }

    fn run_to_rest(&mut self) {
        for _ in 0..LIVELOCK {
            let Some((at, slot)) = self.next_in_flight() else { return };
            let answer = self.reach(at, slot);
            self.answer(at, slot, answer);
        }
        self.flaw.get_or_insert("the calls never end");
    }

    /// What is wrong with a world at rest, as a new owner finds it.
    pub(super) fn audit(&self) -> Option<&'static str> {
        let mut world = self.clone();
        for at in (0..self.seats.len()).filter(|at| self.seats[*at].open.is_some()) {
            world.drive(at, |owner| owner.mirror.tick(0));
            world.run_to_rest();
        }
        if world.seats.iter().any(|seat| seat.open.is_some()) {
            return Some("a request waits for nothing");
        }
        let pulled = (0..self.devices.len()).map(Some).chain([None]);
        pulled.into_iter().find_map(|pulled| world.clone().read_anew(pulled))
    }

    fn read_anew(mut self, pulled: Option<LinkId>) -> Option<&'static str> {
        let at = self.add_seat(self.devices.len());
        for pulled in [pulled, None] {
            self.seats[at].out_of_reach = pulled;
            self.drive(at, |owner| owner.mirror.tick(0));
            self.begin(at, Step::Do(Op::Get));
            self.run_to_rest();
        }
        let Seat { owner, served, .. } = &self.seats[at];
        let formed = owner.mirror.report().set.is_some();
        let in_step = owner.mirror.is_stable()
            && owner.mirror.lag().into_iter().flatten().all(|lag| lag == 0);
        self.flaw
            .or((!served).then_some("a read fails although all devices answer"))
            .or((!self.devices.iter().all(|it| it.is_sound())).then_some("a doubt is never lifted"))
            .or((formed && !in_step).then_some("the devices do not come into step"))
    }
}
