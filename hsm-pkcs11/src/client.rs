//! The token as an [`HsmClient`].

use std::{
    fmt,
    sync::mpsc::{self, SyncSender, TrySendError},
    time::Duration,
};

use async_trait::async_trait;
use hsm_core::{
    Cursor, DeviceError, DeviceInfo, Fence, HsmClient, Inventory, Ledger, LegacyObject, Pin,
    Record, RecordKey, Stamp,
};
use tokio::sync::{oneshot, watch};

use crate::{
    OpenError, Pkcs11Config,
    connection::{Connection, Pulse},
    module::{Module, real::RealModule},
    worker::{Job, Memory, Opening, Worker},
};

/// An owner sends one change at a time, so more than a few mean that the token is stuck.
const QUEUED_JOBS: usize = 16;

/// One PKCS#11 token. No call blocks, even when the module hangs.
pub struct Pkcs11Client {
    jobs: SyncSender<Job>,
    memory: Memory,
    info: watch::Receiver<DeviceInfo>,
    opening: watch::Receiver<Opening>,
    pulse: Pulse,
    hang_after: Duration,
}

impl Pkcs11Client {
    /// Opens the token and reads it, or says why it can't.
    pub async fn open(config: Pkcs11Config) -> Result<Self, OpenError> {
        let client = Self::start(config)?;
        client.first_opening().await?;
        Ok(client)
    }

    /// Returns at once, and keeps trying to open the token. Until it does, calls say why not.
    pub fn start(config: Pkcs11Config) -> Result<Self, OpenError> {
        let module = RealModule::new(&config);
        Self::start_on(Box::new(module), config)
    }

    pub(crate) fn start_on(
        module: Box<dyn Module>,
        config: Pkcs11Config,
    ) -> Result<Self, OpenError> {
        let (jobs, inbox) = mpsc::sync_channel(QUEUED_JOBS);
        let (pulse, memory, hang_after) = (Pulse::new(), Memory::new(), config.hang_after);
        let token = Connection::new(module, &config, pulse.clone());
        let worker = Worker::new(config, token, memory.clone());
        let (info, opening) = worker.subscribe();
        let thread =
            std::thread::Builder::new().name("pkcs11".into()).spawn(move || worker.run(&inbox));
        thread.map_err(|error| OpenError::Token(format!("its thread did not start: {error}")))?;
        Ok(Self { jobs, memory, info, opening, pulse, hang_after })
    }

    /// Waits until the token has been tried, and says how the latest attempt ended.
    pub async fn first_opening(&self) -> Result<(), OpenError> {
        let mut opening = self.opening.clone();
        let outcome = async { opening.wait_for(Option::is_some).await.ok()?.clone() };
        let outcome =
            self.unless_hung(outcome).await.map_err(|hung| OpenError::Token(hung.to_string()))?;
        outcome.unwrap_or_else(|| Err(OpenError::Token("its thread has ended".into())))
    }

    /// Waits for the next attempt to open the token, which for one that is open is its next scrub.
    pub async fn next_opening(&self) -> Result<(), OpenError> {
        let mut opening = self.opening.clone();
        opening.mark_unchanged();
        let outcome = opening.changed().await.ok().and_then(|()| opening.borrow().clone());
        outcome.unwrap_or_else(|| Err(OpenError::Token("its thread has ended".into())))
    }

    /// For how long the module has been stuck in one call, if it hangs. Only a new process frees it.
    pub fn hung_for(&self) -> Option<Duration> {
        Some(self.pulse.silence()).filter(|silence| *silence > self.hang_after)
    }

    /// Finishes the change in progress, ends the session and wipes the memory.
    pub async fn close(&self) -> Result<(), DeviceError> {
        self.run(|worker| {
            worker.stop();
            Ok(())
        })
        .await
    }

    fn check_not_hung(&self) -> Result<(), DeviceError> {
        match self.hung_for() {
            Some(_) => Err(DeviceError::Unavailable(
                "its PKCS#11 module hangs; replug the token or restart the agent".into(),
            )),
            None => Ok(()),
        }
    }

    /// While the module hangs, nobody would notice the token being pulled, so memory is no proof.
    fn recall<T>(&self, look: impl FnOnce(&mut Ledger) -> T) -> Result<T, DeviceError> {
        let recalled = self.memory.with(look)?;
        self.check_not_hung().map(|()| recalled)
    }

    async fn unless_hung<T>(&self, work: impl Future<Output = T>) -> Result<T, DeviceError> {
        let mut work = std::pin::pin!(work);
        loop {
            match tokio::time::timeout(self.hang_after / 4, &mut work).await {
                Ok(done) => return Ok(done),
                Err(_) => self.check_not_hung()?,
            }
        }
    }

    async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Worker) -> Result<T, DeviceError> + Send + 'static,
    ) -> Result<T, DeviceError> {
        self.check_not_hung()?;
        let (reply, answer) = oneshot::channel();
        let closed = || DeviceError::Unavailable("the client was closed".into());
        let job = Box::new(move |worker: &mut Worker| {
            if !reply.is_closed() {
                drop(reply.send(job(worker)));
            }
        });
        self.jobs.try_send(job).map_err(|error| match error {
            TrySendError::Full(_) => DeviceError::Unavailable("the token is busy".into()),
            TrySendError::Disconnected(_) => closed(),
        })?;
        self.unless_hung(answer).await?.map_err(|_| closed())?
    }
}

#[async_trait]
impl HsmClient for Pkcs11Client {
    async fn info(&self) -> Result<DeviceInfo, DeviceError> {
        self.recall(|_| ()).map(|()| self.info.borrow().clone())
    }

    async fn inventory(&self, since: Option<Cursor>) -> Result<Inventory, DeviceError> {
        let mut inventory = self.recall(|ledger| ledger.inventory(since))?;
        inventory.gathers = true;
        Ok(inventory)
    }

    async fn read(&self, key: &RecordKey) -> Result<Option<Record>, DeviceError> {
        self.recall(|ledger| ledger.read(key))?
    }

    async fn promise(&self, fence: Fence) -> Result<(), DeviceError> {
        self.run(move |worker| worker.promise(fence)).await
    }

    async fn store(&self, fence: Fence, record: Record) -> Result<(), DeviceError> {
        self.store_many(vec![(fence, record)]).await.into_iter().collect()
    }

    async fn store_many(&self, records: Vec<(Fence, Record)>) -> Vec<Result<(), DeviceError>> {
        let count = records.len();
        let answers = self.run(move |worker| Ok(worker.store_many(records))).await;
        answers.unwrap_or_else(|error| vec![Err(error); count])
    }

    async fn purge(&self, fence: Fence, key: &RecordKey, stamp: Stamp) -> Result<(), DeviceError> {
        let key = key.clone();
        self.run(move |worker| worker.purge(fence, &key, stamp)).await
    }

    async fn scrub(&self) -> Result<(), DeviceError> {
        self.run(|worker| worker.reload().map(drop)).await
    }

    async fn renew(&self) -> Result<(), DeviceError> {
        self.run(Worker::renew).await
    }

    async fn legacy_objects(&self, name: Option<String>) -> Result<Vec<LegacyObject>, DeviceError> {
        self.recall(|ledger| ledger.legacy_objects(name.as_deref()))
    }

    async fn discard_legacy(&self, name: &str) -> Result<(), DeviceError> {
        let name = name.to_owned();
        self.run(move |worker| worker.discard_legacy(&name)).await
    }

    async fn change_pin(&self, old: &Pin, new: &Pin) -> Result<(), DeviceError> {
        let (old, new) = (old.clone(), new.clone());
        self.run(move |worker| worker.change_pin(&old, &new)).await
    }
}

impl fmt::Debug for Pkcs11Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pkcs11Client").field("info", &*self.info.borrow()).finish_non_exhaustive()
    }
}
