//! The care of `token.object`, which holds the key to all else in the folder.
//!
//! SoftHSM empties it and writes it anew at each login. A kill, a power cut or a full disk in
//! between would lose the whole token, so a copy is kept beside it.

use std::{fs, io, path::Path};

use super::{file::Attributes, location::token_folders};
use crate::files;

pub(super) const NAME: &str = "token.object";

/// SoftHSM looks only at names that end in `.object`.
const COPY: &str = "token.copy";

pub(super) fn read_whole(file: &Path) -> Option<Vec<u8>> {
    fs::read(file).ok().filter(|bytes| is_whole(bytes))
}

fn is_whole(bytes: &[u8]) -> bool {
    Attributes::parse(bytes).is_some_and(|it| it.is_whole_token())
}

/// Writes in place, so that the file keeps its owner.
pub(super) fn put_back(folder: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::write(folder.join(NAME), bytes)?;
    files::sync(&folder.join(NAME))
}

/// Brings the copy up to date. One that can't be is removed, as a former PIN may open it.
pub(super) fn keep_copy(folder: &Path, bytes: &[u8]) {
    let copy = folder.join(COPY);
    if fs::read(&copy).is_ok_and(|kept| Attributes::parse(&kept) == Attributes::parse(bytes)) {
        return;
    }
    if let Err(error) = files::replace_or_overwrite(&copy, bytes) {
        let removed = files::remove(&copy);
        tracing::warn!(%error, ?removed, ?copy, "no copy of SoftHSM's token.object is kept");
    }
}

/// Puts back each cut file that has a copy, and says whether there was one.
pub(crate) fn mend_tokens() -> Result<bool, String> {
    let mut mended = false;
    for folder in token_folders() {
        if fs::read(folder.join(NAME)).is_ok_and(|bytes| !is_whole(&bytes))
            && let Some(copy) = read_whole(&folder.join(COPY))
        {
            put_back(&folder, &copy).map_err(|error| {
                format!(
                    "{NAME} in {folder:?} is cut, and can't be put back from {COPY} ({error}); \
                     nothing is lost, so make room on that disk or mend it"
                )
            })?;
            tracing::warn!(?folder, "SoftHSM's token.object was cut, and is put back");
            mended = true;
        }
    }
    Ok(mended)
}
