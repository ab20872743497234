//! Clients that send random requests to operators that may be killed under them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use fastrand::Rng;
use hsm_core::{Revision, Versioned};
use tokio::{sync::Notify, time::sleep};

use super::{
    history::{Entry, Op, Value, undeleted},
    plot::Plot,
};
use crate::{
    Condition, Edit, Error, Patch, Staleness, Store,
    tests::rack::{Rack, path, secret, value_of},
};

pub(super) const PATHS: [&str; 2] = ["db", "db-prod"];

pub(super) struct Clients {
    rack: Rack,
    plot: Plot,
    /// More than one are rivals.
    operators: Vec<Operator>,
    log: Mutex<Log>,
}

/// Not a `watch` channel, which wakes its receivers in an order that no seed decides.
struct Operator {
    /// `None` while it is being restarted.
    store: Mutex<Option<Store>>,
    killed: Notify,
}

impl Operator {
    fn kill(&self) {
        self.store.lock().unwrap().take();
        self.killed.notify_waiters();
    }
}

#[derive(Default)]
struct Log {
    moments: i64,
    entries: Vec<Entry>,
    fillers: Vec<String>,
    /// For each path, the last value that anyone saw, and its revision.
    seen: [Option<(Value, Revision)>; PATHS.len()],
    /// For each path, the values that anyone saw, with their first revisions.
    revisions: [BTreeMap<Value, Revision>; PATHS.len()],
    /// The values that someone has tried to undelete. That is tried only once.
    recalled: Vec<Value>,
}

impl Clients {
    pub(super) async fn new(rack: &Rack, plot: Plot) -> Self {
        let mut operators = Vec::new();
        for _ in 0..plot.operators {
            let store = Mutex::new(Some(plot.operator(rack, plot.devices).await));
            operators.push(Operator { store, killed: Notify::new() });
        }
        Self { rack: rack.clone(), plot, operators, log: Mutex::default() }
    }

    pub(super) fn history(&self) -> Vec<Entry> {
        self.log().entries.clone()
    }

    pub(super) fn kill_all(&self) {
        self.operators.iter().for_each(Operator::kill);
    }

    pub(super) async fn restart_one(&self, rng: &mut Rng) {
        let operator = rng.choice(&self.operators).unwrap();
        operator.kill();
        let successor = self.plot.operator(&self.rack, self.plot.devices).await;
        self.share_binding_with(&successor).await;
        *operator.store.lock().unwrap() = Some(successor);
    }

    /// Tells each operator whom the others have given up, as the replicas' watch does.
    pub(super) async fn share_binding(&self) {
        for operator in &self.operators {
            let store = operator.store.lock().unwrap().clone();
            if let Some(store) = store {
                self.share_binding_with(&store).await;
            }
        }
    }

    async fn share_binding_with(&self, store: &Store) {
        let binding = self.rack.shelf().binding.clone();
        if let Some(binding) = binding {
            store.follow(binding).await.unwrap();
        }
    }

    /// Writes a secret that is not touched again, and only takes up room.
    pub(super) async fn fill(&self, rng: &mut Rng) {
        let name = format!("filler-{}", self.moment());
        let value: String = std::iter::repeat_with(|| rng.alphanumeric()).take(900).collect();
        let value = &value[..rng.usize(..value.len())];
        let put = async |store: Store| store.put(&path(&name), secret(value)).await;
        if self.on_operator(rng, put).await.is_ok() {
            self.log().fillers.push(name);
        }
    }

    /// Those of them that were acknowledged.
    pub(super) fn fillers(&self) -> Vec<String> {
        self.log().fillers.clone()
    }

    /// Runs a request on one of the operators. If that is killed meanwhile, there is no answer.
    pub(super) async fn on_operator<T>(
        &self,
        rng: &mut Rng,
        request: impl AsyncFnOnce(Store) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let operator = rng.choice(&self.operators).unwrap();
        let store = operator.store.lock().unwrap().clone().ok_or(Error::NoDevices)?;
        tokio::select! {
            biased;
            () = operator.killed.notified() => Err(Error::OutcomeUnknown),
            result = request(store) => result,
        }
    }

    pub(super) async fn work(self: Arc<Self>, mut rng: Rng, requests: usize) {
        for _ in 0..requests {
            let longest_pause = rng.choice([1, 20, 800]).unwrap();
            sleep(Duration::from_millis(rng.u64(..longest_pause))).await;
            let at = rng.usize(..PATHS.len());
            match rng.u8(..if self.plot.undoes { 14 } else { 10 }) {
                10 => drop(
                    self.on_operator(&mut rng, async |store| self.read_trash(&store, at).await)
                        .await,
                ),
                11 | 12 => self.undelete(&mut rng, at).await,
                13 => self.destroy(&mut rng, at).await,
                0..4 => drop(
                    self.on_operator(&mut rng, async |store| self.read(&store, at).await).await,
                ),
                4 => drop(self.on_operator(&mut rng, async |store| self.list(&store).await).await),
                _ => self.write(&mut rng, at).await,
            }
        }
    }

    pub(super) async fn read_all(&self, store: &Store) {
        for at in 0..PATHS.len() {
            self.read(store, at).await.unwrap();
            if self.plot.undoes {
                self.read_trash(store, at).await.unwrap();
            }
        }
        self.list(store).await.unwrap();
    }

    async fn read(&self, store: &Store, at: usize) -> Result<(), Error> {
        let began = self.moment();
        let found = store.get_with(&path(PATHS[at]), Staleness::Refuse).await?;
        self.record(at, Op::Read(self.note(at, found.secret.as_deref())), began, false);
        Ok(())
    }

    async fn list(&self, store: &Store) -> Result<(), Error> {
        let began = self.moment();
        let listed = store.list_with("db", Staleness::Refuse).await?.paths;
        for (at, name) in PATHS.iter().enumerate() {
            self.record(at, Op::Listed(listed.contains(&path(name))), began, false);
        }
        Ok(())
    }

    async fn write(&self, rng: &mut Rng, at: usize) {
        let began = self.moment();
        let (value, edit) = match (began as Value, rng.u8(..10)) {
            (_, 0..3) => (0, Edit::Delete),
            (value, 3..5) => (value, Edit::Patch(Patch::default().set("value", value.to_string()))),
            (value, _) => (value, Edit::Put(secret(&value.to_string()))),
        };
        let (expected, condition) = match self.log().seen[at] {
            _ if rng.bool() => (None, Condition::Always),
            Some((old, revision)) => (Some(old), Condition::Revision(revision)),
            None => (Some(0), Condition::Absent),
        };
        let op = expected.map_or(Op::Write(value), |old| Op::Swapped(old, value));
        match self
            .on_operator(rng, async |store| store.write(&path(PATHS[at]), edit, condition).await)
            .await
        {
            Ok(written) => {
                assert_eq!(self.note(at, written.secret.as_deref()), value);
                self.record(at, op, began, false);
            }
            Err(Error::OutcomeUnknown) => self.record(at, op, began, true),
            Err(Error::ConditionFailed { .. }) => {
                self.record(at, Op::NotSwapped(expected.unwrap()), began, false)
            }
            // Any other error promises that nothing was changed, so a read of this value is a flaw.
            Err(_) => {}
        }
    }

    /// Looks for each value that it finds there, and for the last few that anyone saw.
    async fn read_trash(&self, store: &Store, at: usize) -> Result<(), Error> {
        let began = self.moment();
        let found = store.get_with_trash(&path(PATHS[at]), Staleness::Refuse).await?;
        let deleted = found.revisions().filter(|it| it.deleted_at_ms.is_some());
        let there = Vec::from_iter(deleted.map(|it| self.identify(at, it)));
        let known = Vec::from_iter(self.log().revisions[at].keys().rev().take(2).copied());
        for value in there.iter().take(2).chain(&known) {
            self.record(at, Op::InTrash(*value, there.contains(value)), began, false);
        }
        Ok(())
    }

    async fn undelete(&self, rng: &mut Rng, at: usize) {
        let Some((value, revision)) = ({
            let Log { revisions, recalled, .. } = &mut *self.log();
            let untried = revisions[at].iter().rev().filter(|it| !recalled.contains(it.0));
            let chosen = untried.map(|(value, revision)| (*value, *revision)).nth(rng.usize(..2));
            chosen.inspect(|(value, _)| recalled.push(*value))
        }) else {
            return;
        };
        let (began, edit) = (self.moment(), Edit::Undelete(Some(revision)));
        let write =
            async |store: Store| store.write(&path(PATHS[at]), edit, Condition::Always).await;
        match self.on_operator(rng, write).await {
            Ok(written) => {
                assert_eq!(self.note(at, written.secret.as_deref()), undeleted(value));
                self.record(at, Op::Undeleted(value), began, false);
            }
            Err(Error::OutcomeUnknown) => self.record(at, Op::Undeleted(value), began, true),
            Err(Error::NotInTrash) => self.record(at, Op::InTrash(value, false), began, false),
            Err(_) => {}
        }
    }

    async fn destroy(&self, rng: &mut Rng, at: usize) {
        let began = self.moment();
        let write = async |store: Store| {
            store.write(&path(PATHS[at]), Edit::Destroy, Condition::Always).await
        };
        match self.on_operator(rng, write).await {
            Ok(_) => self.record(at, Op::Destroyed, began, false),
            Err(Error::OutcomeUnknown) => self.record(at, Op::Destroyed, began, true),
            Err(_) => {}
        }
    }

    fn identify(&self, at: usize, held: &Versioned) -> Value {
        let value = value_of(held).parse().unwrap();
        let first = *self.log().revisions[at].entry(value).or_insert(held.revision);
        if first == held.revision { value } else { undeleted(value) }
    }

    fn note(&self, at: usize, held: Option<&Versioned>) -> Value {
        let seen = held.map(|held| (self.identify(at, held), held.revision));
        self.log().seen[at] = seen;
        seen.map_or(0, |(value, _)| value)
    }

    fn record(&self, path: usize, op: Op, began: i64, unknown: bool) {
        let ended = self.moment();
        self.log().entries.push(Entry { path, op, began, ended, unknown });
    }

    fn moment(&self) -> i64 {
        let mut log = self.log();
        log.moments += 1;
        log.moments
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap()
    }
}
