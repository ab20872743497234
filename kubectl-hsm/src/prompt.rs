//! Asking the user.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, IsTerminal},
};

use anyhow::{Context, Result, bail, ensure};
use zeroize::Zeroizing;

use crate::{
    cli::Consent,
    input::stdin_is_spent,
    output::{inert, say},
};

const TERMINAL: &str = if cfg!(windows) { "CONIN$" } else { "/dev/tty" };

/// Whether a question can get an answer. Once standard input has been a file, only a terminal can.
pub(crate) fn can_ask() -> bool {
    !stdin_is_spent() || io::stderr().is_terminal()
}

/// One line of standard input, or of the terminal if that was a file; `None` at its end.
pub(crate) fn line(question: &str) -> Result<Option<Zeroizing<String>>> {
    ensure!(can_ask(), "standard input was read as a file, and there is no terminal to ask on");
    let mut source: Box<dyn BufRead> = match stdin_is_spent() {
        true => Box::new(BufReader::new(File::open(TERMINAL).context("there is no terminal")?)),
        false => Box::new(io::stdin().lock()),
    };
    eprint!("{}", inert(question));
    let mut answer = Zeroizing::new(String::with_capacity(1024));
    if source.read_line(&mut answer).context("the answer can't be read")? == 0 {
        return Ok(None);
    }
    let length = answer.trim_end_matches(['\r', '\n']).len();
    answer.truncate(length);
    Ok(Some(answer))
}

/// The same, without showing what is typed.
pub(crate) fn hidden(question: &str) -> Result<Zeroizing<String>> {
    if io::stdin().is_terminal() || (stdin_is_spent() && can_ask()) {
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
    /// For a command that scripts run with no flag: it asks only on a terminal.
    pub(crate) fn on_a_terminal(self) -> Self {
        let is_attended =
            io::stdin().is_terminal() && io::stderr().is_terminal() && !stdin_is_spent();
        Self { yes: self.yes || !is_attended, ..self }
    }

    /// Whether a preview would be read.
    pub(crate) fn wants_a_preview(self) -> bool {
        self.dry_run || !self.yes
    }

    /// After a preview: whether to go on. A refusal is an error, and a dry run is not.
    pub(crate) fn given(self, question: &str) -> Result<bool> {
        if self.dry_run {
            say!("Dry run: nothing was changed.");
            return Ok(false);
        }
        ensure!(
            self.yes || can_ask(),
            "standard input is a file and can't also answer, so nothing was changed; give --yes"
        );
        let agrees = |answer: Zeroizing<String>| {
            matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
        };
        if !self.yes && !line(&format!("{question} [y/N] "))?.is_some_and(agrees) {
            bail!("not confirmed, so nothing was changed; answer y, or give --yes");
        }
        Ok(true)
    }
}
