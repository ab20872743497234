//! A logged-in session, and the care of the PIN.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use hsm_core::Pin;

use crate::{
    OpenError, PinSource, Pins, Pkcs11Config,
    attempts::{Attempts, Role},
    lag::Lag,
    module::{Fault, FaultKind, Module, TokenFacts, Tries},
    turn::Turn,
};

/// When the token's thread last got anywhere. Others read it, to tell that a call hangs.
#[derive(Clone)]
pub(crate) struct Pulse(Arc<Mutex<Instant>>);

impl Pulse {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    pub(crate) fn beat(&self) {
        self.excuse(Duration::ZERO);
    }

    /// No silence counts until this much time has passed.
    fn excuse(&self, time: Duration) {
        let now = Instant::now();
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) =
            now.checked_add(time).unwrap_or(now);
    }

    pub(crate) fn silence(&self) -> Duration {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).elapsed()
    }
}

pub(crate) struct Connection {
    module: Box<dyn Module>,
    pub(crate) pulse: Pulse,
    pub(crate) facts: TokenFacts,
    source: Arc<dyn PinSource>,
    attempts: Attempts,
    read_only: bool,
    /// The PIN that the token has accepted.
    accepted: Option<Pin>,
    /// The same, from before the session ended.
    formerly_accepted: Option<Pin>,
    /// The PINs that were last acted on.
    followed: Option<Pins>,
    lag: Lag,
    /// How much longer than any other a call may take that reads the whole card.
    slow_call: Duration,
    pub(crate) turn: Turn,
}

impl Connection {
    pub(crate) fn new(module: Box<dyn Module>, config: &Pkcs11Config, pulse: Pulse) -> Self {
        Self {
            module,
            turn: Turn::new(config.write_lock.clone(), pulse.clone()),
            slow_call: config.hang_after.saturating_mul(5),
            pulse,
            facts: TokenFacts::default(),
            source: config.pins.clone(),
            attempts: Attempts::new(config.attempts_file.clone()),
            read_only: config.read_only,
            accepted: None,
            formerly_accepted: None,
            followed: None,
            lag: Lag::new(
                config.attempts_file.as_ref().map(|it| it.with_added_extension("changed")),
            ),
        }
    }

    /// The module, for one call.
    pub(crate) fn call(&mut self) -> &mut dyn Module {
        self.pulse.beat();
        &mut *self.module
    }

    /// The module, for a call in which OpenSC may read every object of a card.
    pub(crate) fn slow_call(&mut self) -> &mut dyn Module {
        self.pulse.excuse(self.slow_call);
        &mut *self.module
    }

    pub(crate) fn check_present(&mut self) -> Result<(), Fault> {
        self.call().check_present()?;
        // Its module answers for the slot and the session by itself.
        if self.facts.is_yubihsm() { self.call().ping() } else { Ok(()) }
    }

    /// A card answers before its last sector is in the flash, but takes no command until it is.
    pub(crate) fn flush(&mut self) -> Result<(), Fault> {
        if !self.facts.is_opensc() {
            return Ok(());
        }
        match self.call().ping() {
            Err(fault) if fault.kind == FaultKind::Unsupported => Ok(()),
            outcome => outcome,
        }
    }

    /// A renewal takes longer than the other cards of the machine would wait for their turn.
    pub(crate) fn share_turn(&mut self) -> Result<(), Fault> {
        if self.turn.is_over() {
            self.flush()?;
            self.turn.pass();
        }
        Ok(())
    }

    /// From OpenSC 0.24 on, a write without a login would fail in silence.
    pub(crate) fn check_logged_in(&mut self) -> Result<(), Fault> {
        if self.facts.needs_restart_to_verify() && !self.call().is_logged_in()? {
            return Err(Fault::new(FaultKind::Disconnected, "the card has ended the login"));
        }
        Ok(())
    }

    pub(crate) fn close(&mut self) {
        self.formerly_accepted = self.accepted.take().or(self.formerly_accepted.take());
        self.call().disconnect();
    }

    /// Starts the module anew, and logs in.
    pub(crate) fn open(&mut self) -> Result<(), OpenError> {
        self.close();
        self.facts = self.slow_call().connect()?;
        if self.facts.is_yubihsm() {
            // It states the lengths of the password, but the PIN begins with the key's id.
            let stated = self.facts.pin_bytes.take();
            self.facts.pin_bytes = stated.map(|it| it.start() + 4..=it.end() + 4);
        }
        let pins = self.pins()?;
        let tries = self.call().pin_tries()?;
        self.attempts.review(tries, |role| match role {
            Role::Current => Some(&pins.pin),
            Role::Previous => pins.previous.as_ref(),
        })?;
        let mut first = (Role::Current, &pins.pin);
        let mut second = pins.previous.as_ref().map(|pin| (Role::Previous, pin));
        // The token most likely still has the PIN that it last had.
        if let Some(second) = &mut second
            && self.formerly_accepted.as_ref() == Some(second.1)
        {
            std::mem::swap(&mut first, second);
        }
        match (self.log_in(first.0, first.1), second) {
            (Err(OpenError::WrongPin | OpenError::PinLength { .. }), Some((role, pin))) => {
                self.log_in(role, pin)?;
            }
            (result, _) => result?,
        }
        self.followed = None;
        self.follow_pins();
        Ok(())
    }

    /// Moves a token that has the previous PIN to the current one.
    pub(crate) fn follow_pins(&mut self) {
        // A source that fails now is reported at the next login.
        let Some(pins) = self.pins().ok().filter(|pins| self.followed.as_ref() != Some(pins))
        else {
            return;
        };
        match &pins.previous {
            _ if self.has_pin(&pins.pin) || self.read_only => {}
            Some(previous) if self.has_pin(previous) => match self.set_pin(previous, &pins.pin) {
                Ok(()) => tracing::info!("the token's PIN was changed to the current one"),
                Err(error) => tracing::warn!(%error, "the token keeps the previous PIN"),
            },
            _ => tracing::warn!(
                "the configured PIN is no longer the token's, and the next login will fail; to \
                 change the PIN, give the token's as the previous one"
            ),
        }
        self.followed = Some(pins);
    }

    /// Changes the PIN for a caller. `old` is compared with the accepted PIN, so no try is spent.
    pub(crate) fn change_pin(&mut self, old: &Pin, new: &Pin) -> Result<(), OpenError> {
        if self.has_pin(new) {
            return Ok(());
        }
        if !self.has_pin(old) {
            return Err(OpenError::WrongPin);
        }
        self.check_length(new)?;
        let configured = self.configured()?;
        let source_lags = configured.pin != *new;
        self.lag.note(configured, old, new);
        self.set_pin(old, new)?;
        if source_lags {
            self.lag.mark();
        }
        Ok(())
    }

    pub(crate) fn has_pin(&self, pin: &Pin) -> bool {
        self.accepted.as_ref() == Some(pin)
    }

    fn set_pin(&mut self, old: &Pin, new: &Pin) -> Result<(), OpenError> {
        self.check_length(new)?;
        self.call().set_pin(old, new)?;
        self.accepted = Some(new.clone());
        Ok(self.flush()?)
    }

    fn configured(&self) -> Result<Pins, OpenError> {
        self.source.pins().map_err(|error| OpenError::PinSource(error.to_string()))
    }

    fn pins(&mut self) -> Result<Pins, OpenError> {
        let configured = self.configured()?;
        Ok(self.lag.correct(configured))
    }

    fn check_length(&self, pin: &Pin) -> Result<(), OpenError> {
        match &self.facts.pin_bytes {
            Some(allowed) if !allowed.contains(&pin.expose().len()) => {
                Err(OpenError::PinLength { min: *allowed.start(), max: *allowed.end() })
            }
            _ => Ok(()),
        }
    }

    fn log_in(&mut self, role: Role, pin: &Pin) -> Result<(), OpenError> {
        let tries = self.call().pin_tries()?;
        match tries {
            Tries::Locked => return Err(OpenError::Locked),
            Tries::Final => return Err(OpenError::FinalTry),
            _ if self.attempts.was_refused(pin) => return Err(OpenError::WrongPin),
            // Two old PINs would leave only the final try, which is never spent.
            Tries::Fewer if self.lag.follows_a_restart() => return Err(OpenError::PinJustChanged),
            _ => self.check_length(pin)?,
        }
        self.attempts.begin(role, tries)?;
        match self.slow_call().log_in(pin) {
            Ok(()) => {
                self.accepted = Some(pin.clone());
                self.attempts.forget()
            }
            Err(fault) if fault.kind == FaultKind::WrongPin => {
                let left = self.call().pin_tries().unwrap_or(tries);
                self.attempts.refused(pin, left).and(Err(OpenError::WrongPin))
            }
            Err(fault) if fault.kind == FaultKind::Locked => Err(OpenError::Locked),
            Err(fault) => Err(fault.into()),
        }
    }
}
