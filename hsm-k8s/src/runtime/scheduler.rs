//! Runs a controller's reconciles: a few at once, never two for one resource, urgent ones first.

use std::{future::pending, pin::pin, sync::Arc, time::Duration};

use futures::{
    FutureExt, Stream, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::BoxStream,
};
use jiff::Timestamp;
use kube::runtime::reflector::Store;
use tokio::{sync::watch, task::JoinSet, time::Instant};

pub(crate) use super::queue::Lane;
use super::{
    error::describe,
    known::Key,
    queue::Queue,
    watches::{Change, Kind},
};

/// For a failure whose end no watch may bring.
pub(crate) const RETRY: Duration = Duration::from_secs(30);

const RECONCILES_AT_ONCE: usize = 16;

/// The resources that one event asks to have reconciled.
pub(crate) type Requests = Vec<(Key, Lane)>;

/// The time in which a reconcile says when the next is due.
pub(crate) trait Clock: Sync {
    type Time: Copy + Ord + Send + 'static;

    fn now(&self) -> Self::Time;

    fn wait_until(&self, due: Self::Time) -> impl Future<Output = ()> + Send;
}

/// For pauses, which setting the system's clock must not stretch.
pub(crate) struct Monotonic;

/// For expiries. `None` is the system's.
#[derive(Clone, Default)]
pub(crate) struct Calendar(pub(crate) Option<watch::Receiver<Timestamp>>);

/// Works until `stop` is ready and the reconciles in progress have ended.
pub(crate) async fn run<C: Clock>(
    clock: C,
    mut requests: BoxStream<'static, Requests>,
    reconcile: Box<dyn Fn(Key) -> BoxFuture<'static, Option<C::Time>> + Send + Sync>,
    stop: BoxFuture<'static, ()>,
) {
    let (mut queue, mut running, mut stop) = (Queue::<Key, _>::new(), JoinSet::new(), pin!(stop));
    loop {
        while running.len() < RECONCILES_AT_ONCE
            && let Some(key) = queue.pop(clock.now())
        {
            running.spawn(reconcile(key.clone()).map(|due| (key, due)));
        }
        let timer = queue.next_timer().filter(|_| running.len() < RECONCILES_AT_ONCE);
        tokio::select! {
            () = &mut stop => break,
            Some(requests) = requests.next() => {
                requests.into_iter().for_each(|(key, lane)| queue.push(key, lane));
            }
            Some(ended) = running.join_next() => {
                let (key, due) = ended.unwrap_or_else(|bug| std::panic::resume_unwind(bug.into_panic()));
                queue.done(key, due);
            }
            Some(()) = OptionFuture::from(timer.map(|due| clock.wait_until(due))) => {}
        }
    }
    running.join_all().await;
}

/// The same for a controller that has nothing to do about a resource that is gone. It begins with all
/// of them. `reconcile` gives the pause until the next, if nothing happens; a failure is tried again.
pub(crate) async fn run_on_cache<K: Kind, F>(
    cache: Store<K>,
    requests: BoxStream<'static, Requests>,
    reconcile: impl Fn(Arc<K>) -> F + Send + Sync + 'static,
    stop: BoxFuture<'static, ()>,
) where
    F: Future<Output = kube::Result<Option<Duration>>> + Send + 'static,
{
    let requests = futures::stream::iter([all(&cache)]).chain(requests).boxed();
    let reconcile = move |key: Key| {
        let reconciling = cache.get(&key.to_ref()).map(&reconcile);
        async move {
            let pause = reconciling?.await.unwrap_or_else(|error| {
                let (kind, error) = (K::kind(&()), describe(&error));
                tracing::warn!(%kind, key.name, key.namespace, error, "a resource can't be updated");
                Some(RETRY)
            });
            Some(Instant::now() + pause?)
        }
        .boxed()
    };
    run(Monotonic, requests, Box::new(reconcile), stop).await;
}

/// The requests that a controller makes of each event.
pub(crate) fn asking<Context: Send + Sync + 'static, Event: 'static>(
    events: impl Stream<Item = Event> + Send + 'static,
    context: &Arc<Context>,
    requests_for: fn(&Context, Event) -> Requests,
) -> BoxStream<'static, Requests> {
    let context = context.clone();
    events.map(move |event| requests_for(&context, event)).boxed()
}

pub(crate) fn urgent(keys: impl IntoIterator<Item = Key>) -> Requests {
    keys.into_iter().map(|key| (key, Lane::Urgent)).collect()
}

pub(crate) fn those<K: Kind>(cache: &Store<K>, is_affected: impl Fn(&K) -> bool) -> Requests {
    urgent(cache.state_filter(is_affected).iter().map(|it| Key::of(&**it)))
}

pub(crate) fn all<K: Kind>(cache: &Store<K>) -> Requests {
    cache.state().iter().map(|it| (Key::of(&**it), Lane::Routine)).collect()
}

/// What a change in the controller's own cache asks for.
pub(crate) fn edited<K: Kind>(cache: &Store<K>, change: &Change<K>) -> Requests {
    match change {
        Change::Applied(resource) => urgent([Key::of(&**resource)]),
        Change::Deleted(_) => Requests::new(),
        Change::Relisted => all(cache),
    }
}

impl Clock for Monotonic {
    type Time = Instant;

    fn now(&self) -> Instant {
        Instant::now()
    }

    async fn wait_until(&self, due: Instant) {
        tokio::time::sleep_until(due).await;
    }
}

impl Clock for Calendar {
    type Time = Timestamp;

    fn now(&self) -> Timestamp {
        self.0.as_ref().map_or_else(Timestamp::now, |clock| *clock.borrow())
    }

    async fn wait_until(&self, due: Timestamp) {
        // A timer may miss a machine's sleep, or a clock that is set.
        const LONGEST_WAIT: Duration = Duration::from_secs(60);
        let Some(mut clock) = self.0.clone() else {
            let left = due.duration_since(Timestamp::now()).try_into().unwrap_or(Duration::ZERO);
            return tokio::time::sleep(left.min(LONGEST_WAIT)).await;
        };
        if clock.wait_for(|now| *now >= due).await.is_err() {
            pending().await
        }
    }
}
