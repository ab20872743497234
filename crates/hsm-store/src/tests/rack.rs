//! Simulated devices: the real [`Ledger`], over storage and a network that a test can harm.

use std::{
    num::NonZeroU64,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use async_trait::async_trait;
use fastrand::Rng;
use hsm_core::*;
use hsm_mirror::{Change, Seed};
use tokio::time::{Instant, sleep};

use crate::{Binding, Error, Store};

pub(super) const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Devices, and everything random about them. Clones share one rack.
#[derive(Clone)]
pub(super) struct Rack(Arc<Mutex<Shelf>>);

pub(super) struct Shelf {
    /// Whether a new set has the usual history and trash.
    pub(super) undoes: bool,
    pub(super) rng: Rng,
    pub(super) sticks: Vec<Stick>,
    /// In how many calls of a thousand the network misbehaves.
    pub(super) unruliness: u32,
    /// How far the wall clock has jumped ahead.
    pub(super) leap: Duration,
    /// The most by which an operator's clock is ahead, in milliseconds.
    pub(super) skew_ms: u64,
    /// What the operators of [`Rack::installation`] have stored.
    pub(super) binding: Option<Binding>,
    began: Instant,
}

#[derive(Clone)]
pub(super) struct Stick {
    pub(super) ledger: Ledger,
    pub(super) plug: Plug,
    /// Its objects, and how many of them others have taken.
    objects: Option<(u64, u64)>,
    pub(super) object_bytes: NonZeroU64,
    /// Whether its agent is of the first release.
    pub(super) is_older: bool,
    /// Headers and records written, and records purged.
    pub(super) writes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Plug {
    In,
    Out,
    Hung,
    /// It answers queries, and fails every change.
    Worn,
}

/// What a device finds when it is opened again.
#[derive(Clone, Copy, Debug)]
pub(super) enum Damage<'a> {
    /// This record can't be read, but its label is left.
    Corrupt(&'a RecordKey),
    /// Nothing but a nameless object is left of this record, or of a write that was cut short.
    Nameless(Option<&'a RecordKey>),
    /// This record is gone without a trace.
    Traceless(&'a RecordKey),
    /// A nameless object from the time of the first release.
    InheritedGhost,
}

struct Wire {
    rack: Rack,
    at: usize,
}

pub(super) fn path(text: &str) -> SecretPath {
    text.parse().unwrap()
}

pub(super) fn secret(value: &str) -> Secret {
    Secret::new([("value", value)]).unwrap()
}

pub(super) fn value_of(versioned: &Versioned) -> String {
    String::from_utf8(versioned.secret.get("value").unwrap().expose().into()).unwrap()
}

pub(super) async fn read(store: &Store, at: &str) -> Result<Option<String>, Error> {
    Ok(store.get(&path(at)).await?.secret.as_deref().map(value_of))
}

/// Waits until the set is stable, and no device that answers is behind.
pub(super) async fn rest(store: &Store) {
    let at_rest = async {
        store.until_stable().await.unwrap();
        let in_step = |mirror: &hsm_mirror::Mirror| {
            let mut devices = mirror.report().devices.into_iter().zip(mirror.lag());
            (mirror.is_stable()
                && devices.all(|(device, lag)| !device.present || lag.unwrap_or(0) == 0))
            .then_some(())
        };
        store.when(in_step).await;
    };
    let rested = tokio::time::timeout(Duration::from_secs(600), at_rest).await;
    assert!(rested.is_ok(), "no rest: {:#?} {:?}", store.report().await, store.lag().await);
    // On the paused clock, this ends only when everything due before it is done.
    sleep(Duration::from_secs(2)).await;
}

impl Shelf {
    fn random<const N: usize>(&mut self) -> [u8; N] {
        std::array::from_fn(|_| self.rng.u8(..))
    }

    /// Begins a new session, in which the record under `corrupt`, if there is one, can't be read.
    pub(super) fn restart(&mut self, at: usize, corrupt: Option<&RecordKey>) {
        self.reopen(at, corrupt.map(Damage::Corrupt));
    }

    pub(super) fn reopen(&mut self, at: usize, damage: Option<Damage>) {
        let session = SessionId::from_bytes(self.random());
        let stick = &mut self.sticks[at];
        let Inventory { state, mut entries, mut blindspots, mut doubt, .. } =
            stick.ledger.inventory(None);
        let mut lose =
            |key: &RecordKey| entries.extract_if(.., |entry| entry.key == *key).next().is_some();
        match damage.filter(|_| state != DeviceState::Blank) {
            Some(Damage::Corrupt(key)) if lose(key) => {
                let tagger = Tagger::new("key".into());
                let tag = tagger.tag(key);
                match &mut blindspots {
                    Blindspots::None => blindspots = Blindspots::Tags(tagger, [tag].into()),
                    Blindspots::Tags(_, tags) => drop(tags.insert(tag)),
                    _ => {}
                }
                doubt = Doubt::Damage;
            }
            Some(Damage::Nameless(key)) => {
                key.map(&mut lose);
                (blindspots, doubt) = (Blindspots::All, Doubt::Damage);
            }
            Some(Damage::Traceless(key)) => drop(lose(key)),
            Some(Damage::InheritedGhost) if blindspots == Blindspots::None => {
                (blindspots, doubt) = (Blindspots::All, Doubt::Inherited);
            }
            _ => {}
        }
        let records = entries
            .iter()
            .map(|entry| (stick.ledger.read(&entry.key).unwrap().unwrap(), entry.bytes));
        stick.ledger = Ledger::new(session, state, records.collect::<Vec<_>>(), blindspots);
        stick.ledger.set_doubt(doubt);
        stick.count_room();
    }

    fn change(&mut self, at: usize, fence: Fence, change: &Change) -> Result<(), DeviceError> {
        let fresh_id = DeviceId::from_bytes(self.random());
        let stick = &mut self.sticks[at];
        if stick.plug != Plug::In {
            stick.writes += usize::from(stick.plug == Plug::Worn);
            return Err(DeviceError::Failed("worn out".into()));
        }
        let ledger = &mut stick.ledger;
        match change {
            Change::Promise => match ledger.admit_promise(fence, fresh_id)? {
                Some(id) => ledger.promised(fence, id),
                None => return Ok(()),
            },
            Change::Store(record) => {
                let bytes = record.encode().len() as u64;
                ledger.admit_store(fence, record, bytes)?;
                ledger.stored(record.clone(), bytes);
            }
            Change::Purge(key, stamp) if ledger.admit_purge(fence, key, *stamp)? => {
                ledger.purged(key)
            }
            Change::Purge(..) => return Ok(()),
        }
        stick.writes += 1;
        stick.count_room();
        Ok(())
    }

    fn mishap(&mut self) -> bool {
        self.rng.u32(..1000) < self.unruliness
    }

    fn delay(&mut self) -> Duration {
        Duration::from_millis(if self.mishap() { self.rng.u64(..4000) } else { self.rng.u64(..4) })
    }
}

impl Stick {
    fn count_room(&mut self) {
        let room = self.objects.map(|(total, foreign)| {
            let mut room = Capacity::new(total, self.object_bytes, 0);
            let sizes: Vec<_> = self
                .ledger
                .inventory(None)
                .entries
                .iter()
                .map(|it| room.objects_for(it.bytes))
                .collect();
            room.free = (total - foreign).saturating_sub(sizes.iter().sum());
            room.largest = sizes.into_iter().max().unwrap_or(0);
            room
        });
        self.ledger.set_capacity(room);
    }
}

impl Rack {
    pub(super) fn new(devices: usize, seed: u64) -> Self {
        let mut shelf = Shelf {
            rng: Rng::with_seed(seed),
            sticks: Vec::new(),
            unruliness: 0,
            leap: Duration::ZERO,
            skew_ms: 1000,
            binding: None,
            undoes: false,
            began: Instant::now(),
        };
        for _ in 0..devices {
            let ledger = Ledger::new(
                SessionId::from_bytes(shelf.random()),
                DeviceState::Blank,
                [],
                Blindspots::None,
            );
            shelf.sticks.push(Stick {
                ledger,
                plug: Plug::In,
                objects: None,
                object_bytes: NonZeroU64::new(100).unwrap(),
                is_older: false,
                writes: 0,
            });
        }
        Self(Arc::new(Mutex::new(shelf)))
    }

    pub(super) fn shelf(&self) -> MutexGuard<'_, Shelf> {
        self.0.lock().unwrap()
    }

    pub(super) fn plug(&self, at: usize, plug: Plug) {
        let mut shelf = self.shelf();
        if std::mem::replace(&mut shelf.sticks[at].plug, plug) == Plug::Out {
            shelf.restart(at, None);
        }
    }

    pub(super) fn limit(&self, at: usize, objects: u64, foreign: u64) {
        let stick = &mut self.shelf().sticks[at];
        stick.objects = Some((objects, foreign));
        stick.count_room();
    }

    pub(super) fn writes(&self) -> Vec<usize> {
        self.shelf().sticks.iter().map(|stick| stick.writes).collect()
    }

    pub(super) fn record(&self, at: usize, key: &str) -> Option<Record> {
        self.shelf().sticks[at].ledger.read(&RecordKey::parse(key).unwrap()).ok().flatten()
    }

    pub(super) fn is_in_doubt(&self, at: usize) -> bool {
        self.shelf().sticks[at].ledger.inventory(None).blindspots != Blindspots::None
    }

    pub(super) fn id(&self, at: usize) -> Option<DeviceId> {
        match self.shelf().sticks[at].ledger.inventory(None).state {
            DeviceState::Ready { id, .. } => Some(id),
            _ => None,
        }
    }

    /// A new operator for these devices, each named by its number. Its clock is off by a little.
    pub(super) async fn store(&self, devices: impl IntoIterator<Item = usize>) -> Store {
        self.builder(devices).start().await
    }

    /// As [`Rack::store`], but it remembers its set and whom that gave up.
    pub(super) async fn installation(&self, devices: impl IntoIterator<Item = usize>) -> Store {
        let (rack, binding) = (self.clone(), self.shelf().binding.clone());
        let keep = move |mut binding: Binding| {
            let rack = rack.clone();
            async move {
                sleep(Duration::from_millis(2)).await;
                let kept = &mut rack.shelf().binding;
                let earlier = kept.take().filter(|kept| kept.set == binding.set);
                binding.given_up.extend(earlier.into_iter().flat_map(|kept| kept.given_up));
                *kept = Some(binding);
                Ok::<_, String>(())
            }
        };
        self.builder(devices).bound(binding, keep).start().await
    }

    pub(super) fn device(&self, at: usize) -> (String, Arc<dyn HsmClient>) {
        (at.to_string(), Arc::new(Wire { rack: self.clone(), at }))
    }

    pub(super) fn builder(&self, devices: impl IntoIterator<Item = usize>) -> crate::StoreBuilder {
        let mut builder = Store::builder();
        for (name, client) in devices.into_iter().map(|at| self.device(at)) {
            builder = builder.device(name, client);
        }
        {
            let (rack, mut shelf) = (self.clone(), self.shelf());
            let most = shelf.skew_ms;
            let skew = Duration::from_millis(shelf.rng.u64(..=most));
            builder.seed =
                Seed::new(shelf.rng.u64(..), SetId::from_bytes(shelf.random()), "key".into());
            if shelf.undoes {
                builder.seed =
                    builder.seed.keeping(crate::driver::HISTORY, crate::driver::TRASH_SECONDS);
            }
            builder.clock = Box::new(move || {
                let shelf = rack.shelf();
                (DAY + skew + shelf.leap + shelf.began.elapsed()).as_millis() as u64
            });
        }
        builder
    }
}

impl Wire {
    /// One way across the network.
    async fn travel(&self) -> Result<(), DeviceError> {
        let delay = self.rack.shelf().delay();
        sleep(delay).await;
        while self.rack.shelf().sticks[self.at].plug == Plug::Hung {
            sleep(Duration::from_millis(500)).await;
        }
        let mut shelf = self.rack.shelf();
        let lost = shelf.sticks[self.at].plug == Plug::Out || shelf.mishap();
        if lost { Err(DeviceError::Unavailable("out of reach".into())) } else { Ok(()) }
    }

    async fn query<T>(
        &self,
        ask: impl FnOnce(&Ledger) -> Result<T, DeviceError>,
    ) -> Result<T, DeviceError> {
        self.travel().await?;
        let answer = ask(&self.rack.shelf().sticks[self.at].ledger);
        self.travel().await.and(answer)
    }

    /// A change travels on by itself, whatever becomes of its sender.
    async fn change(&self, fence: Fence, change: Change) -> Result<(), DeviceError> {
        let send = |wait: Duration| {
            let (wire, change) = (Self { rack: self.rack.clone(), at: self.at }, change.clone());
            tokio::spawn(async move {
                sleep(wait).await;
                wire.travel().await?;
                wire.rack.shelf().change(wire.at, fence, &change)
            })
        };
        let (late, repeated, wait) = {
            let mut shelf = self.rack.shelf();
            (shelf.mishap(), shelf.mishap(), Duration::from_millis(shelf.rng.u64(..3000)))
        };
        if late || repeated {
            send(wait);
        }
        if late {
            return Err(DeviceError::Unavailable("the connection broke".into()));
        }
        let answer = send(Duration::ZERO).await.unwrap();
        self.travel().await.and(answer)
    }
}

#[async_trait]
impl HsmClient for Wire {
    async fn info(&self) -> Result<DeviceInfo, DeviceError> {
        self.query(|_| Ok(DeviceInfo::default())).await
    }

    async fn inventory(&self, since: Option<Cursor>) -> Result<Inventory, DeviceError> {
        let mut inventory = self.query(|ledger| Ok(ledger.inventory(since))).await?;
        if self.rack.shelf().sticks[self.at].is_older {
            (inventory.format, inventory.doubt) = (RecordFormat::V1, Doubt::Lasting);
        }
        Ok(inventory)
    }

    async fn read(&self, key: &RecordKey) -> Result<Option<Record>, DeviceError> {
        self.query(|ledger| ledger.read(key)).await
    }

    async fn promise(&self, fence: Fence) -> Result<(), DeviceError> {
        self.change(fence, Change::Promise).await
    }

    async fn store(&self, fence: Fence, record: Record) -> Result<(), DeviceError> {
        self.change(fence, Change::Store(record)).await
    }

    async fn purge(&self, fence: Fence, key: &RecordKey, stamp: Stamp) -> Result<(), DeviceError> {
        self.change(fence, Change::Purge(key.clone(), stamp)).await
    }
}
