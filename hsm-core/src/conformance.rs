//! The checks that every [`HsmClient`] backend must pass.

use std::collections::BTreeSet;

use crate::{
    Cursor, DeviceError, DeviceId, DeviceState, Epoch, Fence, HsmClient, Inventory, Metadata,
    Record, RecordKey, Secret, SessionId, SetConfig, SetId, Stamp, random_bytes,
};

/// Runs every check against a blank device, and leaves some records on it.
///
/// # Panics
///
/// At the first rule that the backend breaks.
pub async fn run(device: &dyn HsmClient) {
    let mut owner = Owner::meet(device).await;
    a_blank_device_takes_a_promise_first(&mut owner).await;
    records_come_back_whole(&mut owner).await;
    similar_paths_stay_apart(&mut owner).await;
    stamps_only_rise(&mut owner).await;
    a_cursor_gives_what_changed(&mut owner).await;
    a_purge_names_its_stamp(&mut owner).await;
    late_changes_are_refused(&mut owner).await;
    a_higher_epoch_fences_the_lower(&mut owner).await;
}

struct Owner<'a> {
    device: &'a dyn HsmClient,
    last: Fence,
}

impl<'a> Owner<'a> {
    async fn meet(device: &'a dyn HsmClient) -> Self {
        device.info().await.expect("info");
        let session = device.inventory(None).await.expect("inventory").cursor.session;
        Self { device, last: Fence { session, epoch: Epoch { number: 5, owner: 5 }, number: 0 } }
    }

    fn fence(&mut self) -> Fence {
        self.last.number += 1;
        self.last
    }

    fn stamp(&mut self) -> Stamp {
        Stamp { epoch: self.last.epoch, counter: self.fence().number }
    }

    fn record(&mut self, path: &str, value: &[u8]) -> Record {
        let secret = Secret::new([("key", value)]).expect("a valid secret");
        Record::new_secret(path.parse().expect("a valid path"), self.stamp(), secret, 1, 1)
    }

    async fn store(&mut self, record: &Record) -> Result<(), DeviceError> {
        self.device.store(self.fence(), record.clone()).await
    }

    async fn put(&mut self, path: &str, value: &[u8]) -> Record {
        let record = self.record(path, value);
        assert_eq!(self.store(&record).await, Ok(()), "storing {path}");
        record
    }

    async fn purge(&mut self, record: &Record) -> Result<(), DeviceError> {
        self.device.purge(self.fence(), record.key(), record.stamp()).await
    }

    async fn inventory(&self, since: Option<Cursor>) -> Inventory {
        self.device.inventory(since).await.expect("inventory")
    }

    async fn assert_holds(&self, record: &Record) {
        assert_eq!(self.device.read(record.key()).await, Ok(Some(record.clone())));
        let entries = self.inventory(None).await.entries;
        let entry = entries.iter().find(|entry| entry.key == *record.key()).expect("an entry");
        assert_eq!(entry.stamp, record.stamp());
        assert_eq!(entry.bytes, record.encode().len() as u64);
        assert_eq!(entry.inline.as_ref(), record.secret().is_none().then_some(record));
    }

    async fn assert_lacks(&self, key: &RecordKey) {
        assert_eq!(self.device.read(key).await, Ok(None));
        assert!(self.inventory(None).await.entries.iter().all(|entry| entry.key != *key));
    }
}

async fn a_blank_device_takes_a_promise_first(owner: &mut Owner<'_>) {
    let blank = owner.inventory(None).await;
    assert_eq!(blank.state, DeviceState::Blank, "the suite needs a blank device");
    assert!(blank.complete && blank.entries.is_empty());
    let record = owner.record("early", b"value");
    assert_eq!(owner.store(&record).await, Err(DeviceError::NotPromised));
    owner.assert_lacks(record.key()).await;

    assert_eq!(owner.device.promise(owner.fence()).await, Ok(()));
    let state = owner.inventory(None).await.state;
    assert!(matches!(state, DeviceState::Ready { promised, .. } if promised == owner.last.epoch));
    assert_eq!(owner.device.promise(owner.fence()).await, Ok(()));
    assert_eq!(owner.inventory(None).await.state, state, "the id must not change");
}

async fn records_come_back_whole(owner: &mut Owner<'_>) {
    let mut metadata = Metadata { description: "très secret".into(), ..Metadata::default() };
    metadata.labels.insert("env".into(), "staging".into());
    let secret = Secret::new([
        ("empty", Vec::new()),
        ("every byte", (0..=255).collect()),
        ("noise", random_bytes::<6000>().to_vec()),
        ("鍵", "こんにちは".repeat(500).into_bytes()),
    ]);
    let secret = secret.and_then(|secret| secret.with_metadata(metadata)).expect("a valid secret");
    let path: crate::SecretPath = "x".repeat(253).parse().expect("a valid path");
    let members = BTreeSet::from([DeviceId::random()]);
    for record in [
        Record::new_set(owner.stamp(), SetConfig::new(SetId::random(), members, "key".into())),
        Record::new_secret(path.clone(), owner.stamp(), secret, 3, 1_700_000_000_000),
        Record::new_tombstone(path, owner.stamp(), 3, 1_700_000_000_001),
    ] {
        assert_eq!(owner.store(&record).await, Ok(()));
        owner.assert_holds(&record).await;
    }
}

async fn similar_paths_stay_apart(owner: &mut Owner<'_>) {
    let mut others = Vec::new();
    for path in ["db-prod", "db/prod", "DB", "d"] {
        others.push(owner.put(path, path.as_bytes()).await);
    }
    owner.put("db", b"first").await;
    let last = owner.put("db", b"second").await;
    assert_eq!(owner.purge(&last).await, Ok(()));
    for other in &others {
        owner.assert_holds(other).await;
    }
}

async fn stamps_only_rise(owner: &mut Owner<'_>) {
    let older = owner.record("rising", b"older");
    let newer = owner.put("rising", b"newer").await;
    assert_eq!(owner.store(&older).await, Err(DeviceError::StampConflict));
    assert_eq!(owner.store(&newer).await, Err(DeviceError::StampConflict));
    owner.assert_holds(&newer).await;
}

async fn a_cursor_gives_what_changed(owner: &mut Owner<'_>) {
    let gone = owner.put("gone", b"value").await;
    let before = owner.inventory(None).await.cursor;
    let idle = owner.inventory(Some(before)).await;
    assert!(!idle.complete && idle.entries.is_empty() && idle.purged.is_empty());

    owner.put("twice", b"first").await;
    let twice = owner.put("twice", b"second").await;
    assert_eq!(owner.purge(&gone).await, Ok(()));
    let changes = owner.inventory(Some(before)).await;
    let stored: Vec<_> = changes.entries.iter().map(|entry| (&entry.key, entry.stamp)).collect();
    assert_eq!(stored, [(twice.key(), twice.stamp())]);
    assert_eq!(changes.purged, [gone.key().clone()]);

    let everything = owner.inventory(None).await;
    for foreign in
        [Cursor { session: SessionId::random(), ..before }, Cursor { position: u64::MAX, ..before }]
    {
        assert_eq!(owner.inventory(Some(foreign)).await, everything);
    }
}

async fn a_purge_names_its_stamp(owner: &mut Owner<'_>) {
    let older = owner.put("purged", b"older").await;
    let newer = owner.put("purged", &random_bytes::<3000>()).await;
    assert_eq!(owner.purge(&older).await, Err(DeviceError::StampConflict));
    owner.assert_holds(&newer).await;
    assert_eq!(owner.purge(&newer).await, Ok(()));
    owner.assert_lacks(newer.key()).await;
    assert_eq!(owner.purge(&newer).await, Ok(()));
}

async fn late_changes_are_refused(owner: &mut Owner<'_>) {
    let record = owner.put("late", b"value").await;
    let first_sending = owner.last;
    assert_eq!(owner.purge(&record).await, Ok(()));
    let overtaken = owner.fence();
    assert_eq!(owner.device.promise(owner.fence()).await, Ok(()));
    let other_session = Fence { session: SessionId::random(), ..owner.fence() };
    for fence in [first_sending, overtaken, other_session] {
        assert_eq!(owner.device.store(fence, record.clone()).await, Err(DeviceError::Late));
        assert_eq!(owner.device.promise(fence).await, Err(DeviceError::Late));
    }
    owner.assert_lacks(record.key()).await;
}

async fn a_higher_epoch_fences_the_lower(owner: &mut Owner<'_>) {
    let kept = owner.put("kept", b"value").await;
    let epoch = Epoch { owner: owner.last.epoch.owner + 1, ..owner.last.epoch };
    let mut rival = Owner { device: owner.device, last: Fence { epoch, number: 0, ..owner.last } };
    let early = rival.record("kept", b"early");
    assert_eq!(rival.store(&early).await, Err(DeviceError::NotPromised));
    assert_eq!(rival.device.promise(rival.fence()).await, Ok(()));

    let fenced = Err(DeviceError::Fenced(epoch));
    let refused = owner.record("kept", b"refused");
    assert_eq!(owner.store(&refused).await, fenced);
    assert_eq!(owner.purge(&kept).await, fenced);
    assert_eq!(owner.device.promise(owner.fence()).await, fenced);
    owner.assert_holds(&kept).await;

    rival.put("kept", b"the rival's").await;
}
