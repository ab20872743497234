//! A Pico HSM behind OpenSC, with the faults that `docs/devices.md` lists.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use hsm_core::{Pin, random_bytes};
use zeroize::Zeroizing;

use super::sectors::Sectors;
use crate::{
    OpenError,
    module::{Class, Fault, FaultKind, Handle, Module, Object, TokenFacts, Tries},
};

pub(super) const PIN: &str = "739104";
const VISIBLE: usize = 128;

/// A card. Clones are the same card.
#[derive(Clone)]
pub(super) struct Card(Arc<Mutex<Chip>>);

#[derive(Clone)]
pub(super) struct Chip {
    pub(super) flash: Vec<Stored>,
    pub(super) pin: Pin,
    pub(super) tries: u8,
    /// The minor version of OpenSC.
    pub(super) opensc: u8,
    pub(super) derives_keys: bool,
    /// A longer value is refused; from OpenSC 0.24, it is cut without a word.
    pub(super) object_bytes: usize,
    pub(super) memory_bytes: usize,
    /// It is so used up that no create works until this many objects are destroyed.
    pub(super) destroys_until_room: usize,
    /// With these, the flash leaks as a real Pico's does.
    pub(super) sectors: Option<Sectors>,
    /// What takes back the last write, until another command shows that it has reached the flash.
    unflushed: Option<Undo>,
    /// It was torn by a cut, and since then says OK to a create and keeps nothing.
    pub(super) forgets: bool,
    /// It is a YubiHSM instead, whose module never asks it whether it is there.
    pub(super) is_yubihsm: bool,
    pub(super) maker: &'static str,
    /// How long the module takes to start.
    pub(super) start: Duration,
    pub(super) plugged: bool,
    /// Counts the times that the card lost power. A session from an earlier one is void.
    pub(super) life: u32,
    pub(super) logged_in: bool,
    pub(super) hangs: bool,
    /// Power fails at the call that finds this at 0, and leaves that call so.
    pub(super) cut: Option<(usize, Cut)>,
    /// The create or destroy that finds this at 0 fails. From OpenSC 0.24 it says OK.
    pub(super) failed_write: Option<usize>,
    pub(super) counts: Counts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Counts {
    pub(super) calls: usize,
    pub(super) writes: usize,
    /// The objects that were created, and the bytes of their values.
    pub(super) created: (usize, usize),
    pub(super) logins: usize,
    pub(super) refused_pins: usize,
    pub(super) sessions: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cut {
    Before,
    /// It took effect, but no answer came.
    After,
    /// A create leaves half a value, and a destroy a ghost that still has its label.
    Torn,
    /// Either leaves a ghost with no label.
    Mangled,
    /// As `Before`, and so soon after the last write's answer that this is undone.
    Unflushed,
}

#[derive(Clone)]
enum Undo {
    Create([u8; 8]),
    Destroy(usize, Stored),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Stored {
    id: [u8; 8],
    pub(super) class: Class,
    pub(super) label: Option<String>,
    application: &'static str,
    /// `None` for a ghost, which can be neither read nor destroyed.
    pub(super) value: Option<Vec<u8>>,
}

/// One process's OpenSC.
pub(super) struct Reader {
    card: Card,
    /// The card's life when the session was opened.
    session: Option<u32>,
    /// It answers from here, even when the card is gone.
    cache: BTreeMap<Handle, Stored>,
    /// Never reused, so that a stale handle fails.
    last_handle: Handle,
}

impl Stored {
    /// An object as the Go operator makes it.
    pub(super) fn legacy(label: &str, value: &[u8]) -> Self {
        Self { application: "hsm-secrets-operator", ..Self::data(label, value) }
    }

    pub(super) fn data(label: &str, value: &[u8]) -> Self {
        let value = Some(value.to_vec()).filter(|value| !value.is_empty());
        Self {
            id: random_bytes(),
            class: Class::Data,
            label: Some(label.into()),
            application: "",
            value,
        }
    }
}

impl Card {
    pub(super) fn new() -> Self {
        Self::from(Chip {
            flash: Vec::new(),
            pin: PIN.into(),
            tries: 3,
            opensc: 23,
            derives_keys: true,
            object_bytes: 1024,
            memory_bytes: usize::MAX,
            destroys_until_room: 0,
            sectors: None,
            unflushed: None,
            forgets: false,
            is_yubihsm: false,
            maker: "Pol Henarejos",
            start: Duration::ZERO,
            plugged: true,
            life: 0,
            logged_in: false,
            hangs: false,
            cut: None,
            failed_write: None,
            counts: Counts::default(),
        })
    }

    /// One whose flash leaks.
    pub(super) fn leaking() -> Self {
        let card = Self::new();
        card.chip().sectors = Some(Sectors::default());
        card
    }

    pub(super) fn flash_in_use(&self) -> usize {
        self.chip().sectors.as_ref().unwrap().in_use()
    }

    /// Whether it has an object of format 1 that can be read.
    pub(super) fn has_loose_objects(&self) -> bool {
        let is_loose = |label: &String| label.starts_with("HSMS1.") && label != "HSMS1.KEY";
        self.chip().flash.iter().any(|it| it.value.is_some() && it.label.iter().any(is_loose))
    }

    pub(super) fn chip(&self) -> MutexGuard<'_, Chip> {
        self.0.lock().unwrap()
    }

    pub(super) fn duplicate(&self) -> Self {
        self.chip().clone().into()
    }

    pub(super) fn reader(&self) -> Box<Reader> {
        Box::new(Reader {
            card: self.clone(),
            session: None,
            cache: BTreeMap::new(),
            last_handle: 0,
        })
    }
}

impl From<Chip> for Card {
    fn from(chip: Chip) -> Self {
        Self(Arc::new(Mutex::new(chip)))
    }
}

impl Chip {
    pub(super) fn pull(&mut self) {
        (self.plugged, self.logged_in, self.life) = (false, false, self.life + 1);
        self.unflushed = None;
    }

    pub(super) fn lose_power(&mut self, cut: Cut) {
        match self.unflushed.take().filter(|_| cut == Cut::Unflushed) {
            Some(Undo::Create(id)) => self.flash.retain(|stored| stored.id != id),
            Some(Undo::Destroy(at, stored)) => self.flash.insert(at, stored),
            None => {}
        }
        self.pull();
    }

    /// From 0.24, OpenSC drops the card's answer to a write.
    fn failure<T>(&self, claim: T, fault: Fault) -> Result<T, Fault> {
        if self.opensc >= 24 { Ok(claim) } else { Err(fault) }
    }

    fn write_fails(&mut self) -> bool {
        self.counts.writes += 1;
        let fails = self.failed_write == Some(0);
        self.failed_write = self.failed_write.and_then(|left| left.checked_sub(1));
        fails
    }

    fn check_pin(&mut self, pin: &Pin) -> Result<(), Fault> {
        if self.tries == 0 {
            return Err(Fault::new(FaultKind::Locked, "locked"));
        }
        if *pin != self.pin {
            (self.tries, self.counts.refused_pins) = (self.tries - 1, self.counts.refused_pins + 1);
            return Err(Fault::new(FaultKind::WrongPin, "wrong PIN"));
        }
        self.tries = 3;
        Ok(())
    }
}

fn gone() -> Fault {
    Fault::new(FaultKind::Disconnected, "the card is gone")
}

impl Reader {
    /// Counts a call, and gives the way that power fails during it, if it does.
    fn begin(&self) -> Option<Cut> {
        while self.card.chip().hangs {
            std::thread::sleep(Duration::from_millis(1));
        }
        let mut chip = self.card.chip();
        chip.counts.calls += 1;
        let (left, cut) = chip.cut.take()?;
        chip.cut = left.checked_sub(1).map(|left| (left, cut));
        (left == 0).then_some(cut)
    }

    /// A call that needs the card. `effect` is told if it is cut short.
    fn on_card<T>(
        &self,
        effect: impl FnOnce(&mut Chip, Option<Cut>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let cut = self.begin();
        let mut chip = self.card.chip();
        let is_sent = !matches!(cut, Some(Cut::Before | Cut::Unflushed));
        let result = if chip.plugged && self.session == Some(chip.life) && is_sent {
            chip.unflushed = None;
            effect(&mut chip, cut)
        } else {
            Err(gone())
        };
        if let Some(cut) = cut {
            chip.lose_power(cut);
            return Err(Fault::other("the reader has failed"));
        }
        result
    }

    fn as_user<T>(
        &self,
        effect: impl FnOnce(&mut Chip, Option<Cut>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.on_card(|chip, cut| if chip.logged_in { effect(chip, cut) } else { Err(gone()) })
    }

    /// As `as_user`, for a write whose failure a later OpenSC hides behind this answer.
    fn writing<T>(
        &self,
        claim: T,
        effect: impl FnOnce(&mut Chip, Option<Cut>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.on_card(|chip, cut| {
            if !chip.logged_in {
                return chip.failure(claim, gone());
            }
            if chip.write_fails() {
                return chip.failure(claim, Fault::other("the write has failed"));
            }
            effect(chip, cut)
        })
    }

    fn cached(&self, object: Handle) -> Result<&Stored, Fault> {
        if let Some(cut) = self.begin() {
            self.card.chip().lose_power(cut);
            return Err(Fault::other("the reader has failed"));
        }
        self.cache.get(&object).ok_or_else(|| Fault::other("no such handle"))
    }

    fn keep(&mut self, object: Stored) -> Handle {
        self.last_handle += 1;
        self.cache.insert(self.last_handle, object);
        self.last_handle
    }

    /// The cache gets what was sent, whatever the card has made of it.
    fn write(&mut self, sent: Stored) -> Result<Handle, Fault> {
        let (mut object, bytes) = (sent.clone(), sent.value.as_ref().map_or(0, Vec::len));
        let visible = self.writing(true, |chip, cut| {
            let used: usize = chip.flash.iter().flat_map(|it| &it.value).map(Vec::len).sum();
            if used + bytes > chip.memory_bytes {
                return Err(Fault::new(FaultKind::OutOfMemory, "out of memory"));
            }
            if chip.forgets {
                return Ok(true);
            }
            if bytes > chip.object_bytes {
                chip.failure((), Fault::other("the value is too long"))?;
            }
            if chip.destroys_until_room > 0
                || chip.sectors.as_mut().is_some_and(|it| !it.create(object.id, bytes))
            {
                return chip.failure(true, Fault::other("the flash is used up"));
            }
            let kept = if cut == Some(Cut::Torn) { bytes / 2 } else { chip.object_bytes };
            object.value.iter_mut().for_each(|value| value.truncate(kept));
            object.value.take_if(|value| value.is_empty() || cut == Some(Cut::Mangled));
            object.label.take_if(|_| cut == Some(Cut::Mangled));
            chip.counts.created = (chip.counts.created.0 + 1, chip.counts.created.1 + bytes);
            chip.unflushed = Some(Undo::Create(object.id));
            chip.flash.push(object);
            Ok(chip.flash.len() <= VISIBLE)
        })?;
        Ok(if visible { self.keep(sent) } else { 0 })
    }
}

impl Module for Reader {
    fn connect(&mut self) -> Result<TokenFacts, OpenError> {
        let (cut, start) = (self.begin(), self.card.chip().start);
        std::thread::sleep(start);
        let mut chip = self.card.chip();
        if let Some(cut) = cut {
            chip.lose_power(cut);
        }
        if !chip.plugged {
            return Err(OpenError::NoToken { selector: Default::default(), present: Vec::new() });
        }
        chip.counts.sessions += 1;
        self.session = Some(chip.life);
        chip.unflushed = None;
        let pico = TokenFacts {
            manufacturer: chip.maker.into(),
            library: "OpenSC Project".into(),
            library_version: (0, chip.opensc),
            pin_bytes: Some(6..=15),
            ..TokenFacts::default()
        };
        let yubihsm = TokenFacts {
            model: "YubiHSM".into(),
            pin_bytes: Some(8..=64),
            ..TokenFacts::default()
        };
        let facts = if chip.is_yubihsm { yubihsm } else { pico };
        let newest: Vec<_> = chip.flash.iter().rev().take(VISIBLE).cloned().collect();
        drop(chip);
        for object in newest {
            self.keep(object);
        }
        Ok(facts)
    }

    fn disconnect(&mut self) {
        self.cache.clear();
        if self.session.take().is_some() {
            let mut chip = self.card.chip();
            (chip.logged_in, chip.counts.sessions) = (false, chip.counts.sessions - 1);
        }
    }

    fn check_present(&mut self) -> Result<(), Fault> {
        let chip = self.card.chip();
        let is_there = chip.plugged && self.session == Some(chip.life);
        (is_there || chip.is_yubihsm).then_some(()).ok_or_else(gone)
    }

    fn ping(&mut self) -> Result<(), Fault> {
        self.on_card(|_, _| Ok(()))
    }

    fn is_logged_in(&mut self) -> Result<bool, Fault> {
        self.on_card(|chip, _| Ok(chip.logged_in))
    }

    fn pin_tries(&mut self) -> Result<Tries, Fault> {
        self.on_card(|chip, _| {
            Ok([Tries::Locked, Tries::Final, Tries::Fewer, Tries::All][usize::from(chip.tries)])
        })
    }

    fn log_in(&mut self, pin: &Pin) -> Result<(), Fault> {
        self.on_card(|chip, _| {
            chip.counts.logins += 1;
            chip.check_pin(pin).map(|()| chip.logged_in = true)
        })
    }

    fn set_pin(&mut self, old: &Pin, new: &Pin) -> Result<(), Fault> {
        self.as_user(|chip, _| chip.check_pin(old).map(|()| chip.pin = new.clone()))
    }

    fn find_objects(&mut self) -> Result<Vec<Handle>, Fault> {
        // With the card cut off in this very call, a real search comes back empty, and says OK.
        if let Some(cut) = self.begin() {
            self.card.chip().lose_power(cut);
            return Ok(Vec::new());
        }
        Ok(self.cache.keys().copied().collect())
    }

    fn describe(&mut self, object: Handle) -> Result<Object, Fault> {
        let Stored { class, label, application, .. } = self.cached(object)?.clone();
        Ok(Object {
            class,
            label: label.ok_or_else(|| Fault::other("a ghost"))?.into(),
            application: application.into(),
        })
    }

    fn read(&mut self, object: Handle) -> Result<Zeroizing<Vec<u8>>, Fault> {
        let Stored { class, value, .. } = self.cached(object)?.clone();
        value
            .filter(|_| class == Class::Data)
            .map(Zeroizing::new)
            .ok_or_else(|| Fault::other("a ghost"))
    }

    fn create(&mut self, label: &str, value: &[u8], _: bool) -> Result<Handle, Fault> {
        assert!(label.len() <= 40 && label.is_ascii(), "a YubiHSM would cut this label");
        self.write(Stored::data(label, value))
    }

    fn destroy(&mut self, object: Handle) -> Result<(), Fault> {
        let cached = self.cache.get(&object).filter(|it| it.value.is_some()).map(|it| it.id);
        let id = cached.ok_or_else(|| Fault::other("a ghost"))?;
        self.writing((), |chip, cut| {
            let at = chip.flash.iter().position(|stored| stored.id == id);
            chip.unflushed = at.map(|at| Undo::Destroy(at, chip.flash[at].clone()));
            chip.destroys_until_room = chip.destroys_until_room.saturating_sub(1);
            chip.sectors.iter_mut().for_each(|sectors| sectors.destroy(id));
            chip.flash.retain_mut(|stored| {
                let is_left = matches!(cut, Some(Cut::Torn | Cut::Mangled));
                stored.value.take_if(|_| stored.id == id);
                stored.label.take_if(|_| stored.id == id && cut == Some(Cut::Mangled));
                stored.id != id || is_left
            });
            Ok(())
        })?;
        self.cache.remove(&object);
        Ok(())
    }

    fn generate_key(&mut self, label: &str) -> Result<[Handle; 2], Fault> {
        if !self.card.chip().derives_keys {
            return Err(Fault::new(FaultKind::Unsupported, "no ECDH"));
        }
        let key = |class| Stored { class, ..Stored::data(label, &random_bytes::<32>()) };
        let private = self.write(key(Class::PrivateKey))?;
        Ok([self.write(key(Class::Other))?, private])
    }

    fn derive(&mut self, key: Handle, _: &[u8]) -> Result<Zeroizing<Vec<u8>>, Fault> {
        let id = self.cache.get(&key).map(|key| key.id);
        self.as_user(|chip, _| {
            let secret = chip
                .flash
                .iter()
                .find(|stored| Some(stored.id) == id)
                .and_then(|it| it.value.clone());
            secret.map(Zeroizing::new).ok_or_else(|| Fault::other("no such key"))
        })
    }
}
