//! What one path must look like from outside.

use stateright::semantics::SequentialSpec;

/// 0 stands for an absence.
pub(super) type Value = u8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Register(Value);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Op {
    Get,
    Put(Value),
    Delete,
    /// Writes the second value if the path holds the first.
    Swap(Value, Value),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Ret {
    Holds(Value),
    Done,
    NotMet,
    /// An error that promises to have changed nothing.
    Refused,
}

impl SequentialSpec for Register {
    type Op = Op;
    type Ret = Ret;

    fn invoke(&mut self, op: &Op) -> Ret {
        self.0 = match *op {
            Op::Get => return Ret::Holds(self.0),
            Op::Swap(expected, _) if expected != self.0 => return Ret::NotMet,
            Op::Put(value) | Op::Swap(_, value) => value,
            Op::Delete => 0,
        };
        Ret::Done
    }

    fn is_valid_step(&mut self, op: &Op, ret: &Ret) -> bool {
        *ret == Ret::Refused || self.invoke(op) == *ret
    }
}
