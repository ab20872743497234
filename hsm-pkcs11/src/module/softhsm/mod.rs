//! What SoftHSM leaves undone on its disk.
//!
//! It never calls `fsync`, answers OK for a file that a full disk has cut, reads that object back
//! from its memory, and later passes over the file as if it had never been.

mod arrivals;
mod file;
mod location;
mod token_file;

use std::{
    fs, io,
    path::{Path, PathBuf},
};

pub(super) use token_file::mend_tokens;

use self::{arrivals::Arrivals, file::Attributes};
use super::{Fault, FaultKind};
use crate::files;

/// What the module's information gives as its maker.
pub(super) const MAKER: &str = "SoftHSM";

/// More than an object's file holds besides the value.
const FILE_OVERHEAD: u64 = 512;

/// Each create is synced before the next, so a kill leaves at most a key pair unsynced.
const UNSYNCED_FILES: usize = 2;

/// The folder of one token of the `file` backend.
pub(crate) struct Folder {
    path: PathBuf,
    arrivals: Arrivals,
    read_only: bool,
}

impl Folder {
    pub(super) fn find(serial: &str, read_only: bool) -> Option<Self> {
        let has_serial = |folder: &PathBuf| {
            let bytes = fs::read(folder.join(token_file::NAME)).unwrap_or_default();
            Attributes::parse(&bytes).is_some_and(|token| token.has_serial(serial))
        };
        let path = location::token_folders().into_iter().find(has_serial)?;
        Some(Self { arrivals: Arrivals::new(&path), path, read_only })
    }

    /// The objects' files, those that SoftHSM does not show among them.
    pub(crate) fn objects(&self) -> Result<Vec<PathBuf>, Fault> {
        let names = arrivals::list(&self.path).map_err(|error| self.fault(&error))?;
        Ok(names.iter().map(|name| self.path.join(name)).collect())
    }

    /// Checks that an object with a value of `bytes` fits, and leaves `spare` bytes free.
    pub(crate) fn check_room(&self, bytes: u64, spare: u64) -> Result<(), Fault> {
        let disk = rustix::fs::statvfs(&self.path).map_err(|error| self.fault(&error.into()))?;
        // What takes the last of the room may also try the blocks that are kept for root.
        let blocks = if spare == 0 { disk.f_bfree } else { disk.f_bavail };
        let free = blocks.saturating_mul(disk.f_frsize);
        let needed = (bytes + FILE_OVERHEAD).next_multiple_of(disk.f_frsize.max(1)) + spare;
        // An object has a lock file too. A disk with no limit on files gives 0 for both counts.
        if disk.f_files > 0 && disk.f_ffree < 2 {
            return Err(self.full("has no inodes left"));
        }
        if free < needed {
            return Err(self.full(&format!("has {free} bytes free, and this needs {needed}")));
        }
        Ok(())
    }

    /// Runs a call that makes objects, and succeeds only once their files are whole and on disk.
    pub(super) fn create<T>(
        &self,
        bytes: u64,
        call: impl FnOnce() -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.check_room(bytes, 0)?;
        let (made, names) = self.arrivals.during(&self.path, call).map_err(|it| self.fault(&it))?;
        let mut secured = None;
        for name in names {
            let file = self.path.join(name);
            let outcome = self.secure(&file, bytes);
            if outcome.is_err() {
                self.remove(&file)?;
            }
            secured = Some(secured.unwrap_or(Ok(())).and(outcome));
        }
        match (made, secured) {
            // The module's own word for a full disk is a general error.
            (Err(fault), Some(Err(cause))) if fault.kind == FaultKind::Other => Err(cause),
            (Err(fault), _) | (Ok(_), Some(Err(fault))) => Err(fault),
            (Ok(made), Some(Ok(()))) => self.sync().map(|()| made),
            (Ok(_), None) => {
                Err(Fault::other(format!("a new object has no file in {:?}", self.path)))
            }
        }
    }

    fn secure(&self, file: &Path, bytes: u64) -> Result<(), Fault> {
        let content = fs::read(file).map_err(|error| self.fault(&error))?;
        if !Attributes::parse(&content).is_some_and(|object| object.is_whole_object()) {
            let kept = content.len();
            return Err(self.full(&format!("took {kept} bytes of a file of more than {bytes}")));
        }
        files::sync(file).map_err(|error| self.fault(&error))
    }

    /// Puts the making and the removal of files on disk.
    pub(super) fn sync(&self) -> Result<(), Fault> {
        files::sync(&self.path).map_err(|error| self.fault(&error))
    }

    /// Removes the files that hold nothing that SoftHSM can read. If there are more than the
    /// `nameless` objects, this SoftHSM reads what is not understood here, and all are left alone.
    pub(crate) fn remove_debris(&self, nameless: u64) -> Result<(), Fault> {
        let is_debris = |bytes: Vec<u8>| Attributes::parse(&bytes).is_none_or(|it| it.is_debris());
        let mut debris = self.objects()?;
        debris.retain(|file| fs::read(file).is_ok_and(is_debris));
        if debris.len() as u64 > nameless {
            return Ok(());
        }
        debris.iter().try_for_each(|file| self.remove(file))
    }

    fn remove(&self, file: &Path) -> Result<(), Fault> {
        let removed =
            files::remove(file).and_then(|()| files::remove(&file.with_extension("lock")));
        removed.map_err(|error| self.fault(&error))
    }

    /// Runs a call that rewrites `token.object`. Also says whether what it wrote is on disk: if it
    /// was cut, the earlier content is put back.
    pub(super) fn rewrite_token<T>(&self, call: impl FnOnce() -> T) -> (T, Result<(), Fault>) {
        let file = self.path.join(token_file::NAME);
        let read_and_copy = || {
            let bytes = token_file::read_whole(&file)?;
            if !self.read_only {
                token_file::keep_copy(&self.path, &bytes);
            }
            Some(bytes)
        };
        let before = read_and_copy();
        let outcome = call();
        // The copy is touched only once the file itself is safe.
        let mut kept = files::sync(&file).map_err(|error| self.fault(&error));
        if read_and_copy().is_none() {
            let restored = before.map_or(Ok(()), |it| token_file::put_back(&self.path, &it));
            kept = restored.map_err(|it| self.fault(&it)).and(Err(self.full("cut token.object")));
        }
        (outcome, kept)
    }

    /// Syncs what a killed process may have left unsynced, before older copies give way to it.
    pub(super) fn sync_newest(&self) -> Result<(), Fault> {
        if self.read_only {
            return Ok(());
        }
        let mut objects = self.objects()?;
        objects.sort_by_cached_key(|file| fs::metadata(file).and_then(|it| it.modified()).ok());
        for file in objects.iter().rev().take(UNSYNCED_FILES) {
            files::sync(file).map_err(|error| self.fault(&error))?;
        }
        self.sync()
    }

    /// Puts the folder of a new token on disk, with the directory of tokens, which may be new too.
    pub(super) fn sync_new(&self) -> Result<(), Fault> {
        self.sync()?;
        files::sync(&self.path.join("..")).map_err(|error| self.fault(&error))?;
        match files::sync(&self.path.join("../..")) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
            synced => synced.map_err(|error| self.fault(&error)),
        }
    }

    fn full(&self, state: &str) -> Fault {
        let cause = format!(
            "the disk under the token's folder {:?} is full: it {state}; free some space there, \
             or delete secrets",
            self.path
        );
        Fault::new(FaultKind::DiskFull, cause)
    }

    fn fault(&self, error: &io::Error) -> Fault {
        if files::is_full(error) {
            return self.full(&format!("says {:?}", error.to_string()));
        }
        Fault::other(format!("the token's folder {:?} can't be used: {error}", self.path))
    }
}
