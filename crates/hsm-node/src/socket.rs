//! gRPC on the unix sockets that the kubelet and its plugins share.
//!
//! A client must send a host name as `:authority`, and not the socket's path, which Go's gRPC once
//! did and Rust's HTTP/2 refuses. The kubelet sends `localhost`.

use std::{
    fs, io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use futures::{Stream, stream};
use tokio::net::{UnixListener, UnixStream};
use tonic::transport::{Channel, Endpoint};

const CALL_DEADLINE: Duration = Duration::from_secs(15);

/// A listening socket, whose file goes when it is dropped.
pub(crate) struct Socket {
    listener: UnixListener,
    path: PathBuf,
    /// The listener keeps the inode alive, so no other file can get its number.
    inode: u64,
}

impl Socket {
    /// Takes the place of what an earlier process left there.
    pub(crate) fn bind(path: &Path) -> io::Result<Self> {
        match fs::remove_file(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let listener = UnixListener::bind(path)?;
        let socket = Self { listener, path: path.into(), inode: fs::metadata(path)?.ino() };
        fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
        Ok(socket)
    }

    /// A kubelet that starts removes the sockets that it finds.
    pub(crate) fn is_in_place(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|file| file.ino() == self.inode)
    }

    pub(crate) fn connections(&self) -> impl Stream<Item = io::Result<UnixStream>> {
        stream::unfold(&self.listener, async |listener| {
            let accepted = listener.accept().await.map(|(stream, _)| stream);
            if accepted.is_err() {
                // Mostly there are no file descriptors left, and trying at once would spin.
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            Some((accepted, listener))
        })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.is_in_place()
            && let Err(error) = fs::remove_file(&self.path)
        {
            tracing::warn!(%error, path = ?self.path, "a socket is left behind");
        }
    }
}

/// A channel to a socket. It connects when first used.
pub(crate) fn channel(path: &Path) -> Result<Channel, tonic::transport::Error> {
    let endpoint = Endpoint::from_shared(format!("unix://{}", path.display()))?;
    Ok(endpoint.timeout(CALL_DEADLINE).connect_lazy())
}
