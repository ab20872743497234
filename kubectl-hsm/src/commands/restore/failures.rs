//! Telling a path that fails from an operator that is gone.

use anyhow::{Error, Result, ensure};
use hsm_client::Code;
use hsm_core::SecretPath;

use crate::{api::is_refusal, output::inert};

/// Refusals that say nothing about the next path.
const OF_ONE_PATH: [Code; 6] = [
    Code::InvalidSecret,
    Code::NoRoom,
    Code::ParseError,
    Code::PreconditionFailed,
    Code::TooLarge,
    Code::Unreadable,
];

/// Refusals that every other path would get too.
const OF_THE_SET: [Code; 5] =
    [Code::NoAgents, Code::NoQuorum, Code::NoSet, Code::NotMigrated, Code::NotOwner];

/// Any other failure, such as a lost answer, is taken for an outage once this many come in a row.
const OUTAGE: usize = 3;

/// The paths that are not restored, each with its cause.
#[derive(Default)]
pub(super) struct Failures {
    causes: Vec<(SecretPath, String)>,
    unexplained_in_a_row: usize,
}

impl Failures {
    pub(super) fn add(&mut self, path: &SecretPath, cause: impl ToString) {
        self.causes.push((path.clone(), cause.to_string()));
    }

    /// `None` if just this path has failed, and an error if there is no use in going on.
    pub(super) fn sift<T>(&mut self, path: &SecretPath, outcome: Result<T>) -> Result<Option<T>> {
        let is_unexplained = |error: &Error| !is_refusal(error, &OF_ONE_PATH);
        self.unexplained_in_a_row = match &outcome {
            Err(error) if is_unexplained(error) => self.unexplained_in_a_row + 1,
            _ => 0,
        };
        match outcome {
            Ok(value) => Ok(Some(value)),
            Err(error) if is_refusal(&error, &OF_THE_SET) => Err(error),
            Err(error) if self.unexplained_in_a_row == OUTAGE => Err(error),
            Err(error) => {
                self.add(path, format!("{error:#}"));
                Ok(None)
            }
        }
    }

    /// Names each path that has failed, and fails if any has.
    pub(super) fn into_result(self) -> Result<()> {
        for (path, cause) in &self.causes {
            eprintln!("! {path} is not restored: {}", inert(cause));
        }
        ensure!(
            self.causes.is_empty(),
            "{} secrets (marked !) are not restored",
            self.causes.len()
        );
        Ok(())
    }
}
