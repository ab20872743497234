//! Keeping the set's history and trash as the flags say.

use std::time::Duration;

use hsm_daemon::Stop;
use hsm_store::{Error, SetChange, Store};
use tokio::time::sleep;

use crate::cli::Retention;

/// A set may be formed, restored or taken over at any time. Looking asks no device.
const PAUSE: Duration = Duration::from_secs(2);

pub(super) async fn keep(store: Store, Retention { history, trash }: Retention, stop: Stop) {
    let mut last_error = None;
    let keeping = async {
        while history.or(trash).is_some() {
            if let Some(set) = store.last_report().await.ok().and_then(|it| it.set) {
                let history = history.filter(|it| *it != set.history).map(SetChange::History);
                let trash = trash.filter(|it| *it != set.trash_seconds).map(SetChange::Trash);
                let mut error = None;
                for change in history.into_iter().chain(trash) {
                    error = error.or(store.configure(change).await.err());
                }
                match &error {
                    None | Some(Error::NotOwner) => {}
                    _ if error == last_error => {}
                    Some(error) => {
                        tracing::warn!(%error, "--history or --trash is not applied yet")
                    }
                }
                last_error = error;
            }
            sleep(PAUSE).await;
        }
    };
    stop.run_until_cancelled(keeping).await;
}
