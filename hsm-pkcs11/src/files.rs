//! Small private files whose changes survive a power cut.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use crate::module::{Fault, FaultKind};

fn directory_of(file: &Path) -> &Path {
    file.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".as_ref())
}

pub(crate) fn replace(file: &Path, content: &[u8]) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(directory_of(file))?;
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    draft.persist(file)?;
    sync(directory_of(file))
}

/// On a full disk it writes over the old content, which takes no new block but is not one step.
pub(crate) fn replace_or_overwrite(file: &Path, content: &[u8]) -> io::Result<()> {
    match replace(file, content) {
        Err(error) if is_full(&error) && file.exists() => {
            let mut open = fs::File::options().write(true).open(file)?;
            open.write_all(content)?;
            open.set_len(content.len() as u64)?;
            open.sync_all()
        }
        replaced => replaced,
    }
}

pub(crate) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Puts a file's content, or a directory's entries, on disk.
pub(crate) fn sync(path: &Path) -> io::Result<()> {
    fs::File::open(path)?.sync_all()
}

pub(crate) fn remove(file: &Path) -> io::Result<()> {
    match fs::remove_file(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.and_then(|()| sync(directory_of(file))),
    }
}

/// What the failure of a file in the agent's state directory means for a change.
pub(crate) fn fault(what: &str, file: &Path, error: &io::Error) -> Fault {
    if is_full(error) {
        let cause = format!("the disk under the {what} {file:?} is full; free some space there");
        return Fault::new(FaultKind::DiskFull, cause);
    }
    Fault::other(format!(
        "the {what} {file:?} can't be kept ({}); mend its directory",
        error.kind()
    ))
}
