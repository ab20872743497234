//! The election on a paused clock, with replicas that can be cut off from the API server.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use serde_json::{Value, json};
use tokio::{
    sync::{oneshot, watch},
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{DURATION_SECONDS, Election, HOLD_FOR, Holder, NAME};
use crate::runtime::fake::{Answer, Call, FakeCluster, empty_list, failure};

const LIFE: Duration = Duration::from_secs(DURATION_SECONDS as u64);
const STEP: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Server {
    lease: Value,
    /// The replicas whose calls hang.
    cut_off: Vec<&'static str>,
    /// Each is given once, in place of the Lease as it is now.
    outdated_reads: Vec<Value>,
}

impl Server {
    fn answer(&mut self, replica: &str, call: Call) -> Answer {
        let version = |lease: &Value| lease["metadata"]["resourceVersion"].clone();
        Some(match call.method.as_str() {
            _ if self.cut_off.contains(&replica) => return None,
            "GET" if call.name != NAME => empty_list(),
            "GET" => match self.outdated_reads.pop().unwrap_or_else(|| self.lease.clone()) {
                Value::Null => failure(404, "NotFound"),
                lease => (200, lease),
            },
            _ if version(&call.body) != version(&self.lease) => failure(409, "Conflict"),
            _ => {
                let next = format!("{}1", version(&self.lease).as_str().unwrap_or_default());
                self.lease = call.body;
                self.lease["metadata"]["resourceVersion"] = next.into();
                (200, self.lease.clone())
            }
        })
    }
}

struct Replica {
    holder: watch::Receiver<Holder>,
    quorum: watch::Sender<Option<bool>>,
    cut_off: watch::Receiver<bool>,
    resign: oneshot::Sender<()>,
    _task: JoinSet<std::convert::Infallible>,
}

impl Replica {
    async fn start(name: &'static str, server: &Arc<Mutex<Server>>) -> Self {
        let server = server.clone();
        let cluster = FakeCluster::new(move |call| server.lock().unwrap().answer(name, call));
        let election = Election::new(cluster.client(), "ops", name);
        let (holder, (resign, resigned)) = (election.holder(), oneshot::channel());
        let (quorum, cut_off) = (election.quorum(), election.cut_off());
        let task = JoinSet::from_iter([election.run(async { drop(resigned.await) })]);
        sleep(STEP).await;
        Self { holder, quorum, cut_off, resign, _task: task }
    }

    fn is_owner(&self) -> bool {
        self.holder.borrow().is_us()
    }
}

/// How long it takes, on the paused clock.
async fn until(condition: impl Fn() -> bool) -> Duration {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < 4 * LIFE, "it never happens");
        sleep(STEP).await;
    }
    began.elapsed()
}

#[tokio::test(start_paused = true)]
async fn an_owner_that_is_cut_off_steps_down_before_another_takes_over() {
    let server = Arc::default();
    let (a, b) = (Replica::start("a", &server).await, Replica::start("b", &server).await);
    for _ in 0..600 {
        assert!(a.is_owner() && *b.holder.borrow() == Holder::Other("a".into()));
        sleep(STEP).await;
    }
    server.lock().unwrap().cut_off.push("a");
    let stepped_down = until(|| {
        assert!(!b.is_owner());
        !a.is_owner()
    });
    assert!(stepped_down.await <= HOLD_FOR);
    assert!(until(|| b.is_owner()).await >= LIFE - HOLD_FOR - STEP);

    server.lock().unwrap().cut_off.clear();
    until(|| *a.holder.borrow() == Holder::Other("b".into())).await;
    assert_eq!(server.lock().unwrap().lease["spec"]["leaseTransitions"], 2);
}

#[tokio::test(start_paused = true)]
async fn of_two_rivals_that_read_the_same_version_one_wins() {
    let free = json!({ "metadata": { "name": NAME, "resourceVersion": "1" }, "spec": {} });
    for before in [Value::Null, free] {
        let server = Arc::new(Mutex::new(Server { lease: before.clone(), ..Server::default() }));
        let a = Replica::start("a", &server).await;
        server.lock().unwrap().outdated_reads = vec![before; 2];
        let b = Replica::start("b", &server).await;
        until(|| {
            assert!(a.is_owner() && !b.is_owner());
            *b.holder.borrow() == Holder::Other("a".into())
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_is_given_up_is_free_at_once_and_not_taken_back() {
    let server = Arc::default();
    let Replica { holder, resign, _task, .. } = Replica::start("a", &server).await;
    resign.send(()).unwrap();
    sleep(2 * LIFE).await;
    assert_eq!(*holder.borrow(), Holder::Nobody);
    assert!(Replica::start("b", &server).await.is_owner());
}

#[tokio::test(start_paused = true)]
async fn a_strangers_lease_is_timed_on_our_own_clock() {
    for renewed in ["2001-01-01T00:00:00.000000Z", "2099-01-01T00:00:00.000000Z"] {
        let spec =
            json!({ "holderIdentity": "go", "leaseDurationSeconds": 20, "renewTime": renewed });
        let lease = json!({ "metadata": { "name": NAME, "resourceVersion": "1" }, "spec": spec });
        let replica =
            Replica::start("a", &Arc::new(Mutex::new(Server { lease, ..Server::default() }))).await;
        assert_eq!((until(|| replica.is_owner()).await + STEP).as_secs(), 20);
    }
}

#[tokio::test(start_paused = true)]
async fn the_lease_goes_to_a_replica_with_a_quorum_and_otherwise_stays() {
    let server = Arc::<Mutex<Server>>::default();
    let (a, b) = (Replica::start("a", &server).await, Replica::start("b", &server).await);
    let transitions = || server.lock().unwrap().lease["spec"]["leaseTransitions"].clone();
    let (yes, no) = (Some(true), Some(false));
    for quorums in [[yes, yes], [no, no], [no, None], [None, yes], [yes, no]] {
        a.quorum.send_replace(quorums[0]);
        b.quorum.send_replace(quorums[1]);
        sleep(10 * LIFE).await;
        assert!(a.is_owner() && transitions() == 1, "{quorums:?}");
        assert_eq!(*b.cut_off.borrow(), quorums == [yes, no]);
    }

    a.quorum.send_replace(no);
    b.quorum.send_replace(yes);
    until(|| {
        assert!(!(a.is_owner() && b.is_owner()));
        b.is_owner()
    })
    .await;
    sleep(10 * LIFE).await;
    assert!(b.is_owner() && *a.cut_off.borrow() && !*b.cut_off.borrow());
    assert_eq!(transitions(), 2);
}
