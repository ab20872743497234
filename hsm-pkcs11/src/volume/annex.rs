//! The files that hold what a stick leaves to its node's disk. See `docs/format.md`.
//!
//! A file is named for one stamp of one path and sealed to that name, so an older one, or another
//! record's, is never taken for it.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs::{self, DirBuilder, File},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::PathBuf,
};

use hsm_core::{Packed, Record, RecordKey, Stamp, limits::RECORD_BYTES};

use super::{Volume, generation::Plain, seal::Sealer};
use crate::{
    files,
    module::{Fault, FaultKind},
};

/// The file that holds all records while the token is renewed.
const COPY: &str = "renewal";

/// No stick holds nearly as much.
const COPY_BYTES: usize = 256 << 20;

pub(super) struct Annex<'a> {
    directory: PathBuf,
    sealer: &'a Sealer,
}

impl Volume {
    /// It is read whenever it is there, and written only if [`Volume::uses_annex`].
    pub(super) fn annex(&self) -> Option<Annex<'_>> {
        let (state_dir, sealer) = self.state_dir.as_ref().zip(self.sealer.as_ref())?;
        // The name comes from the key, so that a token with no header still finds its copy.
        Some(Annex {
            directory: state_dir.join(format!("annex-{}", sealer.file_name(b""))),
            sealer,
        })
    }

    /// Whether a file that was missed at the opening is there now, as after a late mount.
    pub(crate) fn is_annex_back(&self) -> bool {
        if self.paging.valueless.is_empty() && !self.is_cut_off() {
            return false;
        }
        let is_whole = |packed: &Packed| {
            let row = self.unpack(packed.expose()).ok().flatten();
            row.is_some_and(|row| row.iter().all(|(_, record)| record.is_some()))
        };
        self.paging.valueless.iter().filter_map(|key| self.paging.layout.get(key)).any(is_whole)
            || self.is_copy_back()
    }

    /// An operator of a set of format 1 would not know an incomplete copy from a complete one.
    pub(super) fn uses_annex(&self) -> bool {
        self.limits.max_objects.is_some() && self.state_dir.is_some() && self.is_set_paged
    }
}

impl Annex<'_> {
    fn name(&self, key: &RecordKey, Stamp { epoch, counter }: Stamp) -> String {
        let stamp = [epoch.number, epoch.owner, counter].map(u64::to_be_bytes);
        self.sealer.file_name(&[stamp.as_flattened(), key.as_str().as_bytes()].concat())
    }

    /// What belongs to this copy of a record, if it is there and sound.
    pub(super) fn rest(&self, key: &RecordKey, stamp: Stamp) -> Option<Plain> {
        self.read(&self.name(key, stamp), 2 * RECORD_BYTES)
    }

    pub(super) fn copy(&self) -> Option<Plain> {
        self.read(COPY, COPY_BYTES)
    }

    fn read(&self, name: &str, most: usize) -> Option<Plain> {
        let mut sealed = Vec::new();
        let file = File::open(self.directory.join(name)).ok()?;
        file.take(most as u64).read_to_end(&mut sealed).ok()?;
        self.sealer.decrypt(name.as_bytes(), &sealed)
    }

    /// Puts on disk what these records leave to the annex. No page points to it yet, or what it
    /// replaces was of no use, so a cut file does no harm.
    pub(super) fn keep<'a>(&self, records: impl Iterator<Item = &'a Record>) -> Result<(), Fault> {
        let mut rests = records.filter_map(|it| Some((it, Packed::rest_of(it)?))).peekable();
        if rests.peek().is_none() {
            return Ok(());
        }
        self.write(|| {
            for (record, rest) in rests {
                let name = self.name(record.key(), record.stamp());
                let mut options = File::options();
                options.write(true).create(true).truncate(true).mode(0o600);
                let mut file = options.open(self.directory.join(&name))?;
                file.write_all(&self.seal(&name, &rest)?)?;
                file.sync_all()?;
            }
            files::sync(&self.directory)
        })
    }

    pub(super) fn keep_copy(&self, plain: &[u8]) -> Result<(), Fault> {
        self.write(|| files::replace(&self.directory.join(COPY), &self.seal(COPY, plain)?))
    }

    fn seal(&self, name: &str, plain: &[u8]) -> io::Result<Vec<u8>> {
        self.sealer.encrypt(name.as_bytes(), plain).ok_or(io::ErrorKind::FileTooLarge.into())
    }

    fn write(&self, files: impl FnOnce() -> io::Result<()>) -> Result<(), Fault> {
        let ready = match DirBuilder::new().mode(0o700).create(&self.directory) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            made => made.and_then(|()| files::sync(&self.directory.join(".."))),
        };
        // Whatever its cause, the token is untouched and the user must mend the disk.
        let fault = |error| files::fault("annex", &self.directory, &error).to_string();
        ready.and_then(|()| files()).map_err(|error| Fault::new(FaultKind::DiskFull, fault(error)))
    }

    /// A file that stays is swept at the next opening.
    pub(super) fn forget(&self, packed: &Packed) {
        if packed.uses_annex() {
            drop(fs::remove_file(self.directory.join(self.name(packed.key(), packed.stamp()))));
        }
    }

    pub(super) fn forget_copy(&self) {
        if let Err(error) = files::remove(&self.directory.join(COPY)) {
            tracing::warn!(%error, annex = ?self.directory, "the copy of a renewal is not removed");
        }
    }

    /// Removes the files that none of these records points to.
    pub(super) fn sweep<'a>(&self, records: impl Iterator<Item = &'a Packed>) {
        let Ok(files) = fs::read_dir(&self.directory) else { return };
        let names = records.filter(|it| it.uses_annex()).map(|it| self.name(it.key(), it.stamp()));
        let wanted: BTreeSet<OsString> = names.map(OsString::from).collect();
        for file in files.flatten().filter(|file| !wanted.contains(&file.file_name())) {
            drop(fs::remove_file(file.path()));
        }
    }
}
