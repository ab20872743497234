#![doc = include_str!("../README.md")]

mod action;
mod edit;
mod error;
mod history;
mod link;
mod mirror;
mod renewing;
mod report;
mod request;
mod verdict;
mod view;

#[cfg(test)]
mod proof;

pub use action::{Action, Call, Change, Event, LinkId};
pub use edit::{Condition, Edit, Patch};
pub use error::{Error, SetRefusal};
pub use mirror::{Mirror, Seed};
pub use report::{Advice, Backlog, CopyState, DeviceReport, Member, Report, Standing};
pub use request::{
    Found, Listing, MAX_ANNEX_BYTES, MAX_HISTORY, MAX_TRASH_SECONDS, Reply, Request, RequestId,
    SetChange, Staleness, Written,
};
pub use verdict::{Verdict, Vote, decide};
