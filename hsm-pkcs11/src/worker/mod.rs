//! The thread that owns the token.

mod applying;
mod changes;

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use hsm_core::{DeviceError, DeviceInfo, Ledger, Pin, Renewal, random_bytes};
use tokio::sync::watch;

use crate::{
    OpenError, Pkcs11Config,
    connection::Connection,
    suspects::Suspects,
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
    /// Whether the token did not keep its last write.
    has_failed: bool,
    /// When a renewal that was cut short goes on, and the pause after that if it fails again.
    resumption: (Instant, Duration),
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
            has_failed: false,
            resumption: (Instant::now(), UPKEEP),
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
        if self.next_reading.is_some_and(|due| Instant::now() >= due)
            || self.volume.as_ref().is_some_and(Volume::is_annex_back)
        {
            // The outcome is in `opening` and in `memory`.
            drop(self.reload());
        }
        if self.renewal() == Renewal::Running
            && Instant::now() >= self.resumption.0
            && let Err(error) = self.renew()
        {
            tracing::warn!(%error, "the renewal has not ended, so the records are only in the annex");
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
        self.volume = Some(volume);
        let mut memory = self.memory.lock();
        let same = memory.as_ref().is_ok_and(|served| served.holds_the_same_as(&ledger));
        match &mut *memory {
            Ok(served) if same => served.take_lengths_from(ledger),
            memory => *memory = Ok(ledger),
        }
        memory.iter_mut().for_each(|ledger| self.state_room(ledger));
        // Agents that start together would otherwise all be busy at the same time each day.
        let [chance] = random_bytes();
        let interval = self.config.scrub_interval;
        self.next_reading = Instant::now().checked_add(interval - interval / 2560 * chance.into());
        self.pause = UPKEEP;
        same
    }

    fn renewal(&self) -> Renewal {
        let volume = self.volume.as_ref().filter(|_| !self.config.read_only);
        volume.map_or(Renewal::Needless, |volume| volume.renewal(self.has_failed))
    }

    fn state_room(&self, ledger: &mut Ledger) {
        ledger.set_capacity(self.volume.as_ref().and_then(Volume::capacity));
        ledger.set_wear(self.renewal(), self.volume.as_ref().and_then(Volume::wear));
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
}
