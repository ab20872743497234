//! Asking the user.

use std::io::{self, BufRead, IsTerminal};

use anyhow::{Context, Result, bail};
use zeroize::Zeroizing;

use crate::{
    cli::Consent,
    output::{inert, say},
};

/// One line of standard input; `None` at its end.
pub(crate) fn line(question: &str) -> Result<Option<Zeroizing<String>>> {
    eprint!("{}", inert(question));
    let mut answer = Zeroizing::new(String::with_capacity(1024));
    if io::stdin().lock().read_line(&mut answer).context("the answer can't be read")? == 0 {
        return Ok(None);
    }
    let length = answer.trim_end_matches(['\r', '\n']).len();
    answer.truncate(length);
    Ok(Some(answer))
}

/// The same, without showing what is typed.
pub(crate) fn hidden(question: &str) -> Result<Zeroizing<String>> {
    if io::stdin().is_terminal() {
        return Ok(Zeroizing::new(rpassword::prompt_password(inert(question))?));
    }
    line(question)?.context("standard input has ended before the answer")
}

pub(crate) fn hidden_twice(what: &str) -> Result<Zeroizing<String>> {
    let first = hidden(&format!("{what}: "))?;
    if first != hidden(&format!("{what}, again: "))? {
        bail!("the two entries differ, so nothing was changed; try again");
    }
    Ok(first)
}

impl Consent {
    /// After a preview: whether to go on. A refusal is an error, and a dry run is not.
    pub(crate) fn given(self, question: &str) -> Result<bool> {
        if self.dry_run {
            say!("Dry run: nothing was changed.");
            return Ok(false);
        }
        let agrees = |answer: Zeroizing<String>| {
            matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
        };
        if !self.yes && !line(&format!("{question} [y/N] "))?.is_some_and(agrees) {
            bail!("not confirmed, so nothing was changed; answer y, or give --yes");
        }
        Ok(true)
    }
}
