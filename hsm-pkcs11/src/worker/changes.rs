//! The changes that callers ask for: checked by the ledger, written, and then recorded there.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use hsm_core::{DeviceError, DeviceId, Fence, Ledger, Record, RecordKey, Renewal, Stamp};

use super::{UPKEEP, Worker};
use crate::volume::{Prepared, Volume};

/// The most records that are written together.
const LONGEST_RUN: usize = 64;

/// The longest pause between attempts to end a renewal, since each wears the flash.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

type Answer = Result<(), DeviceError>;

/// Takes the first record, and those after it that can share its write.
fn next_run(volume: &Volume, waiting: &mut VecDeque<(Fence, Record)>) -> Vec<(Fence, Prepared)> {
    let (room, mut run) = (volume.capacity(), Vec::<(Fence, Prepared)>::new());
    // Each record may have its old page rewritten beside its new one, and all need one header.
    let mut objects = 1;
    while let Some((fence, record)) = waiting.front().filter(|_| run.len() < LONGEST_RUN) {
        let new = volume.prepare(record.clone());
        objects += room.map_or(0, |room| room.objects_for(new.bytes) + 1);
        // The set's record decides how those after it are packed.
        let clashes = |it: &Record| it.key() == record.key() || it.set().is_some();
        let joins = volume.has_pages
            && room.is_none_or(|room| objects <= room.free)
            && !run.iter().any(|(_, earlier)| clashes(&earlier.record));
        if !joins && !run.is_empty() {
            break;
        }
        run.push((*fence, new));
        waiting.pop_front();
    }
    run
}

impl Worker {
    pub(crate) fn promise(&mut self, fence: Fence) -> Answer {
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

    pub(crate) fn store_many(&mut self, records: Vec<(Fence, Record)>) -> Vec<Answer> {
        let (count, mut waiting) = (records.len(), VecDeque::from(records));
        let mut answers = Vec::new();
        while let Some(volume) = self.volume.as_ref().filter(|_| !waiting.is_empty()) {
            let run = next_run(volume, &mut waiting);
            answers.extend(self.store_run(run));
        }
        answers.resize(count, self.memory.with(|_| ()).and(Err(DeviceError::Late)));
        answers
    }

    fn store_run(&mut self, run: Vec<(Fence, Prepared)>) -> Vec<Answer> {
        let admit = |ledger: &mut Ledger| {
            let admit = |(fence, new): &(Fence, Prepared)| {
                ledger.admit_store(*fence, &new.record, new.bytes)?;
                ledger.reserve(new.record.key(), new.bytes);
                Ok(())
            };
            let answers = run.iter().map(admit).collect();
            // The owner counts its pending writes itself.
            self.state_room(ledger);
            answers
        };
        let mut answers: Vec<Answer> =
            self.memory.with(admit).unwrap_or_else(|error| vec![Err(error); run.len()]);
        let mut admitted = Vec::new();
        for (answer, (_, new)) in answers.iter_mut().zip(run) {
            let (bytes, spare) = self.volume.as_ref().map_or((0, 0), |it| it.disk_needs(&new));
            *answer = answer.clone().and_then(|()| self.check_disk(bytes, spare));
            admitted.extend(answer.is_ok().then_some(new));
        }
        let written = if admitted.is_empty() { Ok(()) } else { self.write(admitted) };
        answers.into_iter().map(|answer| answer.and_then(|()| written.clone())).collect()
    }

    fn write(&mut self, records: Vec<Prepared>) -> Answer {
        let was_in_doubt = self.volume.as_ref().is_some_and(Volume::is_in_doubt);
        let bytes = records.iter().map(|it| it.bytes).sum();
        self.apply(bytes, |volume, token| volume.write_records(token, &records))?;
        if was_in_doubt {
            self.publish_info();
        }
        self.commit(|ledger| {
            records.into_iter().for_each(|it| ledger.stored(it.record, it.bytes))
        })?;
        self.follow_up();
        Ok(())
    }

    /// What a change has made worth doing. If that fails, the change still stands.
    fn follow_up(&mut self) {
        let done = match &self.volume {
            Some(volume) if volume.is_untidy() => self.apply(0, Volume::tidy),
            Some(volume) if volume.is_new_to_its_set() => self
                .records()
                .and_then(|records| self.apply(0, |volume, token| volume.convert(token, &records))),
            _ => return,
        };
        drop(done.and_then(|()| self.commit(|_| ())));
    }

    fn records(&self) -> Result<Vec<Record>, DeviceError> {
        self.memory.with(|ledger| ledger.records().cloned().collect())
    }

    pub(crate) fn renew(&mut self) -> Answer {
        let records = self.records()?;
        self.check_writable()?;
        if let Some(obstacle) = self.volume.as_ref().and_then(Volume::obstacle) {
            return Err(DeviceError::Failed(format!("it is not renewed, because {obstacle}")));
        }
        let wear = self.volume.as_ref().and_then(Volume::wear);
        self.memory.with(|ledger| ledger.set_wear(Renewal::Running, wear))?;
        let outcome = self.apply_anyhow(0, |volume, token| volume.renew(token, &records));
        let pause = if outcome.is_ok() { UPKEEP } else { LONGEST_PAUSE.min(self.resumption.1 * 2) };
        self.resumption = (Instant::now() + pause - UPKEEP, pause);
        outcome.and_then(|()| self.reload().map(drop))
    }

    pub(crate) fn purge(&mut self, fence: Fence, key: &RecordKey, stamp: Stamp) -> Answer {
        if !self.memory.with(|ledger| ledger.admit_purge(fence, key, stamp))?? {
            return Ok(());
        }
        if *key == RecordKey::Unreadable {
            if self.volume.as_ref().is_some_and(Volume::is_annex_back) {
                return self.reload().and(Err(DeviceError::Late));
            }
            self.apply(0, Volume::lift_doubt)?;
            self.publish_info();
        } else {
            self.apply(0, |volume, token| volume.remove_record(token, key))?;
        }
        self.commit(|ledger| ledger.purged(key))?;
        self.follow_up();
        Ok(())
    }

    pub(crate) fn discard_legacy(&mut self, name: &str) -> Answer {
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
}
