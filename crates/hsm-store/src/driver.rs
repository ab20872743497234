//! The task that owns the mirror, makes its calls and keeps its time.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hsm_core::{DeviceError, HsmClient, SetId, random_bytes};
use hsm_mirror::{
    Action, Call, Error, Event, LinkId, Mirror, Reply, Report, Request, RequestId, Seed,
};
use tokio::{
    sync::{OwnedSemaphorePermit, broadcast, mpsc, oneshot, watch},
    task::JoinSet,
    time::{Instant, MissedTickBehavior},
};

use crate::{
    binding::{Binding, Keep, Keeper},
    calls::{Answer, Done, SCRUB_DEADLINE, bounded, make_call, store_together},
};

const HEARTBEAT: Duration = Duration::from_secs(1);

/// How long requests in progress may hold up a change of the devices.
const LAST_CALL: Duration = Duration::from_secs(5);

/// What a new set keeps: so many earlier revisions of a path, and a deleted secret for so long.
pub(crate) const HISTORY: u32 = 10;
pub(crate) const TRASH_SECONDS: u32 = 30 * 86_400;

const QUEUED_COMMANDS: usize = 1024;

/// A watcher that is further behind gets [`Event::Resync`].
const QUEUED_EVENTS: usize = 1024;

/// Gives the Unix time in milliseconds.
pub(crate) type Clock = Box<dyn Fn() -> u64 + Send + Sync>;

/// Says whether the store may change the devices now.
pub(crate) type Mandate = Box<dyn Fn() -> bool + Send + Sync>;

/// Looks at the mirror after each step, until it returns true.
pub(crate) type Observer = Box<dyn FnMut(&Mirror) -> bool + Send>;

pub(crate) struct Device {
    pub(crate) name: String,
    pub(crate) client: Arc<dyn HsmClient>,
}

pub(crate) enum Command {
    Submit(Request, Caller),
    Observe(Observer),
    Replace(Arc<[Device]>),
    Follow(Binding),
    Renew(String, Done),
}

pub(crate) struct Caller {
    pub(crate) reply: oneshot::Sender<Result<Reply, Error>>,
    pub(crate) deadline: Instant,
    pub(crate) _admission: OwnedSemaphorePermit,
}

/// The ways to a running driver.
pub(crate) struct Handle {
    pub(crate) commands: mpsc::Sender<Command>,
    pub(crate) events: broadcast::Sender<Event>,
    pub(crate) pinned: watch::Receiver<Option<SetId>>,
    pub(crate) devices: watch::Receiver<Arc<[Device]>>,
    pub(crate) keep: Option<Keep>,
}

pub(crate) struct Driver {
    mirror: Mirror,
    devices: watch::Sender<Arc<[Device]>>,
    /// The devices to go on with, and when at the latest. No command is taken meanwhile.
    next_devices: Option<(Arc<[Device]>, Instant)>,
    clock: Clock,
    mandate: Mandate,
    calls: JoinSet<(LinkId, Answer)>,
    callers: BTreeMap<RequestId, Caller>,
    /// Changes of devices that wait until the binding is stored.
    held: Vec<(LinkId, Call)>,
    keeper: Keeper,
    observers: Vec<Observer>,
    events: broadcast::Sender<Event>,
    pinned: watch::Sender<Option<SetId>>,
    logged: Report,
}

pub(crate) fn random_seed() -> Seed {
    let owner = u64::from_ne_bytes(random_bytes());
    Seed::new(owner, SetId::random(), random_bytes::<32>().to_vec().into())
        .keeping(HISTORY, TRASH_SECONDS)
}

fn mirror_of(devices: &[Device], seed: Seed, binding: Option<&Binding>) -> Mirror {
    let seed = seed.pinned(binding.map(|binding| binding.set)).with_upkeep();
    let mut mirror = Mirror::new(seed, devices.iter().map(|device| device.name.clone()));
    if let Some(binding) = binding {
        mirror.recall(&binding.members, &binding.given_up);
    }
    mirror
}

impl Driver {
    pub(crate) fn spawn(
        seed: Seed,
        devices: Arc<[Device]>,
        clock: Clock,
        mandate: Mandate,
        binding: Option<Binding>,
        keep: Option<Keep>,
    ) -> Handle {
        let mirror = mirror_of(&devices, seed, binding.as_ref());
        let (commands, inbox) = mpsc::channel(QUEUED_COMMANDS);
        let driver = Self {
            logged: mirror.report(),
            mirror,
            devices: watch::Sender::new(devices),
            next_devices: None,
            clock,
            mandate,
            calls: JoinSet::new(),
            callers: BTreeMap::new(),
            observers: Vec::new(),
            events: broadcast::Sender::new(QUEUED_EVENTS),
            pinned: watch::Sender::new(binding.as_ref().map(|binding| binding.set)),
            held: Vec::new(),
            keeper: Keeper::new(binding, keep.clone()),
        };
        let (events, pinned) = (driver.events.clone(), driver.pinned.subscribe());
        let devices = driver.devices.subscribe();
        tokio::spawn(driver.run(inbox));
        Handle { commands, events, pinned, devices, keep }
    }

    async fn run(mut self, mut inbox: mpsc::Receiver<Command>) {
        let mut heartbeat = tokio::time::interval(HEARTBEAT);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                _ = heartbeat.tick() => self.beat(),
                Some(Ok(answer)) = self.calls.join_next() => self.hear(answer),
                Some(Ok(kept)) = self.keeper.keeping.join_next() => match kept {
                    Ok(binding) => self.keeper.kept = Some(binding),
                    Err(cause) => self.fail_to_keep(&cause),
                },
                command = inbox.recv(), if self.next_devices.is_none() => match command {
                    Some(command) => self.obey(command),
                    None => return,
                },
            }
            // What has piled up is taken in first, so that one poll confirms many reads.
            tokio::task::yield_now().await;
            while let Some(Ok(answer)) = self.calls.try_join_next() {
                self.hear(answer);
            }
            for _ in 0..QUEUED_COMMANDS {
                let is_open = self.next_devices.is_none();
                let Some(Ok(command)) = is_open.then(|| inbox.try_recv()) else { break };
                self.obey(command);
            }
            self.advance();
            let is_due =
                |(_, due): &mut (_, Instant)| self.callers.is_empty() || *due <= Instant::now();
            if let Some((devices, _)) = self.next_devices.take_if(is_due) {
                let binding = self.pinned.borrow().map(|set| Binding::of(set, &self.mirror));
                self.start_over(devices, binding.as_ref());
            }
        }
    }

    fn advance(&mut self) {
        // Asked at each step, since a process that was paused must find out before it sends anything.
        let is_owner = (self.mandate)();
        if is_owner {
            self.mirror.stand_for_owner();
        } else {
            self.mirror.stand_by();
            self.fail_held(&DeviceError::Unavailable("another replica has taken over".into()));
        }
        if self.must_keep_first().is_none() {
            let held = std::mem::take(&mut self.held);
            self.call(held);
        }
        self.carry_out_actions();
        if let Some(link) = self.mirror.next_renewal() {
            self.renew(link, None);
        }
        // A lone survivor in a new installation is pinned only now that the others are given up.
        let is_due = self.pinned.borrow().is_some() || !self.held.is_empty();
        if is_owner
            && is_due
            && let Some(set) = self.served_set()
        {
            self.keeper.catch_up(set, &self.mirror);
        }
        self.observers.retain_mut(|observer| !observer(&self.mirror));
    }

    /// The pinned set, or else the one in sight.
    fn served_set(&self) -> Option<SetId> {
        self.pinned.borrow().or_else(|| Some(self.mirror.report().set?.id))
    }

    /// The set, if a restart would forget a device that it has given up.
    fn must_keep_first(&self) -> Option<SetId> {
        self.keeper.lacks(self.mirror.given_up()).then(|| self.served_set())?
    }

    fn carry_out_actions(&mut self) {
        let mut calls = Vec::new();
        while let Some(action) = self.mirror.poll_action() {
            calls.extend(self.act(action));
        }
        self.call(calls);
    }

    fn fail_to_keep(&mut self, cause: &str) {
        tracing::warn!(cause, "the set and the devices that it gave up can't be noted");
        self.keeper.resting = true;
        let cause =
            format!("it gets no change until the operator can note whom it gave up: {cause}");
        self.fail_held(&DeviceError::Failed(cause));
    }

    fn fail_held(&mut self, cause: &DeviceError) {
        for (link, _) in std::mem::take(&mut self.held) {
            self.mirror.changed(link, Err(cause.clone()));
        }
    }

    /// To the devices this is a restart of the operator, which the proofs cover.
    fn start_over(&mut self, devices: Arc<[Device]>, binding: Option<&Binding>) {
        self.callers.keys().for_each(|id| self.mirror.cancel(*id));
        self.carry_out_actions();
        self.callers.clear();
        self.held.clear();
        self.calls = JoinSet::new();
        self.mirror = mirror_of(&devices, random_seed(), binding);
        self.pinned.send_replace(binding.map(|binding| binding.set));
        self.devices.send_replace(devices);
        self.act(Action::Announce(Event::Resync));
        self.advance();
    }

    fn beat(&mut self) {
        self.mirror.tick((self.clock)());
        let now = Instant::now();
        for (id, caller) in &self.callers {
            if caller.deadline <= now || caller.reply.is_closed() {
                self.mirror.cancel(*id);
            }
        }
        self.keeper.resting = false;
        let report = self.mirror.report();
        let changed = report.devices.iter().filter(|now| {
            !self.logged.devices.iter().any(|then| {
                (&now.name, now.present, now.standing, &now.error)
                    == (&then.name, then.present, then.standing, &then.error)
            })
        });
        for device in changed {
            match &device.error {
                Some(error) => tracing::warn!(device = device.name, %error, "a device is failing"),
                None => tracing::info!(device = device.name, "the device {}", device.standing),
            }
        }
        self.logged = report;
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Submit(request, caller) => {
                self.callers.insert(self.mirror.submit(request, (self.clock)()), caller);
            }
            Command::Renew(name, done) => match self.mirror.begin_renewal(&name) {
                Ok(link) => self.renew(link, Some(done)),
                Err(error) => drop(done.send(Err(error))),
            },
            Command::Observe(observer) => self.observers.push(observer),
            Command::Replace(devices) => {
                self.next_devices = Some((devices, Instant::now() + LAST_CALL));
            }
            Command::Follow(binding) if self.served_set() == Some(binding.set) => {
                self.pinned.send_replace(Some(binding.set));
                self.mirror.recall(&binding.members, &binding.given_up);
                self.keeper.kept = Some(binding);
            }
            Command::Follow(binding) => {
                let devices = self.devices.borrow().clone();
                self.keeper.keeping = JoinSet::new();
                self.keeper.kept = Some(binding.clone());
                self.start_over(devices, Some(&binding));
            }
        }
    }

    fn hear(&mut self, (link, answer): (LinkId, Answer)) {
        match answer {
            Answer::Polled(answer) => self.mirror.polled(link, answer),
            Answer::Fetched(key, answer) => self.mirror.fetched(link, &key, answer),
            Answer::Changed(answers) => {
                answers.into_iter().for_each(|answer| self.mirror.changed(link, answer));
            }
            Answer::Renewed(answer, done) => {
                self.mirror.renewed(link, answer.clone());
                let name = self.devices.borrow()[link].name.clone();
                drop(done.map(|done| done.send(answer.map_err(|it| Error::of_device(name, it)))));
            }
        }
    }

    /// Makes the calls. The stores that follow one another for a device go as one.
    fn call(&mut self, calls: Vec<(LinkId, Call)>) {
        let mut calls = calls.into_iter().peekable();
        while let Some((link, call)) = calls.next() {
            let goes_along = |(at, next): &(LinkId, Call)| {
                *at == link && matches!((&call, next), (Call::Change(..), Call::Change(..)))
            };
            let others: Vec<_> = std::iter::from_fn(|| calls.next_if(goes_along)).collect();
            let client = self.devices.borrow()[link].client.clone();
            self.calls.spawn(async move {
                if others.is_empty() {
                    return (link, make_call(&*client, call).await);
                }
                let all = [call].into_iter().chain(others.into_iter().map(|(_, call)| call));
                (link, store_together(&*client, all.collect()).await)
            });
        }
    }

    fn renew(&mut self, link: LinkId, done: Option<Done>) {
        let devices = self.devices.borrow().clone();
        self.calls.spawn(async move {
            let Device { name, client } = &devices[link];
            tracing::info!(device = name, "a device is being renewed");
            let answer = bounded(SCRUB_DEADLINE, async { client.renew().await }).await;
            (link, Answer::Renewed(answer, done))
        });
    }

    /// Does what takes no device, and gives back a call that is to be made now.
    fn act(&mut self, action: Action) -> Option<(LinkId, Call)> {
        match action {
            Action::Call(link, call @ Call::Change(..)) if self.must_keep_first().is_some() => {
                self.held.push((link, call));
            }
            Action::Call(link, call) => return Some((link, call)),
            // A caller that has left, and a store that nobody watches, need no word.
            Action::Finish(id, result) => {
                drop(self.callers.remove(&id).map(|caller| caller.reply.send(result)));
            }
            Action::Announce(event) => drop(self.events.send(event)),
            Action::Pin(set) => drop(self.pinned.send_replace(Some(set))),
        }
        None
    }
}
