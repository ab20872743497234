//! Small private files whose changes survive a power cut.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

fn directory_of(file: &Path) -> &Path {
    file.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".as_ref())
}

pub(crate) fn replace(file: &Path, content: &[u8]) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(directory_of(file))?;
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    draft.persist(file)?;
    fs::File::open(directory_of(file))?.sync_all()
}

pub(crate) fn remove(file: &Path) -> io::Result<()> {
    match fs::remove_file(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.and_then(|()| fs::File::open(directory_of(file))?.sync_all()),
    }
}
