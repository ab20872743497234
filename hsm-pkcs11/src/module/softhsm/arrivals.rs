//! Which files a call has made. SoftHSM names them at random, and does not tell.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    fs, io,
    path::Path,
};

use self::watch::Watch;
use super::token_file;

/// Watches a folder, which costs the same however many files it has. Where the system gives no
/// watch, the folder is listed instead.
pub(super) struct Arrivals(Option<Watch>);

fn is_object(name: &OsStr) -> bool {
    name.as_encoded_bytes().ends_with(b".object") && name != token_file::NAME
}

/// The names of the objects' files.
pub(super) fn list(folder: &Path) -> io::Result<BTreeSet<OsString>> {
    let entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    Ok(entries.iter().map(fs::DirEntry::file_name).filter(|name| is_object(name)).collect())
}

impl Arrivals {
    pub(super) fn new(folder: &Path) -> Self {
        Self(Watch::new(folder))
    }

    /// Runs a call, and gives the names of the objects' files that are new after it.
    pub(super) fn during<T>(
        &self,
        folder: &Path,
        call: impl FnOnce() -> T,
    ) -> io::Result<(T, Vec<OsString>)> {
        let Some(watch) = &self.0 else {
            let (before, outcome) = (list(folder)?, call());
            return Ok((outcome, list(folder)?.difference(&before).cloned().collect()));
        };
        watch.take_names()?;
        let (outcome, mut names) = (call(), watch.take_names()?);
        names.retain(|name| is_object(name) && folder.join(name).exists());
        Ok((outcome, names))
    }
}

#[cfg(target_os = "linux")]
mod watch {
    use std::{
        ffi::{OsStr, OsString},
        io,
        mem::MaybeUninit,
        os::{fd::OwnedFd, unix::ffi::OsStrExt},
        path::Path,
    };

    use rustix::{
        fs::inotify::{self, CreateFlags, WatchFlags},
        io::Errno,
    };

    pub(super) struct Watch(OwnedFd);

    impl Watch {
        pub(super) fn new(folder: &Path) -> Option<Self> {
            let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            inotify::add_watch(&queue, folder, WatchFlags::CREATE).ok()?;
            Some(Self(queue))
        }

        /// The files that were made since the last call.
        pub(super) fn take_names(&self) -> io::Result<Vec<OsString>> {
            let mut buffer = [MaybeUninit::uninit(); 1024];
            let (mut events, mut names) = (inotify::Reader::new(&self.0, &mut buffer), Vec::new());
            loop {
                match events.next() {
                    Ok(event) => names.extend(
                        event.file_name().map(|it| OsStr::from_bytes(it.to_bytes()).into()),
                    ),
                    Err(Errno::AGAIN) => return Ok(names),
                    Err(error) => return Err(error.into()),
                }
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod watch {
    pub(super) enum Watch {}

    impl Watch {
        pub(super) fn new(_: &std::path::Path) -> Option<Self> {
            None
        }

        pub(super) fn take_names(&self) -> std::io::Result<Vec<std::ffi::OsString>> {
            match *self {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watch_and_a_listing_find_the_same_files() {
        let folder = tempfile::tempdir().unwrap();
        let make = |name: &str| fs::write(folder.path().join(name), "").unwrap();
        for (round, arrivals) in [("a", Arrivals::new(folder.path())), ("b", Arrivals(None))] {
            make(&format!("{round}-earlier.object"));
            let new = format!("{round}.object");
            let call = || {
                [&new, "new.lock", "token.object", "gone.object"].into_iter().for_each(make);
                fs::remove_file(folder.path().join("gone.object")).unwrap();
            };
            assert_eq!(arrivals.during(folder.path(), call).unwrap().1, [OsString::from(&new)]);
        }
    }
}
