//! Following an identity's files.
//!
//! They are reread on a timer, because the kubelet swaps a link above them and no event names them.

use std::{path::PathBuf, sync::Arc, thread, time::Duration};

use super::{Fingerprint, LiveIdentity, Loaded, Peers, Shared};
use crate::{
    Error, Identity, Role,
    identity::{read, unusable},
};

const INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Files {
    pub(super) certificate: PathBuf,
    pub(super) key: PathBuf,
    pub(super) mutual: Option<(Role, PathBuf)>,
}

fn fingerprint(content: &Result<Identity, Error>) -> Fingerprint {
    content.as_ref().map_or_else(|error| Fingerprint::of(error.to_string()), Fingerprint::from)
}

impl Files {
    pub(super) fn follow(self) -> Result<LiveIdentity, Error> {
        let live = LiveIdentity::empty();
        live.0.accept(self.load(&self.read_whole()?)?);
        let shared = Arc::downgrade(&live.0);
        let follow = move || {
            let mut suspect = None;
            loop {
                thread::sleep(INTERVAL);
                let Some(shared) = shared.upgrade() else { return };
                suspect = self.reload(&shared, suspect);
            }
        };
        thread::Builder::new().name("certificates".into()).spawn(follow).map_err(unusable)?;
        Ok(live)
    }

    /// Returns the content if it is bad. That counts once it is seen twice in a row, because plain
    /// files are replaced one by one.
    fn reload(&self, shared: &Shared, suspect: Option<Fingerprint>) -> Option<Fingerprint> {
        let content = self.read_whole();
        let seen = fingerprint(&content);
        if shared.current().is_some_and(|current| current.fingerprint == seen) {
            shared.state().refused = None;
            return None;
        }
        match content.and_then(|identity| self.load(&identity)) {
            Ok(loaded) => {
                shared.accept(loaded);
                tracing::info!(file = ?self.certificate, "the certificates are reloaded");
                return None;
            }
            Err(error) if suspect == Some(seen) => shared.refuse(seen, &error),
            Err(_) => {}
        }
        Some(seen)
    }

    /// If two readings differ there was a swap during one of them, and a third comes after it.
    fn read_whole(&self) -> Result<Identity, Error> {
        let (first, second) = (self.read(), self.read());
        if fingerprint(&first) == fingerprint(&second) { second } else { self.read() }
    }

    fn read(&self) -> Result<Identity, Error> {
        let (certificate, key) = (read(&self.certificate)?, read(&self.key)?);
        let authority = self.mutual.as_ref().map(|(_, authority)| read(authority)).transpose()?;
        Ok(Identity::from_pem(&certificate, &key, &authority.unwrap_or_default()))
    }

    fn load(&self, identity: &Identity) -> Result<Loaded, Error> {
        let mutual = self.mutual.as_ref().map(|(role, authority)| (*role, authority.as_path()));
        identity.check_files(&self.certificate, &self.key, mutual)?;
        Loaded::new(identity, mutual.map(|_| Peers::of(identity)).transpose()?)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::Authority;

    #[test]
    fn a_pair_caught_half_written_is_no_failure_but_a_lasting_fault_is() {
        let folder = tempfile::tempdir().unwrap();
        let [certificate, key] = ["tls.crt", "tls.key"].map(|name| folder.path().join(name));
        let files = Files { certificate, key, mutual: None };
        let (live, authority) = (LiveIdentity::empty(), Authority::generate().unwrap());
        let mut suspect = None;

        for _ in 0..3 {
            let next = authority.issue(Role::Agent).unwrap();
            fs::write(&files.certificate, next.certificate()).unwrap();
            suspect = files.reload(&live.0, suspect);
            fs::write(&files.key, next.expose_key()).unwrap();
            suspect = files.reload(&live.0, suspect);
            assert_eq!(live.failed_reloads(), 0);
        }
        fs::remove_file(&files.key).unwrap();
        for _ in 0..5 {
            suspect = files.reload(&live.0, suspect);
        }
        assert_eq!(live.failed_reloads(), 1);
        assert!(live.validity().is_some());
    }
}
