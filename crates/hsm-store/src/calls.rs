//! Calls to one device, each with its deadline.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use hsm_core::{DeviceError, HsmClient, Inventory, Record, RecordKey};
use hsm_mirror::{Call, Change, Error};
use tokio::sync::oneshot;

/// A device answers queries from memory.
pub(crate) const QUERY_DEADLINE: Duration = Duration::from_secs(3);

/// A USB token may take many seconds over a large record.
pub(crate) const CHANGE_DEADLINE: Duration = Duration::from_secs(60);

/// A full USB token takes minutes to read, or to write anew.
pub(crate) const SCRUB_DEADLINE: Duration = Duration::from_secs(600);

/// Takes the outcome of a renewal that the user has asked for.
pub(crate) type Done = oneshot::Sender<Result<(), Error>>;

pub(crate) enum Answer {
    Polled(Result<Inventory, DeviceError>),
    Fetched(RecordKey, Result<Option<Record>, DeviceError>),
    Changed(Vec<Result<(), DeviceError>>),
    Renewed(Result<(), DeviceError>, Option<Done>),
}

pub(crate) async fn make_call(client: &dyn HsmClient, call: Call) -> Answer {
    match call {
        Call::Poll(since) => {
            Answer::Polled(bounded(QUERY_DEADLINE, async { client.inventory(since).await }).await)
        }
        Call::Fetch(key) => {
            let answer = bounded(QUERY_DEADLINE, async { client.read(&key).await }).await;
            Answer::Fetched(key, answer)
        }
        Call::Change(fence, change) => {
            let call = async {
                match change {
                    Change::Promise => client.promise(fence).await,
                    Change::Store(record) => client.store(fence, record).await,
                    Change::Purge(key, stamp) => client.purge(fence, &key, stamp).await,
                }
            };
            Answer::Changed(vec![bounded(CHANGE_DEADLINE, call).await])
        }
    }
}

/// Makes several stores as one call, and gives exactly one answer for each.
pub(crate) async fn store_together(client: &dyn HsmClient, calls: Vec<Call>) -> Answer {
    let count = calls.len();
    let stores = calls.into_iter().filter_map(|call| match call {
        Call::Change(fence, Change::Store(record)) => Some((fence, record)),
        _ => None,
    });
    let stores = stores.collect();
    Answer::Changed(
        match bounded(CHANGE_DEADLINE, async { Ok(client.store_many(stores).await) }).await {
            Ok(answers) if answers.len() == count => answers,
            Ok(_) => {
                vec![Err(DeviceError::Failed("it did not answer for each record".into())); count]
            }
            Err(error) => vec![Err(error); count],
        },
    )
}

/// Gives an answer whatever the backend does: the mirror waits for one.
pub(crate) async fn bounded<T>(
    deadline: Duration,
    call: impl Future<Output = Result<T, DeviceError>>,
) -> Result<T, DeviceError> {
    match tokio::time::timeout(deadline, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(Ok(answer)) => answer,
        Ok(Err(_)) => Err(DeviceError::Failed("its backend panicked".into())),
        Err(_) => Err(DeviceError::Timeout),
    }
}
