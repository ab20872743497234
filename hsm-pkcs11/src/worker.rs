//! The thread that owns the token.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use hsm_core::{
    DeviceError, DeviceId, DeviceInfo, Fence, Ledger, Pin, Record, RecordKey, Stamp, random_bytes,
};
use tokio::sync::watch;

use crate::{
    OpenError, Pkcs11Config,
    connection::Connection,
    module::{Fault, FaultKind},
    suspects::{PROBATION, Suspects},
    volume::{Census, Volume},
};

/// How often the token's presence and the PIN source are checked.
const UPKEEP: Duration = Duration::from_secs(1);

/// The longest pause between attempts to open a token that is away.
const RETRY_ABSENT: Duration = Duration::from_secs(4);

/// The same for a token that fails after the login, since each login writes to its flash.
const RETRY_FAILING: Duration = Duration::from_secs(64);

pub(crate) type Job = Box<dyn FnOnce(&mut Worker) + Send>;

/// How the last attempt to open the token ended, if one has.
pub(crate) type Opening = Option<Result<(), OpenError>>;

/// What the token held when it was last read or changed, or why that is not known.
#[derive(Clone)]
pub(crate) struct Memory(Arc<Mutex<Result<Ledger, DeviceError>>>);

impl Memory {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(Err(DeviceError::Unavailable(
            "the token is being opened".into(),
        )))))
    }

    fn lock(&self) -> MutexGuard<'_, Result<Ledger, DeviceError>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn with<T>(&self, look: impl FnOnce(&mut Ledger) -> T) -> Result<T, DeviceError> {
        self.lock().as_mut().map(look).map_err(|cause| cause.clone())
    }
}

pub(crate) struct Worker {
    config: Pkcs11Config,
    token: Connection,
    volume: Option<Volume>,
    /// The census of the token that was last open, for when it returns.
    census: Option<Census>,
    suspects: Suspects,
    memory: Memory,
    info: watch::Sender<DeviceInfo>,
    opening: watch::Sender<Opening>,
    /// When the token is next read: a scrub if it is open, and otherwise another attempt.
    next_reading: Option<Instant>,
    pause: Duration,
    stopped: bool,
}

impl Worker {
    pub(crate) fn new(config: Pkcs11Config, token: Connection, memory: Memory) -> Self {
        Self {
            suspects: Suspects::new(config.census_dir.clone()),
            config,
            token,
            volume: None,
            census: None,
            memory,
            info: watch::Sender::default(),
            opening: watch::Sender::new(None),
            next_reading: Some(Instant::now()),
            pause: UPKEEP,
            stopped: false,
        }
    }

    pub(crate) fn subscribe(&self) -> (watch::Receiver<DeviceInfo>, watch::Receiver<Opening>) {
        (self.info.subscribe(), self.opening.subscribe())
    }

    pub(crate) fn run(mut self, jobs: &Receiver<Job>) {
        let mut next_upkeep = Instant::now();
        while !self.stopped {
            if Instant::now() >= next_upkeep {
                self.upkeep();
                next_upkeep = Instant::now() + UPKEEP.min(self.config.hang_after / 4);
            }
            self.token.pulse.beat();
            match jobs.recv_timeout(next_upkeep.saturating_duration_since(Instant::now())) {
                Ok(job) => job(&mut self),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => self.stop(),
            }
        }
    }

    pub(crate) fn stop(&mut self) {
        self.stopped = true;
        self.close(DeviceError::Unavailable("the client was closed".into()));
    }

    fn upkeep(&mut self) {
        if self.volume.is_some() {
            match self.token.check_present() {
                Ok(()) => self.token.follow_pins(),
                Err(fault) => {
                    tracing::warn!(%fault, "the token is gone");
                    self.close(DeviceError::Unavailable(fault.to_string()));
                    self.next_reading = Some(Instant::now());
                }
            }
        }
        if self.next_reading.is_some_and(|due| Instant::now() >= due) {
            // The outcome is in `opening` and in `memory`.
            drop(self.reload());
        }
    }

    fn close(&mut self, cause: DeviceError) {
        *self.memory.lock() = Err(cause);
        if let Some(volume) = self.volume.take() {
            self.census = volume.census().cloned();
        }
        self.token.close();
    }

    /// Reads the token anew, and says whether it holds what was being served.
    pub(crate) fn reload(&mut self) -> Result<bool, DeviceError> {
        let mut longest_pause = RETRY_ABSENT;
        let loaded = self.token.open().and_then(|()| {
            longest_pause = RETRY_FAILING;
            let census = self.volume.as_ref().map_or(self.census.as_ref(), Volume::census);
            Volume::load(&mut self.token, &self.config, census)
        });
        let outcome = loaded.as_ref().map(drop).map_err(OpenError::clone);
        let result = match loaded {
            Ok((volume, ledger)) => Ok(self.serve(volume, ledger)),
            Err(error) => {
                let cause = error.for_callers();
                self.close(cause.clone());
                self.next_reading = Some(Instant::now() + self.pause.min(longest_pause));
                self.pause = longest_pause.min(self.pause * 2);
                Err(cause)
            }
        };
        let earlier = self.opening.send_replace(Some(outcome.clone()));
        // The first outcome is for whoever opened the client to report.
        match outcome {
            _ if earlier.is_none_or(|earlier| earlier == outcome) => {}
            Ok(()) => tracing::info!("the token is open"),
            Err(error) => tracing::warn!(%error, "the token does not open"),
        }
        result
    }

    fn serve(&mut self, mut volume: Volume, ledger: Ledger) -> bool {
        if let Some(earlier) = &self.volume {
            volume.follow(earlier);
        }
        self.info.send_replace(self.describe(&volume));
        let mut memory = self.memory.lock();
        let served = memory.as_mut().ok().filter(|served| served.holds_the_same_as(&ledger));
        let same = served.map(|served| served.set_capacity(volume.capacity())).is_some();
        if !same {
            *memory = Ok(ledger);
        }
        self.volume = Some(volume);
        // Agents that start together would otherwise all be busy at the same time each day.
        let [chance] = random_bytes();
        let interval = self.config.scrub_interval;
        self.next_reading = Instant::now().checked_add(interval - interval / 2560 * chance.into());
        self.pause = UPKEEP;
        same
    }

    pub(crate) fn promise(&mut self, fence: Fence) -> Result<(), DeviceError> {
        let admitted =
            self.memory.with(|ledger| ledger.admit_promise(fence, DeviceId::random()))?;
        let Some(id) = admitted? else { return Ok(()) };
        self.check_disk(0, 0)?;
        if self.volume.as_ref().is_some_and(Volume::is_unused) && !self.reload()? {
            let cause = "it is no longer blank; does another agent serve the same token?";
            return Err(DeviceError::Failed(cause.into()));
        }
        self.apply(0, |volume, token| volume.write_header(token, id, fence.epoch))?;
        self.publish_info();
        self.commit(|ledger| ledger.promised(fence, id))
    }

    pub(crate) fn store(&mut self, fence: Fence, record: Record) -> Result<(), DeviceError> {
        let encoded = record.encode();
        let bytes = encoded.len() as u64;
        self.memory.with(|ledger| ledger.admit_store(fence, &record, bytes))??;
        let volume = self.volume.as_ref().ok_or(DeviceError::Late)?;
        let was_in_doubt = volume.is_in_doubt();
        self.check_disk(bytes, volume.disk_reserve(&record, bytes))?;
        self.apply(bytes, |volume, token| volume.write_record(token, record.key(), &encoded))?;
        if was_in_doubt {
            self.publish_info();
        }
        self.commit(|ledger| ledger.stored(record, bytes))
    }

    pub(crate) fn purge(
        &mut self,
        fence: Fence,
        key: &RecordKey,
        stamp: Stamp,
    ) -> Result<(), DeviceError> {
        if !self.memory.with(|ledger| ledger.admit_purge(fence, key, stamp))?? {
            return Ok(());
        }
        if *key == RecordKey::Unreadable {
            self.apply(0, Volume::lift_doubt)?;
            self.publish_info();
        } else {
            self.apply(0, |volume, token| volume.remove_record(token, key))?;
        }
        self.commit(|ledger| ledger.purged(key))
    }

    pub(crate) fn discard_legacy(&mut self, name: &str) -> Result<(), DeviceError> {
        if self.volume.as_ref().is_some_and(Volume::is_unused) {
            return Err(DeviceError::NotPromised);
        }
        let mut kept = self.memory.with(|ledger| ledger.legacy_objects(None))?;
        let doomed = kept.extract_if(.., |it| it.split_label().0 == name && it.is_disposable());
        let mut labels: Vec<_> = doomed.map(|object| object.label).collect();
        // Keys that have lost their tombstone would be a live secret again.
        labels.sort_by_key(|label| label.ends_with("/_metadata"));
        self.apply(0, |volume, token| volume.discard_legacy(token, &labels))?;
        if kept.iter().all(|object| object.foreign) {
            kept.clear();
        }
        self.commit(|ledger| ledger.set_legacy(kept))
    }

    fn publish_info(&self) {
        if let Some(volume) = &self.volume {
            self.info.send_replace(self.describe(volume));
        }
    }

    fn describe(&self, volume: &Volume) -> DeviceInfo {
        let mut info = volume.info(&self.token.facts);
        info.suspect = volume.card_id().is_some_and(|id| self.suspects.probation(id) > 0);
        info
    }

    /// Refuses a change before it begins, which spares a full disk the next login.
    fn check_disk(&mut self, bytes: u64, spare: u64) -> Result<(), DeviceError> {
        self.check_writable()?;
        match self.token.call().folder().map(|folder| folder.check_room(bytes, spare)) {
            Some(Err(fault)) if fault.kind == FaultKind::DiskFull => {
                Err(DeviceError::DiskFull(fault.to_string()))
            }
            // The change itself meets any other fault, and has the token read again.
            _ => Ok(()),
        }
    }

    fn check_writable(&self) -> Result<(), DeviceError> {
        if self.config.read_only { Err(DeviceError::ReadOnly) } else { Ok(()) }
    }

    pub(crate) fn change_pin(&mut self, old: &Pin, new: &Pin) -> Result<(), DeviceError> {
        self.memory.with(|_| ())?;
        self.check_writable()?;
        let refusal = |cause: &dyn ToString| Err(DeviceError::PinRefused(cause.to_string()));
        match self.token.change_pin(old, new) {
            Ok(()) => Ok(()),
            Err(OpenError::WrongPin) => refusal(&"the old PIN is not this token's"),
            // The login tells which PIN the token has now, and finishes the change.
            Err(OpenError::Token(cause)) => {
                self.reload()?;
                self.token.has_pin(new).then_some(()).ok_or(DeviceError::Failed(cause))
            }
            Err(error) => refusal(&error),
        }
    }

    /// Changes the token. After a fault nothing is assumed: the token is read again.
    fn apply(
        &mut self,
        bytes: u64,
        change: impl Fn(&mut Volume, &mut Connection) -> Result<(), Fault>,
    ) -> Result<(), DeviceError> {
        self.check_writable()?;
        let mut may_retry = true;
        loop {
            let room = self.volume.as_ref().ok_or(DeviceError::Late)?.capacity();
            let ready = if may_retry { self.token.check_logged_in() } else { Ok(()) };
            let Err(fault) = ready.and_then(|()| self.attempt(&change)) else { return Ok(()) };
            let needed = room.map_or(1, |room| room.objects_for(bytes));
            tracing::warn!(%fault, "a change failed, so the token is read again");
            match (fault.kind, self.reload()) {
                // Some tokens drop a login that has been idle.
                (FaultKind::Disconnected, Ok(true)) if may_retry => may_retry = false,
                (FaultKind::OutOfMemory, Ok(true)) => {
                    return Err(DeviceError::Full { needed, free: 0 });
                }
                (FaultKind::DiskFull, Ok(true)) => {
                    return Err(DeviceError::DiskFull(fault.to_string()));
                }
                _ => return Err(DeviceError::Failed(fault.to_string())),
            }
        }
    }

    /// Makes a change once. A card waits for its turn, and is suspect until the change has ended.
    fn attempt(
        &mut self,
        change: impl Fn(&mut Volume, &mut Connection) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let volume = self.volume.as_mut().ok_or_else(|| Fault::other("the token is closed"))?;
        let card = volume.card_id();
        let probation = card.map_or(0, |id| self.suspects.probation(id));
        volume.limits.verify_after_restart =
            probation > 0 || self.token.facts.needs_restart_to_verify();
        if volume.limits.tears {
            self.token.turn.take();
        }
        // It is noted first, since the cut may end this process too.
        card.into_iter().for_each(|id| self.suspects.note(id, PROBATION));
        let outcome = change(volume, &mut self.token);
        self.token.turn.give_up();
        let is_harmless = outcome.is_ok() || probation == 0 && self.token.check_present().is_ok();
        if let Some(id) = card.filter(|_| is_harmless) {
            self.suspects.note(id, probation.saturating_sub(1));
        }
        if probation > 0 {
            self.publish_info();
        }
        outcome
    }

    fn commit(&mut self, record: impl FnOnce(&mut Ledger)) -> Result<(), DeviceError> {
        let capacity = self.volume.as_ref().and_then(Volume::capacity);
        self.memory.with(|ledger| {
            record(ledger);
            ledger.set_capacity(capacity);
        })
    }
}
