//! Hearing that a device came or went.
//!
//! udev's broadcasts don't reach a pod with its own network, but changes to a mounted `/dev` do.

use std::{io, path::Path, time::Duration};

/// A stick's nodes and udev's links to them come one after another.
const SETTLING: Duration = Duration::from_millis(200);

/// Ready once something has changed since this call. If that can't be heard, never.
pub(crate) fn next_change(dev_root: &Path) -> impl Future<Output = ()> + use<> {
    let watched = watch(dev_root);
    async move {
        if let Err(error) = async { watched?.await }.await {
            tracing::warn!(%error, "hot-plug is not heard, so a change waits for the next rescan");
            std::future::pending::<()>().await;
        }
        tokio::time::sleep(SETTLING).await;
    }
}

#[cfg(target_os = "linux")]
fn watch(dev_root: &Path) -> io::Result<impl Future<Output = io::Result<()>> + use<>> {
    use rustix::{
        fs::inotify::{self, CreateFlags, WatchFlags},
        io::Errno,
    };

    let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
    let changes = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
    let add = |folder: &Path| match inotify::add_watch(&events, folder, changes) {
        Ok(_) | Err(Errno::NOENT) => Ok(()),
        Err(error) => Err(error),
    };
    // From the top down, so that a folder made meanwhile is either watched or heard of.
    let buses = dev_root.join("bus/usb");
    [dev_root, &dev_root.join("bus"), &buses].into_iter().try_for_each(add)?;
    buses.read_dir().into_iter().flatten().flatten().try_for_each(|bus| add(&bus.path()))?;
    // This is Tokio's safe way to wait until a descriptor can be read, pipe or not.
    let events = tokio::net::unix::pipe::Receiver::from_owned_fd_unchecked(events)?;
    Ok(async move { events.readable().await })
}

#[cfg(not(target_os = "linux"))]
fn watch(_: &Path) -> io::Result<std::future::Pending<io::Result<()>>> {
    Err(io::ErrorKind::Unsupported.into())
}
