//! What the clients saw, and whether one register for each path could have shown them that.

use porcupine_rs::{Model, Operation, check_operations};

/// Each write has a number of its own. 0 stands for an absence.
pub(super) type Value = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Op {
    Read(Value),
    /// Whether a list had the path.
    Listed(bool),
    Write(Value),
    /// The second value was written on the condition of the first.
    Swapped(Value, Value),
    /// A write on the condition of this value was refused.
    NotSwapped(Value),
    Destroyed,
    /// This value came back from the trash, as [`undeleted`] of it.
    Undeleted(Value),
    /// Whether the trash had this value.
    InTrash(Value, bool),
}

/// What a history must show of the trash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trash {
    /// Each deleted value is there until it is brought back or destroyed, and no other.
    Exact,
    /// It may lose values, to damage or for their room.
    Lossy,
    /// Under the policy `any`, a write may build on an outdated copy.
    Unchecked,
}

/// A value that has come back has another revision, and so counts as another value.
pub(super) fn undeleted(value: Value) -> Value {
    value + 1_000_000
}

impl Op {
    fn wrote(self) -> Option<Value> {
        match self {
            Self::Write(value @ 1..) | Self::Swapped(_, value @ 1..) => Some(value),
            Self::Undeleted(value) => Some(undeleted(value)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) path: usize,
    pub(super) op: Op,
    pub(super) began: i64,
    pub(super) ended: i64,
    /// Whether its outcome is unknown.
    pub(super) unknown: bool,
}

#[derive(Clone, Debug)]
struct Register;

impl Model for Register {
    /// What the path holds, and its trash, newest first.
    type State = (Value, Vec<Value>);
    /// `false` for a write of unknown outcome that nobody saw, and that need not have happened.
    type Op = (Op, bool, Trash);
    type Metadata = ();

    fn init() -> Self::State {
        (0, Vec::new())
    }

    fn step(state: &Self::State, &(op, certain, rule): &Self::Op) -> (bool, Self::State) {
        let (held, mut trash) = state.clone();
        let may_have = |value| rule == Trash::Unchecked || state.1.contains(&value);
        let (is_possible, next) = match op {
            Op::Read(value) => (value == held, held),
            Op::Listed(listed) => (listed == (held != 0), held),
            Op::Write(value) => (true, value),
            Op::Swapped(old, new) if old == held => (true, new),
            Op::Swapped(..) => (!certain, held),
            Op::NotSwapped(old) => (old != held, held),
            Op::Destroyed => return (true, Self::init()),
            Op::Undeleted(value) if may_have(value) => {
                trash.retain(|it| *it != value);
                (true, undeleted(value))
            }
            Op::Undeleted(_) => (!certain, held),
            Op::InTrash(value, true) => (may_have(value), held),
            Op::InTrash(value, false) => (rule != Trash::Exact || !may_have(value), held),
        };
        if held != 0 && next == 0 && rule != Trash::Unchecked {
            trash.insert(0, held);
            trash.truncate(if rule == Trash::Exact { 10 } else { usize::MAX });
        }
        (is_possible, (next, trash))
    }
}

pub(super) fn is_linearizable(history: &[Entry], path: usize, trash: Trash) -> bool {
    let entries = history.iter().filter(|entry| entry.path == path);
    let operations = entries.map(|entry| Operation::<Register> {
        client_id: None,
        call_time: entry.began,
        // A write of unknown outcome may take effect at any later time. Last of all is never.
        return_time: if entry.unknown { i64::MAX } else { entry.ended },
        op: (entry.op, !entry.unknown, trash),
        metadata: None,
    });
    check_operations(&operations.collect::<Vec<_>>())
}

/// Stricter than linearizability: a write that has failed never overtakes one that is sent and
/// acknowledged afterwards.
pub(super) fn failed_writes_stay_buried(history: &[Entry]) -> bool {
    let wrote = |entry: &Entry| entry.op.wrote();
    let after = |earlier: Entry| {
        history.iter().filter(move |it| it.path == earlier.path && it.began > earlier.ended)
    };
    history.iter().filter(|entry| entry.unknown).all(|failed| {
        let mut later_writes =
            after(*failed).filter(|entry| !entry.unknown && wrote(entry).is_some());
        later_writes
            .all(|write| after(*write).all(|read| Some(read.op) != wrote(failed).map(Op::Read)))
    })
}

/// All that is promised of rivals under the policy `any`: a read gives only what was sent before.
pub(super) fn no_value_is_invented(history: &[Entry]) -> bool {
    let was_sent = |read: &Entry, value| {
        history
            .iter()
            .any(|it| it.op.wrote() == Some(value) && it.path == read.path && it.began < read.ended)
    };
    history.iter().all(|it| !matches!(it.op, Op::Read(value @ 1..) if !was_sent(it, value)))
}

#[test]
fn the_checks_reject_what_they_should() {
    let history = |ops: &[(Op, bool)]| -> Vec<_> {
        let entry = |(at, &(op, unknown)): (i64, _)| Entry {
            path: 0,
            op,
            began: 2 * at,
            ended: 2 * at + 1,
            unknown,
        };
        (0..).zip(ops).map(entry).collect()
    };
    let passes = |ops: &[(Op, bool)]| {
        is_linearizable(&history(ops), 0, Trash::Exact) && failed_writes_stay_buried(&history(ops))
    };
    let [one, two] = [1, 2].map(|value| (Op::Write(value), false));
    let (maybe_two, delete) = ((Op::Write(2), true), (Op::Write(0), false));
    let read = |value| (Op::Read(value), false);

    assert!(passes(&[one, maybe_two, read(1), read(2)]));
    assert!(!passes(&[one, two, read(1)]), "a lost write");
    assert!(!passes(&[one, delete, (Op::Listed(true), false)]), "a resurrection");
    assert!(!passes(&[one, maybe_two, read(2), read(1)]), "an undone read");
    assert!(!passes(&[one, (Op::Swapped(1, 2), false), (Op::Swapped(1, 3), false)]), "two winners");
    assert!(!passes(&[maybe_two, one, read(2)]), "a failed write that overtakes");
    let (destroy, undelete) = ((Op::Destroyed, false), (Op::Undeleted(1), false));
    assert!(passes(&[one, delete, two, undelete, read(undeleted(1))]));
    assert!(!passes(&[one, delete, two, (Op::InTrash(1, false), false)]), "a lost trash");
    assert!(!passes(&[one, delete, destroy, undelete]), "a destroyed value that returns");
    assert!(no_value_is_invented(&history(&[one, two, read(1)])));
    assert!(!no_value_is_invented(&history(&[one, read(2), two])));
}
