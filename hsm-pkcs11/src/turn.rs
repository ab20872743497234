//! Writing the cards of one machine one after another, so that a power cut can damage only one.

use std::{
    fs::File,
    path::PathBuf,
    time::{Duration, Instant},
};

use crate::connection::Pulse;

/// How long a card waits for its turn before it concludes that another agent hangs.
const PATIENCE: Duration = Duration::from_secs(15);

/// How long a card is written to before the others get a turn.
const SHARE: Duration = Duration::from_secs(2);

/// How often a card that waits tries the lock.
const POLL: Duration = Duration::from_millis(5);

/// The lock on the file that the agents share.
pub(crate) struct Turn {
    path: Option<PathBuf>,
    held: Option<(File, Instant)>,
    pulse: Pulse,
}

impl Turn {
    pub(crate) fn new(path: Option<PathBuf>, pulse: Pulse) -> Self {
        Self { path, held: None, pulse }
    }

    pub(crate) fn take(&mut self) {
        self.held = self.held.take().or_else(|| Some((self.wait()?, Instant::now())));
    }

    pub(crate) fn is_over(&self) -> bool {
        self.held.as_ref().is_some_and(|(_, since)| since.elapsed() > SHARE)
    }

    /// Lets a card that waits go first.
    pub(crate) fn pass(&mut self) {
        self.give_up();
        std::thread::sleep(3 * POLL);
        self.take();
    }

    /// Says whether it was held.
    pub(crate) fn give_up(&mut self) -> bool {
        self.held.take().is_some()
    }

    fn wait(&self) -> Option<File> {
        let path = self.path.as_ref()?;
        let file = File::options().create(true).append(true).open(path);
        let file = file
            .inspect_err(|error| tracing::warn!(%error, ?path, "writing without the write lock"))
            .ok()?;
        let began = Instant::now();
        while file.try_lock().is_err() {
            if began.elapsed() > PATIENCE {
                tracing::warn!(?path, "writing without the write lock, which another agent keeps");
                return None;
            }
            self.pulse.beat();
            std::thread::sleep(POLL);
        }
        Some(file)
    }
}
