//! A steady load of writes and reads, each of which is checked.

use std::{
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use hsm_testkit::{Http, eventually};
use serde_json::{Value, json};

use super::text;

const PATHS: usize = 4;

/// Between two requests of a client, which leaves a small machine time for the cluster.
const PACE: Duration = Duration::from_millis(25);

/// Writes rising numbers to a few paths. It remembers them from one run to the next.
#[derive(Default)]
pub(super) struct Load {
    sent: AtomicU64,
    /// For each path, the highest number that was acknowledged or read. None lower may be read.
    floors: [AtomicU64; PATHS],
    outcome: Mutex<Outcome>,
}

#[derive(Default)]
pub(super) struct Outcome {
    /// When each write was acknowledged, and in which epoch.
    writes: Vec<(Instant, String)>,
    /// The requests that got an error or no answer.
    pub(super) failures: Vec<String>,
    violations: Vec<String>,
}

/// Raises its flag when dropped, so also after a failed assertion.
pub(super) struct Stop<'a>(pub(super) &'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// The epoch of a write: its revision without the counter.
pub(super) fn epoch(written: &Value) -> String {
    text(&written["revision"]).rsplit_once('-').expect("a revision").0.into()
}

impl Load {
    /// Runs from before `event` until writes are acknowledged after it. Fails if a read was wrong.
    pub(super) fn during(&self, api: &Http, event: impl FnOnce() -> Result<()>) -> Result<Outcome> {
        let stopped = AtomicBool::new(false);
        let repeat = |request: &dyn Fn(usize) -> Result<()>| {
            for at in (0..PATHS).cycle().take_while(|_| !stopped.load(SeqCst)) {
                if let Err(error) = request(at) {
                    self.outcome().failures.push(format!("{error:#}"));
                }
                thread::sleep(PACE);
            }
        };
        thread::scope(|scope| {
            let _stop = Stop(&stopped);
            scope.spawn(|| repeat(&|at| self.write(api, at).and_then(|()| self.read(api, at))));
            scope.spawn(|| repeat(&|at| self.read(api, at)));
            self.await_writes()?;
            event()?;
            self.await_writes()
        })?;
        (0..PATHS).try_for_each(|at| eventually("the path is read", || self.read(api, at)))?;
        let outcome = std::mem::take(&mut *self.outcome());
        ensure!(outcome.violations.is_empty(), "{:#?}", outcome.violations);
        println!(
            "    {} writes, {} failed requests; the longest gap between writes was {:.2?}",
            outcome.writes.len(),
            outcome.failures.len(),
            outcome.longest_gap()
        );
        Ok(outcome)
    }

    /// Waits until more writes are acknowledged than could have been under way.
    fn await_writes(&self) -> Result<()> {
        let wanted = self.outcome().writes.len() + 2 * PATHS;
        eventually("writes are acknowledged", || {
            let outcome = self.outcome();
            ensure!(
                outcome.writes.len() >= wanted,
                "the last failure: {:?}",
                outcome.failures.last()
            );
            Ok(())
        })
    }

    fn outcome(&self) -> MutexGuard<'_, Outcome> {
        self.outcome.lock().expect("no client has panicked")
    }

    fn write(&self, api: &Http, at: usize) -> Result<()> {
        let number = self.sent.fetch_add(1, SeqCst) + 1;
        let written = api.put(&format!("load/{at}"), json!({ "number": number.to_string() }))?;
        self.floors[at].fetch_max(number, SeqCst);
        let epoch = epoch(&written);
        self.outcome().writes.push((Instant::now(), epoch));
        Ok(())
    }

    fn read(&self, api: &Http, at: usize) -> Result<()> {
        let floor = self.floors[at].load(SeqCst);
        let answer = api.secret("GET", &format!("load/{at}"), "")?;
        let found = if answer.status == 404 { Value::Null } else { answer.data(200)? };
        let number = String::from_utf8(STANDARD.decode(text(&found["data"]["number"]))?)?;
        let number = number.parse().unwrap_or(0);
        if number < floor || number > self.sent.load(SeqCst) || found["stale"] == true {
            let violation =
                format!("load/{at} held {floor}, and was then read as {number}: {found}");
            self.outcome().violations.push(violation);
        }
        self.floors[at].fetch_max(number, SeqCst);
        Ok(())
    }
}

impl Outcome {
    pub(super) fn longest_gap(&self) -> Duration {
        self.writes.windows(2).map(|pair| pair[1].0 - pair[0].0).max().unwrap_or_default()
    }

    /// The epochs in which writes were acknowledged, in turn.
    pub(super) fn epochs(&self) -> Vec<&str> {
        let mut epochs = Vec::from_iter(self.writes.iter().map(|(_, epoch)| epoch.as_str()));
        epochs.dedup();
        epochs
    }
}

#[test]
fn the_load_notices_a_write_that_is_undone() -> Result<()> {
    let (directory, load) = (crate::scratch()?, Load::default());
    let dev = crate::start(&directory, &[])?;
    let outcome = load.during(&dev.api, || Ok(()))?;
    assert_eq!((outcome.epochs().len(), outcome.failures.len()), (1, 0));
    dev.api.put("load/1", json!({ "number": "1" }))?;
    dev.api.secret("DELETE", "load/2", "")?;
    (0..PATHS).try_for_each(|at| load.read(&dev.api, at))?;
    assert_eq!(load.outcome().violations.len(), 2);
    Ok(())
}
