//! The memory behind a volume.

use std::{fs, io, os::unix::fs::MetadataExt, path::Path};

pub(super) fn is_mounted(target: &Path) -> bool {
    let device = |path: &Path| fs::metadata(path).ok().map(|it| it.dev());
    device(target).zip(target.parent().and_then(device)).is_some_and(|(own, above)| own != above)
}

pub(super) fn mount(target: &Path) -> io::Result<()> {
    if is_mounted(target) {
        return Ok(());
    }
    fs::create_dir_all(target)?;
    system::mount(target)
}

pub(super) fn unmount(target: &Path) -> io::Result<()> {
    while is_mounted(target) {
        system::unmount(target)?;
    }
    match fs::remove_dir(target) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

#[cfg(target_os = "linux")]
mod system {
    use rustix::mount::{self, MountFlags, UnmountFlags};

    use super::{Path, io};

    /// There is room for two full volumes, with each file rounded up to a page of 4 KiB.
    pub(super) fn mount(target: &Path) -> io::Result<()> {
        let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        Ok(mount::mount("tmpfs", target, "tmpfs", flags, c"size=20m,nr_inodes=8192,mode=0750")?)
    }

    pub(super) fn unmount(target: &Path) -> io::Result<()> {
        Ok(mount::unmount(target, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use super::{Path, io};

    pub(super) fn mount(_: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) use mount as unmount;
}
