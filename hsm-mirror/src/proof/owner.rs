//! An owner: the real [`Mirror`], its calls in flight, and the words of a script as requests.

use std::collections::BTreeMap;

use hsm_core::{Revision, Secret, SecretPath, SetId};

use super::{
    device::{Answer, id_of},
    model::Rule,
    register::{Op, Ret, Value},
};
use crate::{
    Action, Call, Condition, Edit, Error, LinkId, Mirror, Reply, Request, Seed, SetChange,
    Staleness,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Step {
    Do(Op),
    /// Forms the set, by a write to another path.
    Form,
    Add(usize),
    Remove(usize),
}

/// A link has at most one call of each kind in flight, as there is little but one path to fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Kind {
    Change,
    Poll,
    Fetch(bool),
}

pub(super) type Slot = (LinkId, Kind);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum InFlight {
    Call(Call),
    Answer(Answer),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Owner {
    pub(super) mirror: Mirror,
    pub(super) in_flight: BTreeMap<Slot, InFlight>,
}

pub(super) fn path() -> SecretPath {
    "path".parse().unwrap()
}

impl Owner {
    /// All clocks stand still, so that epochs rise by the protocol alone.
    pub(super) fn new(identity: u8, links: usize, without: Option<Rule>) -> Self {
        let seed = Seed::new(identity.into(), SetId::from_bytes([identity; 16]), "key".into());
        let mut mirror = Mirror::new(seed, (0..links).map(|link| link.to_string()));
        mirror.skips_settling = without == Some(Rule::Settling);
        Self { mirror, in_flight: BTreeMap::new() }
    }

    /// `first` is the revision of the value 1, which is all that a swap can name.
    pub(super) fn submit(&mut self, step: Step, first: Option<Revision>) {
        let put = |value: Value| Edit::Put(Secret::new([("value", vec![value])]).unwrap());
        let write = |edit, condition| Request::Write(path(), Box::new(edit), condition);
        let request = match step {
            Step::Do(Op::Get) => Request::Get(path(), Staleness::Refuse),
            Step::Do(Op::Put(value)) => write(put(value), Condition::Always),
            Step::Do(Op::Delete) => write(Edit::Delete, Condition::Always),
            Step::Do(Op::Swap(0, value)) => write(put(value), Condition::Absent),
            Step::Do(Op::Swap(_, value)) => write(put(value), Condition::Revision(first.unwrap())),
            Step::Form => {
                Request::Write("other".parse().unwrap(), put(1).into(), Condition::Always)
            }
            Step::Add(link) => Request::Configure(SetChange::Add(link.to_string())),
            Step::Remove(number) => Request::Configure(SetChange::Remove(id_of(number))),
        };
        self.mirror.submit(request, 0);
    }

    pub(super) fn hear(&mut self, link: LinkId, answer: Answer) {
        match answer {
            Answer::Polled(answer) => self.mirror.polled(link, answer),
            Answer::Fetched(key, answer) => self.mirror.fetched(link, &key, answer),
            Answer::Changed(answer) => self.mirror.changed(link, answer),
        }
    }

    /// Sends the mirror's calls, and gives the answer to its request, if that has come.
    pub(super) fn collect(&mut self, out_of_reach: Option<LinkId>) -> Option<Result<Reply, Error>> {
        let mut finished = None;
        while let Some(action) = self.mirror.poll_action() {
            match action {
                Action::Call(link, call) if Some(link) == out_of_reach => {
                    self.hear(link, Answer::none_to(&call))
                }
                Action::Call(link, call) => {
                    let kind = match &call {
                        Call::Poll(_) => Kind::Poll,
                        Call::Fetch(key) => Kind::Fetch(key.path() == Some(&path())),
                        Call::Change(..) => Kind::Change,
                    };
                    assert!(self.in_flight.insert((link, kind), InFlight::Call(call)).is_none());
                }
                Action::Finish(_, result) => finished = Some(result),
                Action::Announce(_) | Action::Pin(_) => {}
            }
        }
        finished
    }
}

/// What a result says of the register; `None` if the outcome is unknown.
pub(super) fn interpret(result: &Result<Reply, Error>) -> Option<Ret> {
    Some(match result {
        Ok(Reply::Found(found)) => Ret::Holds(
            found.secret.as_ref().map_or(0, |it| it.secret.get("value").unwrap().expose()[0]),
        ),
        Ok(_) => Ret::Done,
        Err(Error::ConditionFailed { .. }) => Ret::NotMet,
        Err(Error::OutcomeUnknown) => return None,
        Err(_) => Ret::Refused,
    })
}
