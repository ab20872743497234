//! Moving secrets from the Go operator's layout into records, one path at a time.

mod devices;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use hsm_core::{Capacity, Epoch, LegacyObject, Record, SecretPath, Stamp};
use hsm_legacy::{Outcome, Resolved};
use hsm_mirror::Request;
use tokio::time::{Instant, timeout};

pub use self::devices::MigrationDevice;
use crate::{
    Condition, CopyState, DeviceReport, Edit, Error, Store,
    calls::{CHANGE_DEADLINE, bounded},
    legacy::Survey,
};

/// What a migration would do now. It holds no value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MigrationPlan {
    /// Whether there is anything left to do.
    pub needed: bool,
    /// The secrets that have yet to be moved.
    pub paths: Vec<SecretPath>,
    /// Each name about which there is something to know, with what that is.
    pub notes: Vec<(String, String)>,
    /// Why the migration can't run. It changes nothing while there is any such reason.
    pub blockers: Vec<String>,
    /// The devices that it would use. Only a person can tell whether they are all: what no other
    /// device holds is left behind with one that is missing.
    pub devices: Vec<MigrationDevice>,
    /// Each sign that the Go operator had a device which the migration does not cover.
    pub warnings: Vec<String>,
}

impl Store {
    /// Looks at what a migration from the Go operator's layout would do. It writes nothing.
    pub async fn migration_plan(&self) -> Result<MigrationPlan, Error> {
        let _same_devices = self.migration.lock().await;
        Ok(self.plan_steps().await?.0)
    }

    /// Migrates for about this long, and gives the number of secrets that remain; `None` when done.
    ///
    /// It may be cut short at any point, and every secret stays readable. A secret's older objects
    /// are destroyed only once every device has its record. The Go operator can't read records.
    pub async fn migrate(&self, effort: Duration) -> Result<Option<usize>, Error> {
        self.advance(effort, None).await
    }

    /// As [`Store::migrate`], but only if the devices are exactly these: the serial number of each
    /// by its name, as in the [`MigrationPlan::devices`] that somebody has confirmed.
    pub async fn migrate_confirmed(
        &self,
        effort: Duration,
        devices: &BTreeMap<String, String>,
    ) -> Result<Option<usize>, Error> {
        self.advance(effort, Some(devices)).await
    }

    async fn advance(
        &self,
        effort: Duration,
        confirmed: Option<&BTreeMap<String, String>>,
    ) -> Result<Option<usize>, Error> {
        let (_alone, began) = (self.migration.lock().await, Instant::now());
        let (plan, steps) = self.plan_steps().await?;
        // This comes first: with the last of the older devices gone, all would seem to be done.
        confirmed.map_or(Ok(()), |confirmed| devices::check_confirmed(&plan.devices, confirmed))?;
        if !plan.needed {
            return Ok(None);
        }
        if !plan.blockers.is_empty() {
            return Err(Error::MigrationBlocked(plan.blockers.join("; ")));
        }
        self.request(Request::BeginMigration).await?;
        self.await_everywhere(None).await?;
        let mut remaining: BTreeSet<_> = plan.paths.iter().map(SecretPath::as_str).collect();
        for step in &steps {
            self.move_name(step).await?;
            remaining.remove(&*step.name);
            if began.elapsed() >= effort {
                return Ok(Some(remaining.len()));
            }
        }
        self.request(Request::EndMigration).await.map(|_| None)
    }

    async fn plan_steps(&self) -> Result<(MigrationPlan, Vec<Resolved>), Error> {
        let report = self.report().await?;
        let migrating = report.set.as_ref().is_some_and(|set| set.migrating);
        let mut plan =
            MigrationPlan { devices: self.migration_devices().await, ..MigrationPlan::default() };
        if !migrating && report.writes != Err(Error::NotMigrated) {
            plan.warnings = devices::left_behind(&report);
            return report.reads.map(|()| (plan, Vec::new()));
        }
        let Survey { mut names, answered, gap } = self.survey(None).await?;
        plan.needed = true;
        plan.blockers.extend(gap.map(|gap| format!("every device is needed, but {gap}")));
        if plan.blockers.is_empty() {
            let missing = report.missing.iter();
            plan.blockers.extend(missing.map(|id| {
                format!("the migration began with the device {id}, which is gone; bring it back")
            }));
        }
        for (column, &at) in answered.iter().enumerate() {
            plan.devices[at].secrets = Some(names.iter().filter(|it| it.live_on[column]).count());
        }
        plan.warnings = devices::unseen_sources(&plan.devices, &names);
        for Resolved { name, outcome, notes, disposable_on, .. } in &names {
            plan.notes.extend(notes.iter().map(|note| (name.clone(), note.clone())));
            match outcome {
                Outcome::Unfit(why) if disposable_on.iter().any(|count| *count > 0) => {
                    plan.blockers.push(format!(
                        "{name:?} can't be moved, so delete it with the Go operator: {why}"
                    ));
                }
                Outcome::Unfit(why) => plan
                    .notes
                    .push((name.clone(), format!("other software made it, and it stays: {why}"))),
                _ => {}
            }
        }
        let mut steps = Vec::new();
        for name in names.drain(..) {
            let is_disposable = name.disposable_on.iter().any(|count| *count > 0);
            let bytes = match &name.outcome {
                Outcome::Live(path, _) if migrating && self.has_record(path).await? => None,
                Outcome::Live(path, old) => {
                    plan.paths.push(path.clone());
                    let stamp = Stamp { epoch: Epoch::default(), counter: 0 };
                    let record = Record::new_secret(
                        path.clone(),
                        stamp,
                        old.secret.clone(),
                        old.version,
                        old.written_at_ms,
                    );
                    // Compression depends a little on the revision, which is not known yet.
                    Some(record.encode().len() as u64 + Stamp::BYTES as u64)
                }
                _ => None,
            };
            // What only frees room comes first. Objects of other software come next, as they are
            // read only while the Go operator's are there. Then the small, which make room for the rest.
            if is_disposable || bytes.is_some() {
                steps.push(((bytes.is_some(), is_disposable, bytes), name));
            }
        }
        steps.sort_by_key(|(order, _)| *order);
        for (column, &at) in answered.iter().enumerate() {
            let changes = steps.iter().map(|((.., bytes), name)| {
                let path = match &name.outcome {
                    Outcome::Live(path, _) => Some(path),
                    _ => None,
                };
                (path, *bytes, name.disposable_on[column])
            });
            plan.blockers.extend(check_room(&report.devices[at], changes.collect()).err());
        }
        Ok((plan, steps.into_iter().map(|(_, name)| name).collect()))
    }

    async fn has_record(&self, path: &SecretPath) -> Result<bool, Error> {
        let get = Request::Get(path.clone(), crate::Staleness::Refuse);
        Ok(crate::store::found(self.request(Request::Migrating(get.into())).await?)
            .secret
            .is_some())
    }

    async fn move_name(&self, name: &Resolved) -> Result<(), Error> {
        if let Outcome::Live(path, old) = &name.outcome {
            let import =
                Request::Write(path.clone(), Edit::Import(old.clone()).into(), Condition::Absent);
            match self.request(Request::Migrating(import.into())).await {
                // An earlier attempt got this far, and what is left of the objects may be partial.
                Ok(_) | Err(Error::ConditionFailed { .. }) => {
                    self.await_everywhere(Some(path.clone())).await?
                }
                Err(error) => return Err(error),
            }
        }
        // A live copy that has lost to a deletion must not outlive the tombstones.
        let all = self.devices();
        let mut devices: Vec<_> = all.iter().zip(&name.live_on).collect();
        devices.sort_by_key(|(_, is_live)| !**is_live);
        for (device, _) in devices {
            let discarded =
                bounded(CHANGE_DEADLINE, device.client.discard_legacy(&name.name)).await;
            discarded.map_err(|cause| Error::of_device(device.name.clone(), cause))?;
        }
        // The next write counts on the room that this has freed.
        self.request(Request::Probe).await.map(drop)
    }

    /// Waits until every member has shown that it holds a path's record, or else all that there are.
    async fn await_everywhere(&self, path: Option<SecretPath>) -> Result<(), Error> {
        let everywhere = self.when(move |mirror| {
            let report = mirror.report();
            if let Some(failing) = report.devices.iter().find(|device| !device.present) {
                return Some(Err(Error::of_device(failing.name.clone(), failing.error.clone()?)));
            }
            let held = match &path {
                Some(path) => {
                    mirror.copies(path).into_iter().flatten().all(|it| it == CopyState::Current)
                }
                None => {
                    mirror.is_stable() && mirror.lag().into_iter().flatten().all(|lag| lag == 0)
                }
            };
            (held && report.missing.is_empty()).then_some(Ok(()))
        });
        timeout(CHANGE_DEADLINE, everywhere).await.ok().flatten().unwrap_or(Err(Error::Timeout))
    }
}

/// Plays the steps through on one device: each writes a record of so many bytes, and frees objects.
fn check_room(
    device: &DeviceReport,
    steps: Vec<(Option<&SecretPath>, Option<u64>, u64)>,
) -> Result<(), String> {
    let (Some(now), Some(mut room)) = (device.capacity, device.room_as_a_member()) else {
        return Ok(());
    };
    let (free, frees_any) = (now.free, steps.iter().any(|(_, _, freed)| *freed > 0));
    let play = |room: &mut Capacity| {
        // The set's record and the header each need one more while they are written.
        if device.records == 0 && room.free < 2 {
            return None;
        }
        for (path, bytes, freed) in steps {
            if let Some((path, bytes)) = path.zip(bytes) {
                let bytes = room.estimate(path, bytes, false);
                room.admit(bytes, None).ok()?;
                room.take(bytes, None);
            }
            room.free += freed;
        }
        let lent = if frees_any { LegacyObject::SPARE_OBJECTS } else { 0 };
        (room.free > lent + room.largest).then_some(())
    };
    play(&mut room).ok_or_else(|| {
        format!("device {:?} has {free} objects free, which is too few; delete some secrets with the Go operator first", device.name)
    })
}
