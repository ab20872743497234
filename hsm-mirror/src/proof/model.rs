//! Everything that can happen next.

use hsm_core::RecordKey;
use stateright::{Model, Property};

use super::{
    device::{Answer, Loss},
    owner::{InFlight, Slot, Step, path},
    world::World,
};
use crate::{Call, LinkId};

#[derive(Clone, Default)]
pub(super) struct Scenario {
    pub(super) devices: usize,
    /// How many of the devices the setup forms the set from.
    pub(super) members: usize,
    /// Whether tombstones are due for a purge at once.
    pub(super) short_of_room: bool,
    /// What the first owner does beforehand, with no faults.
    pub(super) setup: Vec<Step>,
    /// What each owner does, one request after another.
    pub(super) scripts: Vec<Vec<Step>>,
    /// For each of the first owners, a device that it can't reach once the setup is done.
    pub(super) out_of_reach: Vec<LinkId>,
    pub(super) faults: Vec<Fault>,
    pub(super) fault_budget: u64,
    pub(super) without: Option<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// A call fails. If it is a change, it may still arrive at any later time, or never.
    Miss,
    /// A change is answered, and may arrive again at any later time.
    Repeat,
    /// The device acts now, and its answer arrives at any later time.
    SlowAnswer,
    OwnerCrash,
    DeviceCrash,
    /// One device loses its copy of the path, or of the set's record.
    Corrupt,
    /// The same, with the record's label.
    Hide,
}

/// A rule to take out, to show that the check notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Rule {
    Settling,
    Fence,
    UnknownIsNotAbsent,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Move {
    Begin(usize),
    Deliver(usize, Slot),
    Mishandle(Fault, usize, Slot),
    StrayArrives(usize),
    CrashOwner(usize),
    RestartDevice(usize, Option<Loss>),
    Audit,
}

impl Scenario {
    fn next_step(&self, world: &World, at: usize) -> Option<Step> {
        let seat = &world.seats[at];
        let done = seat.begun - if at == 0 { self.setup.len() } else { 0 };
        self.scripts[at].get(done).copied().filter(|_| seat.open.is_none())
    }

    fn fault_moves(&self, world: &World, fault: Fault, moves: &mut Vec<Move>) {
        let devices = world.devices.iter().enumerate();
        match fault {
            Fault::OwnerCrash => moves.extend((0..world.seats.len()).map(Move::CrashOwner)),
            Fault::DeviceCrash => {
                moves.extend(devices.map(|(at, _)| Move::RestartDevice(at, None)))
            }
            Fault::Corrupt | Fault::Hide if world.devices.iter().all(|it| it.is_sound()) => {
                let loss = if fault == Fault::Hide { Loss::Label } else { Loss::Value };
                for key in [RecordKey::Set, path().into()] {
                    let holders = devices.clone().filter(|(_, device)| device.holds(&key));
                    moves.extend(
                        holders.map(|(at, _)| Move::RestartDevice(at, Some(loss(key.clone())))),
                    );
                }
            }
            Fault::Corrupt | Fault::Hide => {}
            Fault::Miss | Fault::Repeat | Fault::SlowAnswer => {
                for (at, seat) in world.seats.iter().enumerate() {
                    let calls = seat.owner.in_flight.iter().filter(|(_, in_flight)| {
                        matches!(in_flight, InFlight::Call(call) if fault != Fault::Repeat || matches!(call, Call::Change(..)))
                    });
                    moves.extend(calls.map(|(slot, _)| Move::Mishandle(fault, at, *slot)));
                }
            }
        }
    }
}

fn mishandle(world: &mut World, fault: Fault, at: usize, slot: Slot) {
    let InFlight::Call(call) = world.seats[at].owner.in_flight[&slot].clone() else {
        unreachable!()
    };
    let answer = if fault == Fault::Miss { Answer::none_to(&call) } else { world.reach(at, slot) };
    if fault == Fault::SlowAnswer {
        world.seats[at]
            .owner
            .change(|owner| owner.in_flight.insert(slot, InFlight::Answer(answer)));
        return;
    }
    if let Call::Change(fence, change) = call {
        world.strays.push((slot.0, fence, change));
    }
    world.answer(at, slot, answer);
}

impl Model for Scenario {
    type State = World;
    type Action = Move;

    fn init_states(&self) -> Vec<World> {
        vec![World::new(self)]
    }

    fn actions(&self, world: &World, moves: &mut Vec<Move>) {
        if world.audited {
            return;
        }
        for (at, seat) in world.seats.iter().enumerate() {
            moves.extend(self.next_step(world, at).map(|_| Move::Begin(at)));
            moves.extend(seat.owner.in_flight.keys().map(|slot| Move::Deliver(at, *slot)));
        }
        if moves.is_empty() {
            moves.push(Move::Audit);
        }
        moves.extend((0..world.strays.len()).map(Move::StrayArrives));
        if world.faults < self.fault_budget {
            self.faults.iter().for_each(|fault| self.fault_moves(world, *fault, moves));
        }
    }

    fn next_state(&self, before: &World, next: Move) -> Option<World> {
        let mut world = before.clone();
        let is_fault =
            matches!(next, Move::Mishandle(..) | Move::CrashOwner(_) | Move::RestartDevice(..));
        world.faults += u64::from(is_fault);
        match next {
            Move::Begin(at) => world.begin(at, self.next_step(before, at)?),
            Move::Deliver(at, slot) => {
                let answer = world.reach(at, slot);
                world.answer(at, slot, answer);
            }
            Move::Mishandle(fault, at, slot) => mishandle(&mut world, fault, at, slot),
            Move::StrayArrives(index) => {
                let (link, fence, change) = world.strays.remove(index);
                world.change_device(link, fence, &change);
                // One that is refused without a trace is the same as one that never arrives.
                if world.devices[link] == before.devices[link] {
                    return None;
                }
            }
            Move::CrashOwner(at) => world.crash(at),
            Move::RestartDevice(at, loss) => {
                world.devices[at].change(|it| it.restart(loss.as_ref()))
            }
            Move::Audit => (world.flaw, world.audited) = (before.audit(), true),
        }
        Some(world)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![Property::always("no flaw", |_, world: &World| world.flaw.is_none())]
    }
}
