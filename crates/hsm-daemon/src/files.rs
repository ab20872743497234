//! Files that only their owner may read, written whole or not at all.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

const LOCK: &str = "hsm-secrets.lock";

/// Why a file can't be used. It never holds the file's content.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileError {
    /// It can't be read.
    #[error("{0:?} can't be read: {1}")]
    Read(PathBuf, io::Error),
    /// It can't be written.
    #[error("{0:?} can't be written: {1}")]
    Write(PathBuf, io::Error),
    /// What it holds is refused, for the reason given.
    #[error("{0:?} {1}")]
    Content(PathBuf, &'static str),
    /// Another process has locked the directory.
    #[error("{0:?} is in use by another process; stop that one, or choose another directory")]
    InUse(PathBuf),
}

/// Keeps other processes out of a directory, until it is dropped or this process ends.
#[derive(Debug)]
pub struct DirectoryLock(#[expect(dead_code, reason = "the lock lasts while it is open")] File);

/// Creates a directory and any above it, for their owner alone.
pub fn create_private_dir(path: &Path) -> Result<(), FileError> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.map_err(|error| FileError::Write(path.into(), error))
}

/// Replaces a file in one step that survives a power cut. Its mode is 0600.
pub fn write_private(path: &Path, content: &[u8]) -> Result<(), FileError> {
    let directory = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let write = || {
        let mut draft = tempfile::NamedTempFile::new_in(directory)?;
        draft.write_all(content)?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        File::open(directory)?.sync_all()
    };
    write().map_err(|error| FileError::Write(path.into(), error))
}

/// Removes a file. That there is none is no error.
pub fn remove_if_present(path: &Path) -> Result<(), FileError> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(FileError::Write(path.into(), error))
        }
        _ => Ok(()),
    }
}

impl DirectoryLock {
    /// Creates the directory if need be, locks it, and notes this process's id in it.
    pub fn take(directory: &Path) -> Result<Self, FileError> {
        create_private_dir(directory)?;
        let path = directory.join(LOCK);
        let failed = |error| FileError::Write(path.clone(), error);
        let file = File::options().create(true).write(true).truncate(false).open(&path);
        let mut file = file.map_err(failed)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(FileError::InUse(directory.into())),
            Err(TryLockError::Error(error)) => return Err(failed(error)),
        }
        // Written over the last one, which needs no free block on a full disk.
        let id = std::process::id().to_string();
        file.write_all(id.as_bytes())
            .and_then(|()| file.set_len(id.len() as u64))
            .map_err(failed)?;
        Ok(Self(file))
    }

    /// The id of the process that has the directory locked, if one has.
    pub fn holder(directory: &Path) -> Option<u32> {
        let path = directory.join(LOCK);
        let Err(TryLockError::WouldBlock) = File::open(&path).ok()?.try_lock_shared() else {
            return None;
        };
        fs::read_to_string(path).ok()?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_has_one_holder_at_a_time() {
        let directory = tempfile::tempdir().unwrap();
        let lock = DirectoryLock::take(directory.path()).unwrap();
        assert_eq!(DirectoryLock::holder(directory.path()), Some(std::process::id()));
        assert!(matches!(DirectoryLock::take(directory.path()), Err(FileError::InUse(_))));
        drop(lock);
        assert_eq!(DirectoryLock::holder(directory.path()), None);
    }
}
