//! A model check of the real [`Mirror`](crate::Mirror), against the real rules of a device.
//!
//! In each scenario, owners work through short scripts on one path. The checker tries every order
//! of their requests and calls, with every placing of a bounded number of faults. Each history
//! must be that of a single register. Wherever all has come to rest, a new owner must also read the
//! right value with any one device pulled, and bring all devices into step.

mod device;
mod model;
mod owner;
mod register;
mod world;

use stateright::{Checker, Model};

use self::{
    model::{
        Fault::{self, *},
        Rule, Scenario,
    },
    owner::Step::{self, *},
    register::Op::{self, *},
};

/// The first flaw that is found, with the way to it.
fn search(name: &str, scenario: Scenario) -> Option<String> {
    let checker = scenario.checker().spawn_dfs().join();
    println!("{name}: {} states", checker.unique_state_count());
    let path = checker.discoveries().into_values().next()?;
    Some(format!("{:?} after {:?}", path.last_state().flaw, path.clone().into_actions()))
}

fn holds(name: &str, scenario: Scenario) {
    if let Some(flaw) = search(name, scenario) {
        panic!("{name}: {flaw}");
    }
}

fn breaks_without(rule: Rule, scenario: Scenario) {
    let flaw = search(&format!("without {rule:?}"), Scenario { without: Some(rule), ..scenario });
    assert!(flaw.as_ref().is_some_and(|flaw| flaw.contains(world::NOT_LINEARIZABLE)), "{flaw:?}");
}

/// The path holds 1, and the first owner wrote it.
fn on(devices: usize) -> Scenario {
    Scenario { devices, members: devices, setup: vec![Do(Put(1))], ..Scenario::default() }
}

/// Of three devices, two owners share just one: all that a majority is sure to have in common.
fn two_owners(devices: usize, first: Op, second: Op, faults: &[Fault]) -> Scenario {
    let (scripts, faults) = (vec![vec![Do(first)], vec![Do(second)]], faults.to_vec());
    let out_of_reach = if devices == 3 { vec![2, 0] } else { Vec::new() };
    Scenario { scripts, out_of_reach, faults, fault_budget: 1, ..on(devices) }
}

fn a_reader_beside_a_writer(devices: usize) -> Scenario {
    two_owners(devices, Put(2), Get, &[Miss, SlowAnswer, OwnerCrash])
}

fn rivals(devices: usize) -> Scenario {
    two_owners(devices, Swap(1, 2), Swap(1, 3), &[Miss, Repeat, OwnerCrash, DeviceCrash])
}

fn a_corrupt_copy(devices: usize) -> Scenario {
    let scripts = vec![vec![Do(Put(2))]];
    Scenario {
        scripts,
        faults: vec![Corrupt, Miss],
        fault_budget: 2,
        setup: vec![Form],
        ..on(devices)
    }
}

fn a_lost_label(devices: usize) -> Scenario {
    let scripts = vec![vec![Do(Put(2)), Do(Get)]];
    Scenario { scripts, faults: vec![Hide, SlowAnswer], ..a_corrupt_copy(devices) }
}

#[test]
fn a_device_that_has_lost_a_label_is_vouched_for_only_once_it_is_whole() {
    holds("a lost label, 2 devices", a_lost_label(2));
    holds(
        "a lost label, 3 devices",
        Scenario { faults: vec![Hide], fault_budget: 1, ..a_lost_label(3) },
    );
}

#[test]
fn a_reader_never_sees_a_write_that_is_then_undone() {
    holds("a reader beside a writer, 2 devices", a_reader_beside_a_writer(2));
    holds("a reader beside a writer, 3 devices", a_reader_beside_a_writer(3));
}

#[test]
fn of_two_rival_owners_at_most_one_wins_a_swap() {
    holds("rivals, 2 devices", rivals(2));
    holds("rivals, 3 devices", rivals(3));
}

#[test]
fn lost_late_and_repeated_messages_and_crashes_undo_nothing() {
    for devices in [2, 3] {
        let scripts = vec![vec![Do(Put(2)), Do(Delete)]];
        let faults = vec![Miss, Repeat, SlowAnswer, OwnerCrash, DeviceCrash];
        let scenario =
            Scenario { scripts, faults, fault_budget: 4 - devices as u64, ..on(devices) };
        holds(&format!("a bad network, {devices} devices"), scenario);
    }
}

#[test]
fn a_corrupt_copy_is_never_an_absence() {
    holds("a corrupt copy, 2 devices", a_corrupt_copy(2));
    holds("a corrupt copy, 3 devices", a_corrupt_copy(3));
}

#[test]
fn a_purge_brings_nothing_back() {
    let purging = |devices| Scenario { short_of_room: true, ..on(devices) };
    let scripts = vec![vec![Do(Delete)], vec![Do(Get)]];
    holds(
        "a purge beside a reader, 2 devices",
        Scenario { scripts, faults: vec![SlowAnswer], fault_budget: 1, ..purging(2) },
    );
    let (scripts, faults) = (vec![vec![Do(Delete)]], vec![Miss, Repeat, OwnerCrash, DeviceCrash]);
    holds("a purge, 3 devices", Scenario { scripts, faults, fault_budget: 2, ..purging(3) });
}

#[test]
fn a_change_of_members_loses_nothing() {
    let changing = |name, members, devices, script: &[Step], faults: &[Fault]| {
        let (scripts, faults) = (vec![script.to_vec()], faults.to_vec());
        holds(name, Scenario { members, scripts, faults, fault_budget: 1, ..on(devices) });
    };
    changing("growing from 1 to 2", 1, 2, &[Add(1), Do(Put(2))], &[Miss, OwnerCrash]);
    changing("growing from 2 to 3", 2, 3, &[Add(2)], &[OwnerCrash]);
    changing("shrinking from 3 to 2", 3, 3, &[Remove(0), Do(Put(2))], &[]);
    let scripts = vec![vec![Remove(0)], vec![Do(Put(2))]];
    holds("shrinking from 2 to 1 beside a rival", Scenario { scripts, ..on(2) });
}

#[test]
fn what_a_device_said_before_it_joined_is_no_vote() {
    let scripts = vec![vec![Add(1)], vec![Do(Get)]];
    holds("growing from 1 to 2 beside a reader", Scenario { members: 1, scripts, ..on(2) });
}

#[test]
fn two_owners_form_one_set() {
    let scripts = vec![vec![Do(Swap(0, 1))], vec![Do(Swap(0, 2))]];
    holds("forming, 2 devices", Scenario { scripts, setup: Vec::new(), ..on(2) });
}

#[test]
fn the_check_fails_without_settling() {
    breaks_without(Rule::Settling, a_reader_beside_a_writer(3));
}

#[test]
fn the_check_fails_without_the_fence() {
    breaks_without(Rule::Fence, rivals(3));
}

#[test]
fn the_check_fails_when_unknown_counts_as_absent() {
    breaks_without(Rule::UnknownIsNotAbsent, a_corrupt_copy(3));
    breaks_without(Rule::UnknownIsNotAbsent, a_lost_label(2));
}
